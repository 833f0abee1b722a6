"""Writes a model as ONNX, and checks with onnxruntime that it computes the same."""

import json
import os
import tempfile
import warnings
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import torch

from thawtune.spaces.errors import InputError, ThawtuneError
from thawtune.trainables.inference.model_card import ModelCard
from thawtune.trainables.inference.predictor import Predictor
from thawtune.trainables.models.forward_trace import example_images

ONNX = "model.onnx"
OPSET = 17
_TRACED_BATCH = 2
_CHECKED_BATCHES = (1, 3)
_TOLERANCE = 1e-3  # of the largest logit, or of 1


class OnnxExport(NamedTuple):
    files: dict[str, bytes]
    difference: float  # the largest, in probability


def import_onnx() -> tuple[ModuleType, ModuleType]:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or it reports to Microsoft from its import on
    try:
        import onnx
        import onnxruntime
    except ImportError as error:
        raise InputError(f"--onnx: {error}. In thawtune's checkout, run: pip install '.[onnx]'") from None
    return onnx, onnxruntime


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


def onnx_files(model: Predictor) -> OnnxExport:
    """Export a model that computes in fp32, and check the result with onnxruntime."""
    onnx, runtime = import_onnx()
    card = model.card
    names: Any = {"input_names": ["images"], "output_names": ["logits"]}
    batched = {"images": {0: "batch"}, "logits": {0: "batch"}}
    with tempfile.TemporaryDirectory() as scratch, warnings.catch_warnings(), torch.no_grad():
        warnings.simplefilter("ignore")  # the tracer's doubts are settled by the check
        path = f"{scratch}/{ONNX}"
        example = example_images(_TRACED_BATCH, card.image_size).contiguous()
        try:
            torch.onnx.export(
                model, (example,), path, **names, dynamic_axes=batched, opset_version=OPSET, dynamo=False
            )
            graph = onnx.load(path, load_external_data=False)  # above 2 GB, the weights lie beside it
            graph.graph.output[0].type.tensor_type.shape.dim[1].dim_value = len(card.classes)
            notes = {"classes": card.classes, "preprocessing": preprocessing(card)}
            onnx.helper.set_model_props(graph, {key: json.dumps(value) for key, value in notes.items()})
            onnx.save(graph, path)
            settings = runtime.SessionOptions()
            settings.log_severity_level = 4  # an error is raised as well
            session = runtime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])
            batches = [
                example_images(size, card.image_size).flip(2).contiguous() for size in _CHECKED_BATCHES
            ]
            outputs = [torch.from_numpy(session.run(None, {"images": batch.numpy()})[0]) for batch in batches]
        except Exception as error:  # the exporter and the runtime share no base class
            raise _failure(card, str(error).strip().partition("\n")[0].rstrip(".")) from None
        differences = []
        for theirs, ours in zip(outputs, map(model, batches), strict=True):
            allowed = _TOLERANCE * max(1.0, float(ours.abs().max()))
            if theirs.shape != ours.shape or not float((theirs - ours).abs().max()) <= allowed:
                raise _failure(
                    card, f"on a batch of {len(ours)}, onnxruntime gives other logits than PyTorch"
                )
            differences.append(float((theirs.softmax(1) - ours.softmax(1)).abs().max()))
        return OnnxExport(
            {file.name: file.read_bytes() for file in Path(scratch).iterdir()}, max(differences)
        )


def _failure(card: ModelCard, cause: str) -> ThawtuneError:
    return ThawtuneError(f"--onnx: {card.model} cannot be exported as ONNX: {cause}. Nothing was written.")
