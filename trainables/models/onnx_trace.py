"""Traces a module that takes images into an ONNX file."""

import threading
import warnings
from typing import Any

import torch
from torch import nn

from thawtune.trainables.models.forward_trace import example_images

OPSET = 17
_TRACED_BATCH = 2
_one_trace = threading.Lock()  # the exporter keeps its state in globals


def trace_to(path: str, module: nn.Module, size: int, outputs: list[str]) -> None:
    """Write a module on the CPU as ONNX, for any batch of `images` of this size."""
    names: Any = {"input_names": ["images"], "output_names": outputs}
    batched = {name: {0: "batch"} for name in ("images", *outputs)}
    example = example_images(_TRACED_BATCH, size).contiguous()
    with _one_trace, warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # the tracer's doubts are settled by a check
        torch.onnx.export(
            module, (example,), path, **names, dynamic_axes=batched, opset_version=OPSET, dynamo=False
        )
