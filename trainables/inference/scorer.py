"""Takes batches of pixels to a model's outputs, by the fastest way that gives the same answers."""

import copy
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from thawtune.spaces.errors import ThawtuneError
from thawtune.trainables.backend.cuda_build import best_device
from thawtune.trainables.backend.onnx_runner import OnnxRunner
from thawtune.trainables.backend.small_convolutions import is_amd_with_avx512
from thawtune.trainables.inference import onnx_file
from thawtune.trainables.inference.predictor import Outputs, Predictor
from thawtune.trainables.internals.torch_internals import times_changed
from thawtune.trainables.io.tensor_files import tensors_digest

# A call goes on for about ten times as long as tracing takes, before that is tried.
_LEAST_SECONDS = 5.0
_SECONDS_A_PARAMETER = 2e-6
_SOONER_ON_AMD = 0.2  # where PyTorch's matrix products are slow, so that it always pays
_MAX_TRACED_PARAMETERS = 200e6
_PIXELS_A_THREAD = 200_000  # in one pass of PyTorch on a CPU. More no longer fit its caches.


class ExportedOnnx:
    """An export's model.onnx. It stands in for the model for as long as that has the export's weights."""

    def __init__(self, model: Predictor, read: Callable[[], bytes | None]) -> None:
        self._read: Callable[[], bytes | None] | None = read
        self._runner: OnnxRunner | None = None
        self._digest = tensors_digest(model.state_dict())
        self._checked_at = self._versions(model)
        self._is_current = True

    @staticmethod
    def _versions(model: Predictor) -> list[tuple[int, int]]:
        """Return what shows that a weight may have changed, in far less time than a digest takes."""
        return [
            (t.data_ptr(), times_changed(t)) for t in (*model.network.parameters(), *model.head.buffers())
        ]

    def runner(self, model: Predictor) -> OnnxRunner | None:
        if self._read is not None:
            content = self._read()
            self._runner = None if content is None else OnnxRunner(content, model.card.runtime == "onnx-int8")
            self._read = None
        if (versions := self._versions(model)) != self._checked_at:
            self._is_current = tensors_digest(model.state_dict()) == self._digest
            self._checked_at = versions
        return self._runner if self._is_current else None


class BatchScorer:
    """Scores the batches of one call of `predict` or `evaluate`.

    On a CPU it runs the export's model.onnx. Without one it begins in PyTorch. If the call goes on for long,
    it traces the model, and goes over to onnxruntime if that agrees and is faster.
    """

    def __init__(self, model: Predictor, exported: ExportedOnnx | None, uses_onnx: bool) -> None:
        card = model.card
        self._model = model
        self._uses_onnx = uses_onnx
        may_use_onnx = uses_onnx and model.device.type == "cpu" and not model.training
        self._runner = exported.runner(model) if exported and may_use_onnx else None
        self.is_int8 = self._runner is not None and card.runtime == "onnx-int8"
        # A user's own network may branch on its input, which a trace would not notice.
        self._may_trace = may_use_onnx and not card.needs_code and card.precision == "fp32"
        self._pytorch_seconds = 0.0

    def __reduce__(self) -> tuple[Any, ...]:
        """A worker of a cluster gets the model with what this scorer runs, and uses a GPU if it has one."""
        model = copy.deepcopy(self._model).cpu()
        return BatchScorer._on_helper, (model, self._runner, self._uses_onnx, self.is_int8)

    @classmethod
    def _on_helper(
        cls, model: Predictor, runner: OnnxRunner | None, uses_onnx: bool, is_int8: bool
    ) -> "BatchScorer":
        device = "cpu" if is_int8 else best_device()  # an int8 export's answers are those of its file
        scorer = cls(model.to(device), None, uses_onnx)
        scorer._runner = runner if device == "cpu" else None
        return scorer

    def __call__(self, pixels: np.ndarray, precision: str | None = None) -> Outputs:
        """Return the outputs on the CPU, for a batch of uint8 pictures of the model's size."""
        precision = precision or self._model.card.precision
        images = self._model.normalised(pixels)
        if self._runner is not None and precision == "fp32":
            outputs = self._runner(images)
            return Outputs(outputs["logits"], outputs.get("unknown"))
        began = time.perf_counter()
        found = self._in_pytorch(images, precision)
        seconds = time.perf_counter() - began
        self._pytorch_seconds += seconds
        if self._may_trace and precision == "fp32" and self._is_time_to_trace():
            self._may_trace = False
            self._runner = self._traced(images, found.logits, seconds)
        return found

    def _is_time_to_trace(self) -> bool:
        if self._pytorch_seconds < _LEAST_SECONDS:
            return False
        parameters = sum(parameter.numel() for parameter in self._model.parameters())
        seconds = _SECONDS_A_PARAMETER * parameters * (_SOONER_ON_AMD if is_amd_with_avx512() else 1)
        return parameters <= _MAX_TRACED_PARAMETERS and self._pytorch_seconds > seconds

    @torch.no_grad()
    def _in_pytorch(self, images: torch.Tensor, precision: str) -> Outputs:
        card = self._model.card
        size = len(images)
        if images.device.type == "cpu" and precision == "fp32":
            size = max(1, _PIXELS_A_THREAD // card.image_size**2) * torch.get_num_threads()
        parts = [self._model.logits_and_distances(part, precision) for part in images.split(size)]
        logits = torch.cat([part for part, _ in parts]).cpu()
        logits = logits.to(torch.promote_types(logits.dtype, torch.float32))
        if card.unknown is None:
            return Outputs(logits, None)
        distances = torch.cat([part for _, part in parts if part is not None]).cpu()
        return Outputs(logits, distances > card.unknown.threshold)

    def _traced(self, images: torch.Tensor, logits: torch.Tensor, seconds: float) -> OnnxRunner | None:
        """Return a runner if it gives PyTorch's `logits` for these images, in less than its `seconds`."""
        try:
            runner = OnnxRunner(onnx_file.onnx_files(self._model).files[onnx_file.ONNX])
        except ThawtuneError:  # also where onnxruntime is not installed
            return None
        runner(images[: torch.get_num_threads()])  # which opens its session
        began = time.perf_counter()
        theirs = runner(images)["logits"]
        is_faster = time.perf_counter() - began < seconds
        return runner if is_faster and onnx_file.agree_in_units(self._model.card, logits, theirs) else None
