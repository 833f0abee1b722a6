"""The learner that solves for a classifier on a frozen model's features. It needs no Composer."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from thawtune.spaces.backbone import InputSpec
from thawtune.spaces.config import TrialConfig
from thawtune.spaces.plan import Plan, Stage
from thawtune.trainables.audit.quick_audit import SplitFeatures, quick_audit
from thawtune.trainables.data.loaders.loader import Loader
from thawtune.trainables.io.checkpoint_names import Part
from thawtune.trainables.io.state_dicts import StateDict, changed_tensors
from thawtune.trainables.learners.context import WorkerContext
from thawtune.trainables.learners.divergence import Diverged
from thawtune.trainables.learners.learner import EpochOutcome
from thawtune.trainables.learners.logistic_regression import LogisticRegression
from thawtune.trainables.learners.trial_inputs import TrialInputs
from thawtune.trainables.messages.job import FLIP_CHECK_IMAGES
from thawtune.trainables.models.builder import forward_of
from thawtune.trainables.models.latency import image_seconds
from thawtune.trainables.problems.class_scores import ClassScores
from thawtune.trainables.problems.multiclass import class_weights
from thawtune.trainables.problems.scores import join_scores

_BATCH = 32
Run = Callable[[torch.Tensor], Any]


def _out_of_fold_scores(solver: LogisticRegression, labels: torch.Tensor) -> ClassScores | None:
    parts = [
        ClassScores.of(rows.cpu().numpy(), labels[rows].cpu().numpy(), logits.cpu().numpy())
        for rows, logits in solver.out_of_fold()
    ]
    return join_scores(parts) if parts else None


class ProbeLearner:
    """Trains a linear probe in one epoch. Under DDP, each rank solves the whole problem."""

    reshaped = False

    def __init__(
        self,
        context: WorkerContext,
        plan: Plan,
        input_spec: InputSpec,
        microbatch: int | None,
        checks_flips: bool = False,
    ) -> None:
        config = TrialConfig.of(plan.config)
        self._context = context
        self._info = context.job.models[input_spec.backbone.sized_model]
        self._stage = plan.stages[0]
        self._input_spec = input_spec
        self._batch = min(_BATCH, microbatch or _BATCH)
        self._checks_flips = checks_flips
        self._audits = context.job.sweep.search.is_fit and not input_spec.with_val
        self._parts: dict[Part, Any] = {}
        self.network = context.new_network(self._info, config).eval().requires_grad_(False)
        self.inputs = TrialInputs(context, input_spec, config, self.network)
        self.inputs.microbatch = microbatch
        self.keys_read = config.keys_read
        self.epochs_done = 0

    @property
    def _classifier(self) -> Any:
        return self.network.get_submodule(self._info.layers.classifier)

    def _source(self, split: str, stage: Stage | None) -> tuple[Loader, Run]:
        loader = self.inputs.loader(split, self._batch, shared=False)
        shortcut = stage and self.inputs.serve(loader, split, stage)
        return loader, shortcut.run if shortcut else forward_of(self.network)

    def _logits(self, loader: Loader, run: Run) -> Iterator[tuple[torch.Tensor, torch.Tensor]]:
        for inputs, labels in loader:
            with torch.no_grad(), self._context.numerics.autocast():
                logits = run(inputs)
            yield logits.float(), labels

    def _scores(self, loader: Loader, run: Run) -> ClassScores:
        batches = self._logits(loader, run)
        return join_scores([ClassScores.of(loader.ids, y.cpu().numpy(), x.cpu().numpy()) for x, y in batches])

    def _features_and_scores(self, split: str) -> tuple[SplitFeatures, ClassScores]:
        """Return the classifier's input for each image, and the scores of its output."""
        classifier = self._classifier
        loader, run = self._source(split, self._stage)
        inputs = []
        parts = []
        with classifier.register_forward_hook(lambda module, given, output: inputs.append(given[0].clone())):
            for logits, labels in self._logits(loader, run):
                parts.append(ClassScores.of(loader.ids, labels.cpu().numpy(), logits.cpu().numpy()))
        ids = np.concatenate([part.ids for part in parts])
        features = torch.cat(inputs).float().reshape(len(ids), -1, classifier.in_features).mean(1)
        return SplitFeatures(loader.reader, ids, features.cpu().numpy()), join_scores(parts)

    def run_epoch(self, microbatch: int | None) -> EpochOutcome:
        train, _ = self._features_and_scores("train")
        train_loss = self._fit_classifier(train)
        self.epochs_done = 1

        # The model is timed separately, because the features may have come from the cache.
        info = self._info
        numerics = self._context.numerics
        seconds = image_seconds(self.network, sum(info.multiply_adds), info.image_size, numerics, self._batch)

        val, scores = self._features_and_scores("val")
        metrics = {f"val_{name}": value for name, value in scores.metrics().items()}
        if not math.isfinite(metrics["val_loss"]):
            raise Diverged(f"the validation loss became {metrics['val_loss']}")
        findings = quick_audit([train, val]) if self._audits else None
        if self._checks_flips:
            metrics |= self._flip_metrics()
        return EpochOutcome(scores, metrics, train_loss, 1 / seconds, findings)

    def _fit_classifier(self, train: SplitFeatures) -> float:
        """Solve for the classifier, put it into the network, and return the training loss."""
        assert self._stage.training is not None
        classifier = self._classifier
        device = self._context.numerics.device
        split = train.reader.split
        features = torch.from_numpy(train.features).to(device)
        labels = torch.from_numpy(split.labels[train.ids]).to(device)
        counts = np.bincount(split.labels[train.ids], minlength=classifier.out_features)
        weights = class_weights(self._stage.training.class_weights, counts, device)
        if weights is None:
            weights = features.new_ones(len(counts))
        groups = [split.entry(sample).group for sample in train.ids]
        solver = LogisticRegression(features, labels, weights, groups, has_bias=classifier.bias is not None)
        weight, bias, loss = solver.solve()
        self._set_classifier(weight, bias)

        initial = self._context.initial_weights(self._info)
        self._parts = {"weights": changed_tensors(self.network.state_dict(), initial)}
        if self._input_spec.with_val:  # a refit has no other scores to be calibrated on
            out_of_fold = _out_of_fold_scores(solver, labels)
            if out_of_fold is not None:
                self._parts["folds"] = out_of_fold
        return loss

    def _set_classifier(self, weight: torch.Tensor, bias: torch.Tensor) -> None:
        # Some models average several classifiers. The others become zero, and this one makes up for them.
        twins = self._info.layers.twins
        for name in twins:
            for parameter in self.network.get_submodule(name).parameters():
                parameter.zero_()
        self._classifier.weight.copy_(weight * (1 + len(twins)))
        if self._classifier.bias is not None:
            self._classifier.bias.copy_(bias * (1 + len(twins)))

    def _flip_metrics(self) -> dict[str, float]:
        """Return the fractions of validation images that a flip turns from right to wrong, and back."""
        feed = self._context.images("val", self._input_spec._replace(limit=FLIP_CHECK_IMAGES))
        loader = Loader(feed.reader, feed, self._batch)
        forward = forward_of(self.network)
        plain = self._scores(loader, forward)
        flipped = self._scores(loader, lambda images: forward(images.flip(3)))
        plain_right = plain.predicted == plain.labels
        flipped_right = flipped.predicted == flipped.labels
        return {
            "mirror_lost": float((plain_right & ~flipped_right).mean()),
            "mirror_won": float((flipped_right & ~plain_right).mean()),
        }

    def checkpoint_parts(self) -> dict[Part, Any]:
        return dict(self._parts)

    def score_test(self) -> tuple[ClassScores, dict[str, float]]:
        scores = self._scores(*self._source("test", None))
        return scores, {f"test_{name}": value for name, value in scores.metrics().items()}

    def restore(self, epochs: int, weights: StateDict, saved: dict[str, Any] | None) -> None:
        self.network.load_state_dict(self._context.initial_weights(self._info) | weights)
        self.epochs_done = 1

    def notes(self) -> set[str]:
        return set(self.inputs.notes)

    def close(self) -> None:
        """Do nothing: a probe holds nothing that has to be released."""
