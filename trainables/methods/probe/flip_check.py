"""Measures whether a model still knows images that are flipped horizontally."""

from collections.abc import Callable

import numpy as np
import torch

from thawtune.spaces.backbone import InputSpec
from thawtune.trainables.data.loaders.loader import Loader
from thawtune.trainables.messages.job import FLIP_CHECK_IMAGES
from thawtune.trainables.methods.context import WorkerContext


def flip_metrics(
    context: WorkerContext,
    input_spec: InputSpec,
    forward: Callable[[torch.Tensor], torch.Tensor],
    batch_size: int,
) -> dict[str, float]:
    """Return the fractions of validation images whose answer a flip makes worse, and better."""
    feed = context.images("val", input_spec._replace(limit=FLIP_CHECK_IMAGES))
    loader = Loader(feed.reader, feed, batch_size)

    def errors(images: torch.Tensor) -> np.ndarray:
        with torch.no_grad(), context.numerics.autocast():
            outputs = forward(images).float().cpu().numpy()
        labels = feed.reader.split.labels[loader.ids]
        return context.job.catalog.problem.score(loader.ids, labels, outputs).errors

    changes = np.concatenate([errors(images.flip(3)) - errors(images) for images, _ in loader])
    return {"mirror_lost": float((changes > 0).mean()), "mirror_won": float((changes < 0).mean())}
