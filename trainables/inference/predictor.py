"""Composes a backbone, a head, a calibration and the check for unknown images into one module.

`predict`, `evaluate` and the ONNX file run that module. Each part also writes its own step of the script in
the model card, so that the script cannot compute anything else.
"""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from thawtune.trainables.backend.numerics import autocast, has_bf16
from thawtune.trainables.backend.transfers import to_device
from thawtune.trainables.data.loaders.augmentation import normalise
from thawtune.trainables.inference.model_card import ModelCard
from thawtune.trainables.inference.plain_network import is_of_transformers
from thawtune.trainables.inner_layers.known_images import StoredCheck
from thawtune.trainables.inner_layers.layer_reader import read_layers
from thawtune.trainables.inner_layers.stored_head import StoredKernelHead
from thawtune.trainables.inner_layers.unknown_check import UnknownCheck
from thawtune.trainables.models.builder import forward_of
from thawtune.trainables.patches import patched

_cuda_flags = threading.RLock()  # they belong to the whole process


class Outputs(NamedTuple):
    """What a model makes of a batch of images."""

    logits: torch.Tensor
    unknown: torch.Tensor | None  # None if the model has no check for unknown images


@contextlib.contextmanager
def tf32(is_allowed: bool) -> Iterator[None]:
    """By default PyTorch rounds the inputs of a GPU's fp32 convolutions to 10 bits."""
    cudnn = torch.backends.cudnn
    matmul = torch.backends.cuda.matmul
    with _cuda_flags, patched(cudnn, allow_tf32=is_allowed), patched(matmul, allow_tf32=is_allowed):
        yield


class _FullPrecisionLinear(TorchFunctionMode):
    """Keeps one linear layer in full precision under autocast, as it was in its trial."""

    def __init__(self, weight: torch.Tensor) -> None:
        super().__init__()
        self._weight = weight

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is nn.functional.linear and len(args) == 3 and args[1] is self._weight:
            with torch.autocast(self._weight.device.type, enabled=False):
                return func(args[0].to(self._weight.dtype), *args[1:])
        return func(*args, **(kwargs or {}))


class ClassifierHead(nn.Module):
    """The head that is the network's own last linear layer. Its weights are stored with the network's."""

    def __init__(self, card: ModelCard) -> None:
        super().__init__()
        self._classifier = card.classifier
        self._is_transformers = is_of_transformers(card)

    def forward(self, network: nn.Module, images: torch.Tensor) -> torch.Tensor:
        output = forward_of(network)(images)
        logits: torch.Tensor = output if isinstance(output, torch.Tensor) else output.logits
        return logits

    def embedding(self, network: nn.Module, images: torch.Tensor) -> torch.Tensor:
        tap = {"module": self._classifier, "reads": "input", "channels_first": False}
        return read_layers(network, lambda: forward_of(network)(images), [tap])[0].mean(1)

    def in_full_precision(self, network: nn.Module) -> contextlib.AbstractContextManager[Any]:
        """Exempt the head from autocast until the block ends."""
        classifier = network.get_submodule(self._classifier)
        # One of the user's algorithms may have put another kind of layer in its place.
        if not isinstance(classifier, nn.Linear):
            return contextlib.nullcontext()
        return _FullPrecisionLinear(classifier.weight)

    def source(self, inputs: str) -> str:
        """Return the script's expression for the logits."""
        return f"network({inputs}).logits" if self._is_transformers else f"network({inputs})"


class InnerLayerHead(nn.Module):
    """The head that reads inner layers of the network through a kernel."""

    def __init__(self, stored: StoredKernelHead) -> None:
        super().__init__()
        self.kernel_head = stored.module()

    def forward(self, network: nn.Module, images: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.kernel_head(network, lambda: forward_of(network)(images))
        return logits

    def embedding(self, network: nn.Module, images: torch.Tensor) -> torch.Tensor:
        head = self.kernel_head
        return head.joined(head.features(network, lambda: forward_of(network)(images)))

    def in_full_precision(self, network: nn.Module) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()  # it always is

    @staticmethod
    def source(inputs: str) -> str:
        """Return the script's expression for the logits."""
        return f"head(network, lambda: network({inputs}))"


class OutputScaling(nn.Module):
    """What is not in the weights: a temperature, or a factor and an offset for each output."""

    def __init__(self, card: ModelCard) -> None:
        super().__init__()
        self._divisor = card.divisor
        self._scaling = card.scaling

    def forward(self, logits: torch.Tensor) -> torch.Tensor:
        if self._scaling is not None:
            dtype = torch.float64 if self._scaling.needs_float64 else torch.float32
            factors, offsets = (
                torch.tensor(part, dtype=dtype, device=logits.device) for part in self._scaling
            )
            return logits.to(dtype) * factors + offsets
        return logits if self._divisor == 1 else logits / self._divisor

    def source(self, logits: str) -> str:
        """Return the script's expression for the calibrated logits."""
        if self._scaling is not None:
            factors, offsets = map(list, self._scaling)
            dtype = ", dtype=torch.float64" if self._scaling.needs_float64 else ""
            return f"{logits} * torch.tensor({factors}{dtype}) + torch.tensor({offsets}{dtype})"
        return logits if self._divisor == 1 else f"{logits} / {self._divisor}"


def logits_source(card: ModelCard, inputs: str) -> str:
    """Return the expression by which the model card's script computes what a Predictor does."""
    logits = InnerLayerHead.source(inputs) if card.kernel_head else ClassifierHead(card).source(inputs)
    return OutputScaling(card).source(logits)


class Predictor(nn.Module):
    """Maps a batch of preprocessed images to calibrated logits."""

    def __init__(
        self, card: ModelCard, network: nn.Module, kernel_head: StoredKernelHead | None = None
    ) -> None:
        super().__init__()
        self.card = card
        self.network = network
        self.head = ClassifierHead(card) if kernel_head is None else InnerLayerHead(kernel_head)
        self.calibration = OutputScaling(card)
        self.unknown_check: UnknownCheck | None = None
        self.eval()

    @property
    def device(self) -> torch.device:
        return next(self.parameters()).device

    def set_unknown_check(self, stored: StoredCheck) -> None:
        self.card = self.card.model_copy(update={"unknown": stored.spec})
        self.unknown_check = stored.module().to(self.device)

    def normalised(self, pixels: np.ndarray) -> torch.Tensor:
        """Turn a batch of uint8 pictures of the model's size into its input, on its device."""
        on_device = to_device(torch.from_numpy(pixels), str(self.device))
        return normalise(on_device, self.card.mean, self.card.std, self.card.bgr)

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self._logits(images, self.card.precision)

    def trained_outputs(self, images: torch.Tensor) -> torch.Tensor:
        """Return the outputs as the loss takes them, without the calibration."""
        return self._head_outputs(images, self.card.precision)

    def logits_and_distances(
        self, images: torch.Tensor, precision: str
    ) -> tuple[torch.Tensor, torch.Tensor | None]:
        """Return the logits, and each image's distance from the training images if the model can tell."""
        if self.unknown_check is None:
            return self._logits(images, precision), None
        with tf32(False) if images.is_cuda else contextlib.nullcontext():
            logits, distances = self.unknown_check(self.network, lambda: self._logits(images, precision))
        return logits, distances

    def embedding(self, images: torch.Tensor) -> torch.Tensor:
        """Return the features that the head reads."""
        with self._computing_in(self.card.precision, images.device.type):
            return self.head.embedding(self.network, images.to(memory_format=torch.channels_last))

    def _logits(self, images: torch.Tensor, precision: str) -> torch.Tensor:
        calibrated: torch.Tensor = self.calibration(self._head_outputs(images, precision))
        return calibrated

    def _head_outputs(self, images: torch.Tensor, precision: str) -> torch.Tensor:
        with self._computing_in(precision, images.device.type):
            outputs: torch.Tensor = self.head(self.network, images.to(memory_format=torch.channels_last))
            return outputs

    @contextlib.contextmanager
    def _computing_in(self, precision: str, device: str) -> Iterator[None]:
        is_native = has_bf16(device) if precision == "bf16" else device == "cuda"
        with contextlib.ExitStack() as stack:
            if device == "cuda":
                stack.enter_context(tf32(precision == "tf32"))
            if is_native and precision in ("bf16", "fp16"):
                stack.enter_context(autocast(device, precision, own_convolutions=self.card.own_convolutions))
                stack.enter_context(self.head.in_full_precision(self.network))
            yield
