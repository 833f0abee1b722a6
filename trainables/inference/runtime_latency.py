"""Times one image in the runtime that a model will be shipped in, on this machine."""

import copy
import tempfile
from pathlib import Path

import torch
from torch import nn

from thawtune.spaces.sweep import Runtime
from thawtune.trainables.backend.cuda_build import best_device
from thawtune.trainables.backend.onnx_runner import OnnxRunner
from thawtune.trainables.backend.quantisation import quantised
from thawtune.trainables.inference.onnx_file import ONNX, failing_plainly
from thawtune.trainables.inference.predictor import tf32
from thawtune.trainables.models.builder import forward_of
from thawtune.trainables.models.forward_trace import example_images
from thawtune.trainables.models.latency import forward_seconds, median_seconds
from thawtune.trainables.models.onnx_trace import trace_to


class _Backbone(nn.Module):
    """Gives the network the name by which the quantiser finds its layers."""

    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = forward_of(self.network)(images)
        return logits


def pytorch_latency(network: nn.Module, size: int) -> float:
    """Return the seconds in fp32, on a GPU if there is one."""
    device = best_device()
    if device != "cpu":
        network = copy.deepcopy(network).to(device)
    with tf32(False):
        return forward_seconds(network, example_images(1, size).to(device), None)


def onnx_latency(content: bytes, size: int) -> float:
    runner = OnnxRunner(content)
    image = example_images(1, size)
    return median_seconds(lambda: runner(image))


def latency_in(runtime: Runtime, network: nn.Module, name: str, size: int) -> float:
    if runtime == "pytorch":
        return pytorch_latency(network, size)
    with tempfile.TemporaryDirectory() as scratch, failing_plainly(name):
        path = Path(scratch, ONNX)
        trace_to(str(path), _Backbone(copy.deepcopy(network)).eval(), size, ["logits"])
        content = path.read_bytes()
        if runtime == "onnx-int8":
            content = quantised(content, [example_images(1, size)])
        return onnx_latency(content, size)
