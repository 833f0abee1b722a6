"""A trained classifier that knows its classes and its preprocessing. Needs neither Ray nor Composer."""

import itertools
import os
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
import torch
from PIL import Image
from pydantic import BaseModel
from torch import nn

from thawtune.spaces.config import OPTIONAL_KEYS, Config, TrialConfig, Value
from thawtune.spaces.errors import InputError
from thawtune.spaces.factories import is_factory
from thawtune.spaces.framing import PLAIN, Framing, Levels
from thawtune.trainables.backend.numerics import autocast, has_bf16, make_channels_last
from thawtune.trainables.data.augmentation import normalised
from thawtune.trainables.data.folders import is_image_name, walk
from thawtune.trainables.data.listing import Entry
from thawtune.trainables.data.pictures import UnreadableError, View, decode, fitted, upright_rgb
from thawtune.trainables.io.state_dicts import StateDict
from thawtune.trainables.models import building
from thawtune.trainables.models.info import Architecture
from thawtune.trainables.patching import signal_handlers_kept
from thawtune.trainables.user_code import import_factory

Picture = str | os.PathLike[str] | Image.Image
_BATCH = 64


class ModelCard(BaseModel, frozen=True):
    """All that it takes, beside the weights, to build the model and feed it."""

    model: str
    classes: list[str]
    image_size: int
    fit: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    precision: str  # that it was scored in
    classifier: str
    config: dict[str, Value]
    code_folder: str | None = None
    algorithms: str | None = None  # the factory whose algorithms changed the architecture, if any did
    architecture: Architecture | None = None  # of a model from the hub or a folder
    framing: Framing = PLAIN
    levels: Levels | None = None
    epsilon: float | None = None  # of its BatchNorm layers

    @property
    def library(self) -> str | None:
        """The one that can load the model by itself, if any."""
        if self.algorithms or is_factory(self.model) or building.is_torchvision(self.model):
            return None
        return self.architecture.library if self.architecture else "timm"


class ImageModel(nn.Module):
    """Maps a batch of preprocessed images to logits, in the precision that it was scored in.

    `network` is the plain timm, torchvision, transformers or user's module.
    """

    def __init__(self, card: ModelCard, weights: StateDict, factories: dict[str, Any] | None = None) -> None:
        super().__init__()
        self.card, self.classes = card, card.classes
        self.network = _build(card, weights, factories or {})
        self.eval()

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        device, precision = images.device.type, self.card.precision
        is_native = has_bf16(device) if precision == "bf16" else device == "cuda"
        with autocast(device, precision if is_native else "fp32"):
            return building.forward_of(self.network)(images.to(memory_format=torch.channels_last))

    def preprocess(self, picture: Picture) -> torch.Tensor:
        """An image file or a PIL image as the model's input of 3 x size x size."""
        card = self.card
        if not isinstance(picture, Image.Image):
            try:
                picture = decode(Entry(os.fspath(picture), "").read(), card.image_size, card.levels)
            except UnreadableError as error:
                raise InputError(f"{picture}: {error}.") from None
        pixels, _ = fitted(upright_rgb(picture, card.levels), View(card.image_size, card.fit, card.framing))
        return normalised(torch.from_numpy(np.array(pixels[None])), card.mean, card.std)[0]

    def predict(self, pictures: Picture | Iterable[Picture]) -> list[dict[str, Any]]:
        """`path`, `label` and `probability` for each image file, PIL image, or image below a folder."""
        given = [pictures] if isinstance(pictures, str | os.PathLike | Image.Image) else pictures
        waiting = (picture for item in given for picture in _expanded(item))
        device, predictions = next(self.parameters()).device, []
        while batch := list(itertools.islice(waiting, _BATCH)):
            with torch.no_grad():
                logits = self(torch.stack([self.preprocess(picture) for picture in batch]).to(device))
            rows, winners = logits.softmax(1).tolist(), logits.argmax(1).tolist()
            for picture, row, best in zip(batch, rows, winners, strict=True):
                path = None if isinstance(picture, Image.Image) else os.fspath(picture)
                predictions.append({"path": path, "label": self.classes[best], "probability": row[best]})
        return predictions


def _expanded(item: Picture) -> Iterable[Picture]:
    if isinstance(item, Image.Image) or not os.path.isdir(item):
        return [item]
    found = [path for path in walk(os.fspath(item)) if is_image_name(path)]
    if not found:
        raise InputError(f"{item}: this folder holds no images.")
    return found


def _build(card: ModelCard, weights: StateDict, given: dict[str, Any]) -> nn.Module:
    def factory(key: str, name: str) -> Callable[..., Any]:
        return import_factory(key, given.get(name) or given.get(key) or name, card.code_folder)

    config = TrialConfig(Config.from_flat(card.config, own=OPTIONAL_KEYS))
    with building.seeded(0), signal_handlers_kept():
        source = factory("model", card.model) if is_factory(card.model) else card.model
        network = building.build(
            source, config, len(card.classes), card.image_size, architecture=card.architecture
        )
        building.set_batch_norm_epsilon(network, card.epsilon)
        classifier = building.fit_classifier(network, card.classifier, len(card.classes))
        if classifier.bias is None and f"{card.classifier}.bias" in weights:  # from a head that was folded in
            classifier.bias = nn.Parameter(torch.zeros(len(card.classes)))
        if f"{card.classifier}.head.weight" in weights:
            classifier.stack(len(card.classes), identity=True, detached=False)
        if card.algorithms is not None:
            from thawtune.trainables.loop.extras import redo_surgery

            redo_surgery(network, factory("algorithms", card.algorithms), config)
    if missing := network.state_dict().keys() - weights.keys():
        raise InputError(f"model: {card.model} has changed since it was trained: it now has {min(missing)}.")
    network.load_state_dict({name: weights[name] for name in network.state_dict()})
    make_channels_last(network)
    return network
