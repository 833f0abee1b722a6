"""What a pretrained backbone makes of each image."""

from typing import NamedTuple

import numpy as np
import torch

from thawtune.spaces.data_version import DecodeSpec
from thawtune.spaces.sweep import Sweep
from thawtune.trainables.audit.duplicates import outlines
from thawtune.trainables.backend.hardware import Allocation
from thawtune.trainables.backend.numerics import Numerics, make_channels_last
from thawtune.trainables.backend.transfers import to_device
from thawtune.trainables.data.loaders.aspect_ratio import suited_fit
from thawtune.trainables.data.loaders.augmentation import normalise
from thawtune.trainables.data.loaders.single_pass import read_once
from thawtune.trainables.data.sources.listing import Listing
from thawtune.trainables.models.builder import forward_of
from thawtune.trainables.models.initial_weights import inspect_model
from thawtune.trainables.problems.registry import PROBLEMS
from thawtune.trainables.user_code import import_factories


class ImageFeatures(NamedTuple):
    """A row for each image that could be read."""

    places: np.ndarray  # among the listing's entries
    features: np.ndarray
    outlines: np.ndarray


def describe(sweep: Sweep, code_folder: str, listing: Listing, decoding: DecodeSpec) -> ImageFeatures:
    """Compute features with the sweep's first model.

    Unreadable images are added to the listing's `skipped`.
    """
    config = sweep.full_space.typical(sweep.epochs)
    info, network = inspect_model(sweep, config, import_factories(sweep, code_folder).get(config.model), 2)
    numerics = Numerics.choose("auto", Allocation(1, 1, None, 1))
    inputs = list[torch.Tensor]()
    make_channels_last(network.to(numerics.device).eval())
    classifier = network.get_submodule(info.layers.classifier)
    classifier.register_forward_pre_hook(lambda module, given: inputs.append(given[0]))
    fit = sweep.data.fit
    if fit == "auto":
        fit = suited_fit(listing.entries, listing.reader, PROBLEMS[listing.task].needs_whole_image)
    view = info.view(fit, decoding)
    parts = []
    for places, pixels in read_once(
        listing.reader, listing.entries, view, listing.skipped, "Looking at images"
    ):
        with torch.no_grad(), numerics.autocast():
            images = to_device(torch.from_numpy(pixels), numerics.device)
            forward_of(network)(normalise(images, info.mean, info.std, info.bgr))
        rows = inputs.pop().float()
        rows = rows.reshape(len(places), -1, rows.shape[-1]).mean(1)
        parts.append((places, rows.cpu().numpy().copy(), outlines(pixels)))
    return ImageFeatures(
        *(np.concatenate([part[column] for part in parts] or [np.empty(0, int)]) for column in range(3))
    )
