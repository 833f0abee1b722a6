"""A trained classifier that knows its classes and its preprocessing. Needs neither Ray nor Composer."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch

from thawtune.spaces.errors import InputError
from thawtune.trainables.backend.transfers import to_device
from thawtune.trainables.data.decode.image import UnreadableError
from thawtune.trainables.data.loaders.augmentation import normalise
from thawtune.trainables.heads.stored_head import split_off_head
from thawtune.trainables.inference import batch_prediction
from thawtune.trainables.inference.batch_prediction import OnUnreadable, Picture
from thawtune.trainables.inference.model_card import ModelCard
from thawtune.trainables.inference.plain_network import plain_network
from thawtune.trainables.inference.predictor import Predictor
from thawtune.trainables.inference.seen_images import SeenImages
from thawtune.trainables.io.state_dicts import StateDict


class ImageModel(Predictor):
    """A trained model. Calling it maps a batch of preprocessed images to logits; `predict` also takes files.

    `network` is the plain timm, torchvision, transformers or user's module. Under a kernel head it lacks its
    later layers, and cannot be called by itself.
    """

    def __init__(
        self,
        card: ModelCard,
        weights: StateDict,
        factories: dict[str, Any] | None = None,
        read_seen_images: Callable[[], SeenImages | None] | None = None,
    ) -> None:
        weights, kernel_head = split_off_head(weights)
        card = card.model_copy(update={"kernel_head": kernel_head and kernel_head.spec})
        super().__init__(card, plain_network(card, weights, factories or {}), kernel_head)
        self._read_seen_images = read_seen_images
        self.classes = card.classes

    def _normalised(self, pixels: torch.Tensor) -> torch.Tensor:
        return normalise(pixels, self.card.mean, self.card.std, self.card.bgr)

    def _score(self, pixels: np.ndarray, precision: str | None = None) -> torch.Tensor:
        """Return logits on the CPU, for a batch of uint8 pictures of the model's size."""
        device = next(self.parameters()).device
        with torch.no_grad():
            images = self._normalised(to_device(torch.from_numpy(pixels), str(device)))
            return self._logits(images, precision or self.card.precision).float().cpu()

    def preprocess(self, picture: Picture) -> torch.Tensor:
        """Turn an image file, a PIL image, an array or a tensor into an input of 3 x size x size."""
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
        """Yield the rows of `predict` one at a time, in constant memory.

        `on_unreadable` is called with each unreadable path and the cause.
        """
        return batch_prediction.stream(
            pictures, self.card, self._score, top, on_unreadable or batch_prediction.warn
        )

    def predict(self, pictures: Picture | Iterable[Picture], top: int | None = None) -> list[dict[str, Any]]:
        """Classify files, folders of images, PIL images, arrays or tensors.

        Each image gets a row with its `path`, `label` and `probability`. `top` adds a list of that many
        likeliest classes. An unreadable image gets a warning, and a row with an `error` and no label.
        """
        return list(self.stream(pictures, top))

    def evaluate(
        self,
        data: Any,
        split: str | None = None,
        precision: float | str = 0.95,
        overrides: Iterable[str] = (),
    ) -> dict[str, Any]:
        """Score the model on labelled images: a path, a Dataset, a `Data` or a sweep file.

        `split` is train, val, test or all; by default val, else test, else all. A threshold is sought for
        `precision`. `overrides` are keys of `data`, as in "data.label_field=kind".
        """
        from thawtune.trainables.inference.evaluation import evaluate

        seen = self._read_seen_images() if self._read_seen_images else None
        return evaluate(self.card, seen, self._score, data, split, precision, overrides)
