"""A trained classifier that knows its classes and its preprocessing. Needs neither Ray nor Composer."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from PIL import Image

from thawtune.spaces.errors import InputError
from thawtune.trainables.cluster.spreading import helpers_at
from thawtune.trainables.data.decode.image import UnreadableError
from thawtune.trainables.data.loaders.augmentation import normalise
from thawtune.trainables.data.seen_images import SeenImages
from thawtune.trainables.inference import batch_prediction
from thawtune.trainables.inference.batch_prediction import OnUnreadable
from thawtune.trainables.inference.model_card import ModelCard
from thawtune.trainables.inference.pictures import Picture, Pictures, each_picture, path_of, pixels_of
from thawtune.trainables.inference.plain_network import plain_network
from thawtune.trainables.inference.predictor import Predictor
from thawtune.trainables.inference.scorer import BatchScorer, ExportedOnnx
from thawtune.trainables.inner_layers.known_images import StoredCheck
from thawtune.trainables.inner_layers.stored_head import split_off_kernel_head
from thawtune.trainables.io.state_dicts import StateDict


def _unreadable(picture: Picture, error: UnreadableError) -> InputError:
    return InputError(f"{path_of(picture) or 'A picture'}: {error}.")


class ImageModel(Predictor):
    """A trained model. Calling it maps a batch of preprocessed images to logits; `predict` also takes files.

    `network` is the plain timm, torchvision, transformers or user's module. Under a kernel head it lacks its
    later layers, and cannot be called by itself. On a CPU, `predict` and `evaluate` use onnxruntime where
    that is faster, unless `uses_onnx` is set to False.
    """

    def __init__(
        self,
        card: ModelCard,
        weights: StateDict,
        factories: dict[str, Any] | None = None,
        read_seen_images: Callable[[], SeenImages | None] | None = None,
        find_unknown_check: Callable[[], StoredCheck | None] | None = None,
        read_onnx: Callable[[], bytes | None] | None = None,
    ) -> None:
        """The three functions are called only when their results are needed."""
        weights, kernel_head = split_off_kernel_head(weights)
        card = card.model_copy(update={"kernel_head": kernel_head and kernel_head.spec, "unknown": None})
        super().__init__(card, plain_network(card, weights, factories or {}), kernel_head)
        self._read_seen_images = read_seen_images
        self._find_unknown_check = find_unknown_check
        self._exported_onnx = None if read_onnx is None else ExportedOnnx(self, read_onnx)
        self.classes = card.classes
        self.uses_onnx = True

    def scorer(self, tells_unknown: bool = True) -> BatchScorer:
        if tells_unknown and (find := self._find_unknown_check) is not None:
            if (stored := find()) is not None:
                self.set_unknown_check(stored)
            self._find_unknown_check = None
        return BatchScorer(self, self._exported_onnx, self.uses_onnx)

    def preprocess(self, picture: Picture) -> torch.Tensor:
        """Turn one picture, in any form that `predict` takes, into an input of 3 x size x size."""
        card = self.card
        try:
            pixels = pixels_of(picture, card.view)
        except UnreadableError as error:
            raise _unreadable(picture, error) from None
        return normalise(torch.from_numpy(np.array(pixels[None])), card.mean, card.std, card.bgr)[0]

    def stream(
        self,
        pictures: Pictures,
        top: int | None = None,
        on_unreadable: OnUnreadable | None = None,
        *,
        address: str | None = None,
    ) -> Iterator[dict[str, Any]]:
        """Yield the rows of `predict` one at a time, in constant memory.

        `on_unreadable` is called with each unreadable path and the cause.
        """
        scorer = self.scorer()
        return batch_prediction.stream(
            pictures, self.card, scorer, top, on_unreadable or batch_prediction.warn, address
        )

    def predict(
        self, pictures: Pictures, top: int | None = None, *, address: str | None = None
    ) -> list[dict[str, Any]]:
        """Classify files, folders, bytes, file objects, PIL images, arrays, tensors or a DataFrame's column.

        Each image gets a row with its `path`, `label` and `probability`. For tags it has `labels` and
        `probabilities` instead, and for numbers `values` and `intervals`. `unknown` says whether the image is
        unlike the training images. `top` adds a list of that many likeliest classes or tags. An unreadable
        image gets a warning, and a row with an `error`.
        `address` names a Ray cluster, which helps with many files.
        """
        return list(self.stream(pictures, top, address=address))

    def predict_proba(self, pictures: Pictures) -> np.ndarray:
        """Return a row for each picture, with the probability of each of `classes`, or NaN if unreadable."""
        problem = self.card.problem
        if problem.task == "regression":
            raise InputError("This model predicts numbers, not probabilities. `predict` gives its values.")
        scorer = self.scorer(tells_unknown=False)
        return batch_prediction.as_array(
            pictures, self.card.view, lambda pixels: problem.activation(scorer(pixels).logits)
        )

    @torch.no_grad()
    def embed(self, pictures: Pictures) -> np.ndarray:
        """Return a row for each picture, with the features that the head reads, or NaN if unreadable."""
        return batch_prediction.as_array(
            pictures, self.card.view, lambda pixels: self.embedding(self.normalised(pixels)).cpu()
        )

    def explain(self, pictures: Pictures, label: str | None = None) -> list[Image.Image]:
        """Return each picture under a heat map of what speaks for `label`: a class, a tag or a target.

        By default that is the likeliest class or tag, or the first target. Each image's `info` has its
        `label`, and as `heat` an array of the image's size, with values from 0 to 1.
        """
        from thawtune.trainables.inference.heat_map import explained

        images = []
        for picture in each_picture(pictures):
            try:
                images.append(explained(self, picture, label))
            except UnreadableError as error:
                raise _unreadable(picture, error) from None
        return images

    def evaluate(
        self,
        data: Any,
        split: str | None = None,
        precision: float | str = 0.95,
        overrides: Iterable[str] = (),
        *,
        address: str | None = None,
    ) -> dict[str, Any]:
        """Score the model on labelled images: a path, a Dataset, a `Data` or a sweep file.

        `split` is train, val, test or all; by default val, else test, else all. A threshold is sought for
        `precision`. `overrides` are keys of `data`, as in "data.label_field=kind".
        `address` is as for `predict`.
        """
        from thawtune.trainables.inference.evaluation import evaluate

        seen = self._read_seen_images() if self._read_seen_images else None
        scorer = self.scorer()
        with helpers_at(address) as helpers:
            return evaluate(self.card, seen, scorer, data, split, precision, overrides, helpers)
