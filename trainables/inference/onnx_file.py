"""Writes a model as ONNX, and checks with onnxruntime that it computes the same."""

import contextlib
import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import xxhash
from torch import nn

from thawtune.spaces.errors import ThawtuneError
from thawtune.trainables.backend.onnx_runner import import_onnx, new_session
from thawtune.trainables.inference.model_card import ModelCard
from thawtune.trainables.inference.predictor import Predictor
from thawtune.trainables.models.forward_trace import example_images
from thawtune.trainables.models.onnx_trace import trace_to

ONNX = "model.onnx"
_CHECKED_BATCHES = (1, 3)
_TOLERANCE = 1e-3  # of the largest logit, or of 1
_THRESHOLD = "unknown_threshold"


class OnnxExport(NamedTuple):
    files: dict[str, bytes]
    difference: float  # the largest, in probability or in value


def onnx_digest(content: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(content)


def preprocessing(card: ModelCard) -> dict[str, Any]:
    resize = card.resize
    return {
        "image_size": card.image_size,
        "fit": card.fit,
        "resize": card.image_size if card.fit == "pad" else resize.resized(card.image_size),
        "stretch": resize.stretch and card.fit != "pad",
        "interpolation": resize.interpolation,
        "levels": card.levels,
        "pages": card.pages,
        "channels": "BGR" if card.bgr else "RGB",
        "mean": card.mean,
        "std": card.std,
    }


class _Outputs(nn.Module):
    def __init__(self, model: Predictor) -> None:
        super().__init__()
        self.model = model
        self.train(model.training)

    def forward(self, images: torch.Tensor) -> tuple[torch.Tensor, ...]:
        outputs = self.model.logits_and_distances(images, "fp32")
        return tuple(output for output in outputs if output is not None)


@contextlib.contextmanager
def failing_plainly(model_name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # the exporter, the quantiser and the runtime share no base class
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise ThawtuneError(
            f"{model_name} cannot be exported as ONNX: {cause}. Nothing was written."
        ) from None


def _add_unknown(graph: Any, threshold: float) -> None:
    """Add the output `unknown`. Its threshold is a named constant, so that it can be changed."""
    onnx, _ = import_onnx()
    graph.initializer.append(onnx.numpy_helper.from_array(np.array(threshold, np.float32), _THRESHOLD))
    graph.node.append(onnx.helper.make_node("Greater", ["distance", _THRESHOLD], ["unknown"], "is_unknown"))
    graph.output.insert(1, onnx.helper.make_tensor_value_info("unknown", onnx.TensorProto.BOOL, ["batch"]))


def with_scaled_threshold(content: bytes, factor: float) -> bytes:
    onnx, _ = import_onnx()
    model = onnx.load_from_string(content)
    stored = next(tensor for tensor in model.graph.initializer if tensor.name == _THRESHOLD)
    threshold = np.array(factor * onnx.numpy_helper.to_array(stored), np.float32)
    stored.CopyFrom(onnx.numpy_helper.from_array(threshold, _THRESHOLD))
    return bytes(model.SerializeToString())


def _write(path: str, model: Predictor) -> None:
    onnx, _ = import_onnx()
    card = model.card
    outputs = ["logits"] if card.unknown is None else ["logits", "distance"]
    trace_to(path, _Outputs(model), card.image_size, outputs)
    written = onnx.load(path, load_external_data=False)  # above 2 GB, the weights lie beside it
    written.graph.output[0].type.tensor_type.shape.dim[1].dim_value = len(card.classes)
    if card.unknown is not None:
        _add_unknown(written.graph, card.unknown.threshold)
    notes: dict[str, Any] = {"classes": card.classes, "preprocessing": preprocessing(card)}
    notes["problem"] = card.problem.model_dump(include={"task", "thresholds", "intervals"})
    onnx.helper.set_model_props(written, {key: json.dumps(value) for key, value in notes.items()})
    onnx.save(written, path)


def agree(ours: torch.Tensor, theirs: torch.Tensor) -> bool:
    allowed = _TOLERANCE * max(1.0, float(ours.abs().max()))
    return theirs.shape == ours.shape and float((theirs - ours).abs().max()) <= allowed


def agree_in_units(card: ModelCard, ours: torch.Tensor, theirs: torch.Tensor) -> bool:
    """Compare outputs without a far offset, beside which any difference would seem small."""
    if card.scaling is None or not card.scaling.needs_float64:
        return agree(ours, theirs)
    offsets = ours.new_tensor(card.scaling.offsets)
    return theirs.shape == ours.shape and agree(ours - offsets, theirs - offsets)


@torch.no_grad()
def _largest_difference(path: str, model: Predictor) -> float:
    session = new_session(path, torch.get_num_threads())
    activation = model.card.problem.activation
    differences = []
    for size in _CHECKED_BATCHES:
        images = example_images(size, model.card.image_size).flip(2).contiguous()
        theirs = [torch.from_numpy(output) for output in session.run(None, {"images": images.numpy()})]
        logits, distances = model.logits_and_distances(images, "fp32")
        if not agree_in_units(model.card, logits, theirs[0]):
            raise ValueError(f"on a batch of {size}, onnxruntime gives other logits than PyTorch")
        if distances is not None and not agree(distances.log1p(), theirs[-1].log1p()):
            raise ValueError(f"on a batch of {size}, onnxruntime gives other distances than PyTorch")
        differences.append(float((activation(theirs[0]) - activation(logits)).abs().max()))
    return max(differences)


def onnx_files(model: Predictor) -> OnnxExport:
    """Export a model in fp32, and check the result with onnxruntime."""
    import_onnx()
    with tempfile.TemporaryDirectory() as scratch, failing_plainly(model.card.model):
        path = f"{scratch}/{ONNX}"
        _write(path, model)
        difference = _largest_difference(path, model)
        return OnnxExport({file.name: file.read_bytes() for file in Path(scratch).iterdir()}, difference)
