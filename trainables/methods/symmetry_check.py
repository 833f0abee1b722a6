"""Measures whether a model that was trained without flips still knows images that are flipped or turned."""

from collections.abc import Callable

import numpy as np
import torch

from thawtune.spaces.backbone import Backbone, InputSpec
from thawtune.trainables.data.loaders.loader import Loader
from thawtune.trainables.messages.job import SYMMETRY_CHECK_IMAGES
from thawtune.trainables.methods.context import WorkerContext


def _turned(images: torch.Tensor) -> torch.Tensor:
    """Flip every other image vertically, and give the rest a quarter turn."""
    turned = images.flip(2)
    turned[1::2] = images[1::2].rot90(1, (2, 3))
    return turned


def symmetry_metrics(
    context: WorkerContext,
    backbone: Backbone,
    forward: Callable[[torch.Tensor], torch.Tensor],
    batch_size: int,
) -> dict[str, float]:
    """Return the fractions of validation images whose answer each change makes worse, and better."""
    feed = context.images("val", InputSpec(backbone, limit=SYMMETRY_CHECK_IMAGES))
    loader = Loader(feed.reader, feed, batch_size)

    def errors(images: torch.Tensor) -> np.ndarray:
        with torch.no_grad(), context.numerics.autocast():
            outputs = forward(images).float().cpu().numpy()
        labels = feed.reader.split.labels[loader.ids]
        return context.job.catalog.problem.score(loader.ids, labels, outputs).errors

    changes: dict[str, list[np.ndarray]] = {"mirror": [], "turn": []}
    for images, _ in loader:
        unchanged = errors(images)
        changes["mirror"].append(errors(images.flip(3)) - unchanged)
        changes["turn"].append(errors(_turned(images)) - unchanged)
    metrics = {}
    for name, parts in changes.items():
        metrics[f"{name}_lost"] = float((np.concatenate(parts) > 0).mean())
        metrics[f"{name}_won"] = float((np.concatenate(parts) < 0).mean())
    return metrics
