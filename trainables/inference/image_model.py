"""A trained classifier that knows its classes and its preprocessing. Needs neither Ray nor Composer."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from thawtune.spaces.errors import InputError
from thawtune.trainables.backend.numerics import autocast, has_bf16
from thawtune.trainables.backend.transfers import to_device
from thawtune.trainables.data.decode.image import UnreadableError
from thawtune.trainables.data.loaders.augmentation import normalise
from thawtune.trainables.inference import batch_prediction
from thawtune.trainables.inference.batch_prediction import OnUnreadable, Picture
from thawtune.trainables.inference.model_card import ModelCard
from thawtune.trainables.inference.plain_network import logits_of, plain_network
from thawtune.trainables.inference.seen_images import SeenImages
from thawtune.trainables.io.state_dicts import StateDict


class _ExactClassifier(TorchFunctionMode):
    """Keeps one linear layer in full precision, as it was in its trial."""

    def __init__(self, weight: torch.Tensor) -> None:
        super().__init__()
        self._weight = weight

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is nn.functional.linear and len(args) == 3 and args[1] is self._weight:
            with torch.autocast(self._weight.device.type, enabled=False):
                return func(args[0].to(self._weight.dtype), *args[1:])
        return func(*args, **(kwargs or {}))


class ImageModel(nn.Module):
    """Maps a batch of preprocessed images to logits.

    `network` is the plain timm, torchvision, transformers or user's module.
    """

    def __init__(
        self,
        card: ModelCard,
        weights: StateDict,
        factories: dict[str, Any] | None = None,
        read_seen_images: Callable[[], SeenImages | None] | None = None,
    ) -> None:
        super().__init__()
        self._read_seen_images = read_seen_images
        self.card = card
        self.classes = card.classes
        self.network, classifier = plain_network(card, weights, factories or {})
        self._classifier = (classifier,)  # in a tuple, which keeps it out of the state dict
        self.eval()

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        return self._logits(images, self.card.precision)

    def _logits(self, images: torch.Tensor, precision: str) -> torch.Tensor:
        device = images.device.type
        is_native = has_bf16(device) if precision == "bf16" else device == "cuda"
        with contextlib.ExitStack() as stack:
            if is_native and precision in ("bf16", "fp16"):
                stack.enter_context(autocast(device, precision, own_convolutions=self.card.own_convolutions))
                stack.enter_context(_ExactClassifier(self._classifier[0].weight))
            return logits_of(self.network, self.card, images.to(memory_format=torch.channels_last))

    def _normalised(self, pixels: torch.Tensor) -> torch.Tensor:
        return normalise(pixels, self.card.mean, self.card.std, self.card.bgr)

    def _score(self, pixels: np.ndarray, precision: str | None = None) -> torch.Tensor:
        """Logits on the CPU, for a batch of uint8 pictures of the model's size."""
        device = next(self.parameters()).device
        with torch.no_grad():
            images = self._normalised(to_device(torch.from_numpy(pixels), str(device)))
            return self._logits(images, precision or self.card.precision).float().cpu()

    def preprocess(self, picture: Picture) -> torch.Tensor:
        """An image file, a PIL image, an array or a tensor as the model's input of 3 x size x size."""
        try:
            pixels = batch_prediction.pixels_of(picture, self.card.view)
        except UnreadableError as error:
            raise InputError(f"{picture}: {error}.") from None
        return self._normalised(torch.from_numpy(np.array(pixels[None])))[0]

    def stream(
        self,
        pictures: Picture | Iterable[Picture],
        top: int | None = None,
        on_unreadable: OnUnreadable | None = None,
    ) -> Iterator[dict[str, Any]]:
        """As `predict`, in constant memory. `on_unreadable` gets each unreadable path and the cause."""
        return batch_prediction.stream(
            pictures, self.card, self._score, top, on_unreadable or batch_prediction.warn
        )

    def predict(self, pictures: Picture | Iterable[Picture], top: int | None = None) -> list[dict[str, Any]]:
        """`path`, `label` and `probability` for each file, image below a folder, PIL image, array or tensor.

        `top` adds a list of so many classes. An image that cannot be read gets a warning, and a row
        with an `error` and no label.
        """
        return list(self.stream(pictures, top))

    def evaluate(
        self,
        data: Any,
        split: str | None = None,
        precision: float | str = 0.95,
        overrides: Iterable[str] = (),
    ) -> dict[str, Any]:
        """Scores labelled images: a path, a Dataset, a `Data` or a sweep file.

        `split` is train, val, test or all; by default val, else test, else all. A threshold is sought for
        `precision`. `overrides` are keys of `data`, as in "data.label_field=kind".
        """
        from thawtune.trainables.inference.evaluation import evaluate

        seen = self._read_seen_images() if self._read_seen_images else None
        return evaluate(self.card, seen, self._score, data, split, precision, overrides)
