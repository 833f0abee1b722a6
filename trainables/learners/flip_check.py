"""Measures whether a model still knows images that are flipped horizontally."""

from collections.abc import Callable

import torch

from thawtune.spaces.backbone import InputSpec
from thawtune.trainables.data.loaders.loader import Loader
from thawtune.trainables.learners.context import WorkerContext
from thawtune.trainables.messages.job import FLIP_CHECK_IMAGES


def flip_metrics(
    context: WorkerContext,
    input_spec: InputSpec,
    forward: Callable[[torch.Tensor], torch.Tensor],
    batch_size: int,
) -> dict[str, float]:
    """Return the fractions of validation images that a flip turns from right to wrong, and back."""
    feed = context.images("val", input_spec._replace(limit=FLIP_CHECK_IMAGES))
    plain = []
    flipped = []
    for images, labels in Loader(feed.reader, feed, batch_size):
        with torch.no_grad(), context.numerics.autocast():
            plain.append(forward(images).argmax(1) == labels)
            flipped.append(forward(images.flip(3)).argmax(1) == labels)
    plain_right = torch.cat(plain).cpu().numpy()
    flipped_right = torch.cat(flipped).cpu().numpy()
    return {
        "mirror_lost": float((plain_right & ~flipped_right).mean()),
        "mirror_won": float((flipped_right & ~plain_right).mean()),
    }
