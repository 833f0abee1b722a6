"""Quantises the backbone of an ONNX model to int8. The head and the check for unknown images stay in fp32."""

import logging
import tempfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import torch

from thawtune.trainables.backend.onnx_runner import import_onnx
from thawtune.trainables.patches import patched

_BACKBONE = "/network/"  # in the names of its nodes
_CONVOLUTIONAL = ["Conv", "Add", "Relu", "MaxPool"]


class _CalibrationImages:
    """Has the interface of onnxruntime's CalibrationDataReader."""

    def __init__(self, batches: Iterable[torch.Tensor]) -> None:
        self._images = (image for batch in batches for image in batch.numpy())

    def get_next(self) -> dict[str, np.ndarray] | None:
        image = next(self._images, None)
        return None if image is None else {"images": np.ascontiguousarray(image[None])}


def _backbone_nodes(model: Any, kinds: list[str]) -> list[str]:
    return [node.name for node in model.graph.node if node.op_type in kinds and _BACKBONE in node.name]


def quantised(content: bytes, calibration: Iterable[torch.Tensor]) -> bytes:
    """Return the model in int8. `calibration` yields batches of inputs, which only convolutions need.

    A transformer's activations have outliers that no fixed scale suits, so its matrix products find their
    scales for each input. Convolutions are fast only with fixed ones.
    """
    onnx, _ = import_onnx()
    from onnxruntime import quantization

    model = onnx.load_from_string(content)
    products = _backbone_nodes(model, ["MatMul"])
    is_convolutional = len(_backbone_nodes(model, ["Conv"])) > len(products)
    # Weights of 7 bits. With 8, sums overflow on a CPU without VNNI, and it would answer otherwise.
    settings = {"per_channel": True, "reduce_range": True, "weight_type": quantization.QuantType.QInt8}
    # The quantiser gives its advice through the root logger.
    with tempfile.TemporaryDirectory() as scratch, patched(logging.root, disabled=True):
        source = Path(scratch, "fp32.onnx")
        target = Path(scratch, "int8.onnx")
        source.write_bytes(content)
        if is_convolutional:
            quantization.quantize_static(
                source,
                target,
                _CalibrationImages(calibration),
                op_types_to_quantize=_CONVOLUTIONAL,
                nodes_to_quantize=_backbone_nodes(model, _CONVOLUTIONAL),
                activation_type=quantization.QuantType.QUInt8,
                **settings,
            )
        elif products:
            quantization.quantize_dynamic(source, target, ["MatMul"], nodes_to_quantize=products, **settings)
        else:
            raise ValueError("it has no convolution or matrix product that could be quantised")
        return target.read_bytes()
