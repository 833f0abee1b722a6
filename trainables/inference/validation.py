"""Scores weights that no trial has scored, such as an average, without Ray or Composer."""

from collections.abc import Container
from typing import Any

import torch

from thawtune.spaces.backbone import InputSpec
from thawtune.spaces.sweep import Sweep
from thawtune.trainables.backend.cuda_build import best_device
from thawtune.trainables.data.catalog import Catalog
from thawtune.trainables.data.loaders.loader import ImageFeed, Loader
from thawtune.trainables.inference.image_model import ImageModel
from thawtune.trainables.internals.torch_internals import BatchNorm
from thawtune.trainables.models.builder import is_composer_model, seeded
from thawtune.trainables.models.info import ModelInfo
from thawtune.trainables.problems.scores import Scores, join_scores

_BATCH = 64
_MAX_BATCHES = 200  # for BatchNorm statistics, which have long settled by then


class Validator:
    def __init__(
        self, sweep: Sweep, catalog: Catalog, metric: str, input_spec: InputSpec, info: ModelInfo
    ) -> None:
        self._input_spec = input_spec
        self._sweep = sweep
        self._problem = catalog.problem
        self._metric = metric.removeprefix("val_")
        self._device = best_device()
        view = info.view(input_spec.backbone.resize_mode)
        threads = torch.get_num_threads()
        self._readers = {
            "train": catalog.open(
                "train", threads, view.for_training(input_spec.augmentation), input_spec.limit
            ),
            "val": catalog.open("val", threads, view),
        }

    def _loader(self, split: str, model: ImageModel) -> Loader:
        reader = self._readers[split]
        card = model.card
        augmentation = self._input_spec.augmentation
        feed = ImageFeed(
            reader, card.image_size, augmentation, card.mean, card.std, self._device, bgr=card.bgr
        )
        return Loader(reader, feed, _BATCH)

    @torch.no_grad()
    def refresh_batch_norm(self, model: ImageModel, trained: Container[str], sampling: str) -> None:
        """Measure the named BatchNorm layers' statistics anew, leaving the model unfit to train."""
        modules = model.to(self._device).network.named_modules()
        norms = [m for name, m in modules if isinstance(m, BatchNorm) and name in trained]
        if not norms:
            return
        for norm in norms:
            norm.reset_running_stats()
            norm.momentum = None  # a plain mean over the batches
            norm.train()
        loader = self._loader("train", model)
        loader.shuffle(self._sweep.seed, self._sweep.epochs, sampling)
        with seeded(self._sweep.seed):  # for the strong augmentation
            for _, (images, _) in zip(range(_MAX_BATCHES), loader, strict=False):
                if len(images) > 1:
                    model(images)
        model.eval()

    @torch.no_grad()
    def scores(self, model: ImageModel, own: Any = None) -> Scores:
        """Score the validation images, and update a ComposerModel's `own` metric with them."""
        loader = self._loader("val", model.to(self._device))
        parts = []
        for images, labels in loader:
            logits = model.trained_outputs(images)
            outputs = logits.float().cpu().numpy()
            parts.append(loader.reader.split.score(self._problem, loader.ids, outputs))
            if own is not None:
                model.network.update_metric((images, labels), logits, own)  # type: ignore[operator]
        return join_scores(parts)

    def value(self, model: ImageModel) -> float:
        """Return the sweep's metric on the validation images."""
        is_built_in = self._metric in self._problem.scores_type.higher_is_better
        if is_built_in or not is_composer_model(model.network):
            return self.scores(model).metric(self._metric)
        own = model.to(self._device).network.get_metrics(False)[self._metric]  # type: ignore[operator]
        own.reset()
        self.scores(model, own)
        return float(own.compute())
