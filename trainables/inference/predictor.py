"""Composes a backbone, a head and a calibration into the module that maps images to logits.

`predict`, `evaluate` and the ONNX file run that module. Each part also writes its own step of the script in
the model card, so that the script cannot compute anything else.
"""

import contextlib
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from thawtune.trainables.backend.numerics import autocast, has_bf16
from thawtune.trainables.heads.stored_head import StoredHead
from thawtune.trainables.inference.model_card import ModelCard
from thawtune.trainables.inference.plain_network import is_of_transformers
from thawtune.trainables.models.builder import forward_of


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

    def __init__(self, stored: StoredHead) -> None:
        super().__init__()
        self.kernel_head = stored.module()

    def forward(self, network: nn.Module, images: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = self.kernel_head(network, lambda: forward_of(network)(images))
        return logits

    def in_full_precision(self, network: nn.Module) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext()  # it always is

    @staticmethod
    def source(inputs: str) -> str:
        """Return the script's expression for the logits."""
        return f"head(network, lambda: network({inputs}))"


class Temperature(nn.Module):
    """The calibration that divides the logits by one number."""

    def __init__(self, card: ModelCard) -> None:
        super().__init__()
        self._divisor = card.divisor

    def forward(self, logits: torch.Tensor) -> torch.Tensor:
        return logits if self._divisor == 1 else logits / self._divisor

    def source(self, logits: str) -> str:
        """Return the script's expression for the calibrated logits."""
        return logits if self._divisor == 1 else f"{logits} / {self._divisor}"


def logits_source(card: ModelCard, inputs: str) -> str:
    """Return the expression by which the model card's script computes what a Predictor does."""
    logits = InnerLayerHead.source(inputs) if card.kernel_head else ClassifierHead(card).source(inputs)
    return Temperature(card).source(logits)


class Predictor(nn.Module):
    """Maps a batch of preprocessed images to calibrated logits."""

    def __init__(self, card: ModelCard, network: nn.Module, kernel_head: StoredHead | None = None) -> None:
        super().__init__()
        self.card = card
        self.network = network
        self.head = ClassifierHead(card) if kernel_head is None else InnerLayerHead(kernel_head)
        self.calibration = Temperature(card)
        self.eval()

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self._logits(images, self.card.precision)

    def _logits(self, images: torch.Tensor, precision: str) -> torch.Tensor:
        device = images.device.type
        is_native = has_bf16(device) if precision == "bf16" else device == "cuda"
        with contextlib.ExitStack() as stack:
            if is_native and precision in ("bf16", "fp16"):
                stack.enter_context(autocast(device, precision, own_convolutions=self.card.own_convolutions))
                stack.enter_context(self.head.in_full_precision(self.network))
            logits = self.head(self.network, images.to(memory_format=torch.channels_last))
            calibrated: torch.Tensor = self.calibration(logits)
            return calibrated
