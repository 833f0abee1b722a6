"""The forward pass that reads a frozen network's taps. It can be sent to another worker."""

import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from thawtune.spaces.augmentation import Augment, Augmentation
from thawtune.spaces.backbone import InputSpec
from thawtune.spaces.config import Config, TrialConfig
from thawtune.trainables.data.loaders import augmentation
from thawtune.trainables.data.loaders.loader import ImageFeed, Inputs
from thawtune.trainables.inner_layers.taps import Tap, tap_features
from thawtune.trainables.messages.job import Job
from thawtune.trainables.methods.context import WorkerContext
from thawtune.trainables.methods.probe.int8_taps import Int8Taps
from thawtune.trainables.methods.probe.solver.limits import MAX_LANDMARKS


class PassSpec(NamedTuple):
    """The images of a pass, and the trial whose network reads them."""

    config: Config
    input_spec: InputSpec
    split: str
    batch_size: int
    crop: int | None = None  # the number of a random crop of each image. It is the same for every model.


class FrozenNetwork:
    """A network with its initial weights, and the images that it reads."""

    def __init__(self, context: WorkerContext, spec: PassSpec, network: nn.Module | None) -> None:
        self.context = context
        self.spec = spec
        self.info = context.job.info(spec.input_spec.backbone.sized_model)
        self._is_helper = network is None
        if network is None:
            network = context.new_network(self.info, TrialConfig.of(spec.config)).eval()
        self.network = network

    def __reduce__(self) -> tuple[Any, ...]:
        return _on_helper, (self.context.job, self.spec)

    @functools.cached_property
    def feed(self) -> ImageFeed:
        spec = self.spec
        limit = None if spec.split == "val" else spec.input_spec.limit
        augment: Augment = "none" if spec.crop is None else "standard"
        input_spec = InputSpec(spec.input_spec.backbone, Augmentation.named(augment), limit)
        # Many images are each read once, and a helper reads only some, so decoding them first gains nothing.
        is_large = spec.split == "train" and self.context.job.catalog.training_count(limit) > MAX_LANDMARKS
        return self.context.images(spec.split, input_spec, streams=self._is_helper or is_large)

    @functools.cached_property
    def draws(self) -> np.ndarray | None:
        if self.spec.crop is None:
            return None
        return augmentation.draws(self.context.job.sweep.seed, self.spec.crop, len(self.feed.reader.split))

    def batches(self, ids: np.ndarray) -> Iterator[Inputs]:
        """Yield the readable ones among these images."""
        size = self.spec.batch_size
        for readable, images in self.feed(np.split(ids, range(size, len(ids), size)), self.draws):
            if len(readable):
                yield readable, images


def _on_helper(job: Job, spec: PassSpec) -> FrozenNetwork:
    context = WorkerContext(job)
    context.numerics.tune_process()
    return FrozenNetwork(context, spec, None)


@dataclass(frozen=True)
class TapPass:
    """Takes ids to the readable ones among them, and to each tap's features of those."""

    frozen: FrozenNetwork
    taps: Sequence[Tap]
    int8: Int8Taps | None = None

    def _features(self, images: torch.Tensor) -> list[torch.Tensor]:
        if self.int8 is not None:
            return self.int8(images)
        with torch.no_grad(), self.frozen.context.numerics.autocast():
            return tap_features(self.frozen.network, images, self.taps)

    def __call__(self, ids: np.ndarray) -> tuple[np.ndarray, list[np.ndarray]]:
        found = [ids[:0]]
        device = self.frozen.context.numerics.device
        columns = [[torch.empty(0, tap.size, device=device)] for tap in self.taps]
        for readable, images in self.frozen.batches(ids):
            found.append(readable)
            for column, values in zip(columns, self._features(images), strict=True):
                column.append(values)
        return np.concatenate(found), [torch.cat(column).cpu().numpy() for column in columns]
