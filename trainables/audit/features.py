"""What a pretrained backbone makes of each image."""

import copy
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn

from thawtune.spaces.data_version import DecodeSpec
from thawtune.spaces.sweep import Sweep
from thawtune.trainables.audit.duplicates import outlines
from thawtune.trainables.backend.hardware import Allocation
from thawtune.trainables.backend.numerics import Numerics, make_channels_last
from thawtune.trainables.backend.transfers import to_device
from thawtune.trainables.cluster.spreading import Helpers
from thawtune.trainables.data.loaders.augmentation import normalise
from thawtune.trainables.data.loaders.image_shapes import suited_fit
from thawtune.trainables.data.loaders.single_pass import map_images
from thawtune.trainables.data.sources.listing import Listing
from thawtune.trainables.inner_layers.layer_reader import read_layers
from thawtune.trainables.models.builder import forward_of
from thawtune.trainables.models.info import ModelInfo
from thawtune.trainables.models.initial_weights import inspect_model
from thawtune.trainables.problems.registry import PROBLEMS
from thawtune.trainables.user_code import import_factories


class ImageFeatures(NamedTuple):
    """A row for each image that could be read."""

    places: np.ndarray  # among the listing's entries
    features: np.ndarray
    outlines: np.ndarray


class _Describer:
    """Takes a batch of pixels to their features and outlines, on its process's best device."""

    def __init__(self, info: ModelInfo, network: nn.Module) -> None:
        self._info = info
        self._numerics = Numerics.choose("auto", Allocation(1, 1, None, 1))
        self._network = network.to(self._numerics.device).eval()
        make_channels_last(self._network)

    def __reduce__(self) -> tuple[Any, ...]:
        return _Describer, (self._info, copy.deepcopy(self._network).cpu())

    def __call__(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        info = self._info
        on_device = to_device(torch.from_numpy(pixels), self._numerics.device)
        images = normalise(on_device, info.mean, info.std, info.bgr)
        tap = {"module": info.layers.classifier, "reads": "input", "channels_first": False}
        with torch.no_grad(), self._numerics.autocast():
            (rows,) = read_layers(self._network, lambda: forward_of(self._network)(images), [tap])
        return rows.mean(1).cpu().numpy().copy(), outlines(pixels)


def describe(
    sweep: Sweep, code_folder: str, listing: Listing, decoding: DecodeSpec, helpers: Helpers | None = None
) -> ImageFeatures:
    """Compute features with the sweep's first model.

    Unreadable images are added to the listing's `skipped`.
    """
    config = sweep.full_space.typical(sweep.epochs)
    info, network = inspect_model(sweep, config, import_factories(sweep, code_folder).get(config.model), 2)
    fit = sweep.data.fit
    if fit == "auto":
        fit = suited_fit(listing.entries, listing.reader, PROBLEMS[listing.task].needs_whole_image)
    images = (listing.reader, listing.entries, info.view(fit, decoding))
    batches = map_images(*images, _Describer(info, network), listing.skipped, "Looking at images", helpers)
    parts = [(places, *described) for places, described in batches]
    return ImageFeatures(
        *(np.concatenate([part[column] for part in parts] or [np.empty(0, int)]) for column in range(3))
    )
