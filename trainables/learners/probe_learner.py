"""A trial of one epoch that solves for the classifier on a frozen model's features. Needs no Composer."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from thawtune.spaces.config import TrialConfig
from thawtune.spaces.plan import InputSpec, Stage
from thawtune.trainables.audit.quick_audit import SplitFeatures, quick_audit
from thawtune.trainables.data.loaders.loader import Loader
from thawtune.trainables.io.state_dicts import StateDict, changed_tensors
from thawtune.trainables.learners.context import WorkerContext
from thawtune.trainables.learners.logistic_regression import LogisticRegression
from thawtune.trainables.learners.loss import Diverged, class_weights
from thawtune.trainables.learners.trial_inputs import TrialInputs
from thawtune.trainables.messages.epoch_result import Findings
from thawtune.trainables.messages.job import FLIP_CHECK_IMAGES
from thawtune.trainables.models.builder import forward_of
from thawtune.trainables.models.latency import image_seconds
from thawtune.trainables.problems.class_scores import Scores

_BATCH = 32
Run = Callable[[torch.Tensor], Any]


def _out_of_fold_scores(solver: LogisticRegression, labels: torch.Tensor) -> Scores | None:
    parts = [
        Scores.of(rows.cpu().numpy(), labels[rows].cpu().numpy(), logits.cpu().numpy())
        for rows, logits in solver.out_of_fold()
    ]
    return Scores.joined(parts) if parts else None


class ProbeLearner:
    """It stands in for a TrialTrainer. Under DDP each rank solves the whole problem."""

    reshaped = False

    def __init__(
        self,
        context: WorkerContext,
        backbone: str,
        input_spec: InputSpec,
        config: TrialConfig,
        mirrors: bool,
        microbatch: int | None,
    ) -> None:
        """`microbatch` is the limit after running out of memory."""
        self._context = context
        self._info = context.job.models[backbone]
        self._input_spec = input_spec
        self._batch = min(_BATCH, microbatch or _BATCH)
        self.network = (
            context.new_network(self._info, config, input_spec.image_size).eval().requires_grad_(False)
        )
        self.inputs = TrialInputs(context, backbone, input_spec, config, self.network)
        self.inputs.microbatch = microbatch
        self._mirrors = mirrors
        self.keys_read = config.keys_read
        self.epochs_done = 0
        self.pace = (0.0, 0.0)  # the training loss, and the images a second of a forward pass
        self.scored_weights: StateDict = {}
        self._audits = context.job.sweep.search.is_fit and not input_spec.with_val
        self.findings: Findings | None = None
        self.out_of_fold: Scores | None = None  # of a refit, which has no other scores to be calibrated on

    def _source(self, split: str, stage: Stage | None) -> tuple[Loader, Run]:
        loader = self.inputs.loader(split, self._batch, shared=False)
        shortcut = stage and self.inputs.serve(loader, split, stage)
        return loader, shortcut.run if shortcut else forward_of(self.network)

    def _logits(self, loader: Loader, run: Run) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        for inputs, labels in loader:
            with torch.no_grad(), self._context.numerics.autocast():
                logits = run(inputs)
            yield logits.float(), labels

    def _scores(self, loader: Loader, run: Run) -> Scores:
        batches = self._logits(loader, run)
        return Scores.joined([Scores.of(loader.ids, y.cpu().numpy(), x.cpu().numpy()) for x, y in batches])

    def _probed(self, split: str, stage: Stage) -> tuple[SplitFeatures, Scores]:
        """The classifier's input for each image, and the scores of its output."""
        classifier: Any = self.network.get_submodule(self._info.layers.classifier)
        (loader, run) = self._source(split, stage)
        inputs = []
        parts = []
        with classifier.register_forward_hook(lambda module, given, output: inputs.append(given[0].clone())):
            for logits, labels in self._logits(loader, run):
                parts.append(Scores.of(loader.ids, labels.cpu().numpy(), logits.cpu().numpy()))
        ids = np.concatenate([part.ids for part in parts])
        features = torch.cat(inputs).float().reshape(len(ids), -1, classifier.in_features).mean(1)
        return SplitFeatures(loader.reader, ids, features.cpu().numpy()), Scores.joined(parts)

    def run_epoch(self, stage: Stage) -> tuple[Scores, dict[str, float]]:
        assert stage.training is not None
        classifier: Any = self.network.get_submodule(self._info.layers.classifier)
        numerics = self._context.numerics
        trained_on, _ = self._probed("train", stage)
        features = torch.from_numpy(trained_on.features).to(numerics.device)
        labels = torch.from_numpy(trained_on.reader.split.labels[trained_on.ids]).to(numerics.device)
        counts = np.bincount(labels.cpu().numpy(), minlength=classifier.out_features)
        weights = class_weights(stage.training.class_weights, counts, numerics.device)
        weights = features.new_ones(len(counts)) if weights is None else weights
        groups = [trained_on.reader.split.entry(sample).group for sample in trained_on.ids]
        solver = LogisticRegression(features, labels, weights, groups, has_bias=classifier.bias is not None)
        weight, bias, loss = solver.solve()
        if self._input_spec.with_val:
            self.out_of_fold = _out_of_fold_scores(solver, labels)
        twins = self._info.layers.twins
        for parameter in (p for name in twins for p in self.network.get_submodule(name).parameters()):
            parameter.zero_()
        classifier.weight.copy_(weight * (1 + len(twins)))
        if classifier.bias is not None:
            classifier.bias.copy_(bias * (1 + len(twins)))
        self.scored_weights = changed_tensors(self.network.state_dict(), self._context.start(self._info))
        # Timed apart, since the features may have come from the cache.
        seconds = image_seconds(
            self.network, sum(self._info.multiply_adds), self._input_spec.image_size, numerics, self._batch
        )
        self.pace = (loss, 1 / seconds)
        self.epochs_done = 1
        validated, scores = self._probed("val", stage)
        metrics = {f"val_{name}": value for name, value in scores.metrics().items()}
        if not math.isfinite(metrics["val_loss"]):
            raise Diverged(f"the validation loss became {metrics['val_loss']}")
        self.findings = quick_audit([trained_on, validated]) if self._audits else None
        return scores, metrics | (self._in_the_mirror() if self._mirrors else {})

    def _in_the_mirror(self) -> dict[str, float]:
        """The shares of the validation images that mirroring turns from right to wrong, and the other way."""
        feed = self._context.images("val", self._info, self._input_spec._replace(limit=FLIP_CHECK_IMAGES))
        loader = Loader(feed.reader, feed, self._batch)
        forward = forward_of(self.network)
        both = self._scores(loader, forward), self._scores(loader, lambda images: forward(images.flip(3)))
        plain, mirrored = (scores.predicted == scores.labels for scores in both)
        return {
            "mirror_lost": float((plain & ~mirrored).mean()),
            "mirror_won": float((mirrored & ~plain).mean()),
        }

    def score_test(self) -> tuple[Scores, dict[str, float]]:
        scores = self._scores(*self._source("test", None))
        return scores, {f"test_{name}": value for name, value in scores.metrics().items()}

    def restore(self, stage: Stage, weights: StateDict, rest: dict[str, Any] | None) -> None:
        self.network.load_state_dict(self._context.start(self._info) | weights)
        self.epochs_done = 1
