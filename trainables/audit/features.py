"""What a pretrained backbone makes of each image."""

from typing import NamedTuple

import numpy as np
import torch

from thawtune.spaces.reading import Decoding
from thawtune.spaces.sweep import Sweep
from thawtune.trainables.audit.duplicates import outlines
from thawtune.trainables.backend.hardware import Allocation
from thawtune.trainables.backend.numerics import Numerics, make_channels_last
from thawtune.trainables.data.augmentation import normalised
from thawtune.trainables.data.listing import Listing
from thawtune.trainables.data.loader import to_device
from thawtune.trainables.data.shapes import suited_fit
from thawtune.trainables.data.streaming import read_once
from thawtune.trainables.models.building import forward_of
from thawtune.trainables.models.starting import examine
from thawtune.trainables.user_code import import_factories


class Described(NamedTuple):
    """A row for each image that could be read."""

    places: np.ndarray  # among the listing's entries
    features: np.ndarray
    outlines: np.ndarray


def describe(sweep: Sweep, code_folder: str, listing: Listing, decoding: Decoding) -> Described:
    """With the sweep's first model. Unreadable images enter the listing's `skipped`."""
    config = sweep.full_space.typical(sweep.epochs)
    info, network = examine(sweep, config, import_factories(sweep, code_folder).get(config.model), 2)
    numerics = Numerics.choose("auto", Allocation(1, 1, None, 1))
    inputs = list[torch.Tensor]()
    make_channels_last(network.to(numerics.device).eval())
    classifier = network.get_submodule(info.layers.classifier)
    classifier.register_forward_pre_hook(lambda module, given: inputs.append(given[0]))
    fit = suited_fit(listing.entries, listing.reader) if sweep.data.fit == "auto" else sweep.data.fit
    view = info.view(sweep.data.image_size, fit, decoding)
    parts = []
    for places, pixels in read_once(
        listing.reader, listing.entries, view, listing.skipped, "Looking at images"
    ):
        with torch.no_grad(), numerics.autocast():
            images = to_device(torch.from_numpy(pixels), numerics.device)
            forward_of(network)(normalised(images, info.mean, info.std, info.bgr))
        rows = inputs.pop().float()
        rows = rows.reshape(len(places), -1, rows.shape[-1]).mean(1)
        parts.append((places, rows.cpu().numpy().copy(), outlines(pixels)))
    return Described(
        *(np.concatenate([part[column] for part in parts] or [np.empty(0, int)]) for column in range(3))
    )
