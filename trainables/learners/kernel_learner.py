"""The learner that solves for a kernel head on a frozen model's inner layers. It needs no Composer."""

import dataclasses
import math
from typing import Any

import numpy as np
import torch

from thawtune.spaces.backbone import InputSpec
from thawtune.spaces.config import TrialConfig
from thawtune.spaces.plan import Plan
from thawtune.trainables.audit.quick_audit import SplitFeatures, quick_audit
from thawtune.trainables.data.loaders.loader import Loader
from thawtune.trainables.heads.examples import ClassExamples
from thawtune.trainables.heads.kernel_head import KernelHead
from thawtune.trainables.heads.solver import SolvedHead, solve_head
from thawtune.trainables.heads.stored_head import Kernel, StoredHead, split_off_head
from thawtune.trainables.heads.unread_layers import unread_layers
from thawtune.trainables.io.checkpoint_names import Part
from thawtune.trainables.io.state_dicts import StateDict, changed_tensors
from thawtune.trainables.learners.context import WorkerContext
from thawtune.trainables.learners.divergence import Diverged
from thawtune.trainables.learners.feature_reader import BATCH, FeatureReader, SplitReader, split_reader
from thawtune.trainables.learners.flip_check import flip_metrics
from thawtune.trainables.learners.learner import EpochOutcome
from thawtune.trainables.learners.solved_classifier import SolvedClassifier, weights_of_classes
from thawtune.trainables.models.builder import forward_of
from thawtune.trainables.models.forward_trace import example_images
from thawtune.trainables.models.latency import image_seconds
from thawtune.trainables.patches import patched
from thawtune.trainables.problems.class_scores import ClassScores
from thawtune.trainables.problems.scores import Scores, join_scores

_SCORED_AT_ONCE = 1024


def _named(prefix: str, scores: Scores) -> dict[str, float]:
    return {f"{prefix}_{name}": value for name, value in scores.metrics().items()}


class KernelLearner:
    """Solves a kernel head in one epoch. Under DDP, each rank solves the whole problem.

    It also solves the network's own classifier, from the same forward pass, for `export --plain`.
    """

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
        training = plan.stages[0].training
        assert training is not None
        self._context = context
        self._info = context.job.models[input_spec.backbone.sized_model]
        self._input_spec = input_spec
        self._weighting = training.class_weights
        self._kernels: list[Kernel] = ["linear", "rbf"] if plan.config.probe == "kernel" else ["linear"]
        self._batch = min(BATCH, microbatch or BATCH)
        self._checks_flips = checks_flips
        self._parts: dict[Part, Any] = {}
        self._head: KernelHead | None = None
        self._example = example_images(1, self._info.image_size).to(context.numerics.device)
        self.network = context.new_network(self._info, config).eval().requires_grad_(False)
        self.keys_read = config.keys_read
        self.epochs_done = 0

    def run_epoch(self, microbatch: int | None) -> EpochOutcome:
        train = split_reader(self._context, self._input_spec, "train", self.network, self._batch)
        val = split_reader(self._context, self._input_spec, "val", self.network, self._batch)
        is_refit = self._input_spec.with_val
        features = FeatureReader(train, val if is_refit else None)
        split = features.split
        solved = self._solve(features)
        layers = self._info.layers
        plain = SolvedClassifier(self.network, layers, split, *features.classifier_inputs(), self._weighting)
        self.epochs_done = 1

        initial = self._context.initial_weights(self._info)
        weights = changed_tensors(self.network.state_dict(), initial) | solved.head.as_weights()
        ids = solved.held_out_ids
        held_out = ClassScores.of(ids, split.labels[ids], solved.held_out_logits.numpy())
        scores = self._val_scores(val, solved.head)
        metrics = _named("val", scores)
        if not math.isfinite(metrics["val_loss"]):
            raise Diverged(f"the validation loss became {metrics['val_loss']}")
        outcome = EpochOutcome(scores, metrics, solved.loss, kernel_head=str(solved.head.spec))
        if is_refit:
            parts: dict[Part, Any] = {"weights": weights, "plain": plain.out_of_fold_scores()}
            parts["folds"] = join_scores([held_out]) if len(ids) else None
            self._parts = {part: content for part, content in parts.items() if content is not None}
            return outcome

        val_ids, val_inputs = val.classifier_inputs()
        plain_scores = ClassScores.of(val_ids, val.reader.split.labels[val_ids], plain.logits(val_inputs))
        folds = join_scores([held_out, dataclasses.replace(scores, ids=scores.ids + len(split))])
        self._parts = {"weights": weights, "folds": folds, "plain": plain_scores}
        metrics = metrics | _named("held_out", folds) | _named("plain", plain_scores)
        if self._checks_flips:
            metrics |= flip_metrics(self._context, self._input_spec, self._logits, self._batch)
        findings = None
        if self._context.job.sweep.search.is_fit:
            findings = quick_audit([SplitFeatures(r.reader, *r.classifier_inputs()) for r in (train, val)])
        return outcome._replace(metrics=metrics, images_per_second=self._speed(), findings=findings)

    def _solve(self, features: FeatureReader) -> SolvedHead:
        split = features.split
        device = self._context.numerics.device
        classes = len(self._context.job.catalog.classes)
        weights = weights_of_classes(self._weighting, split.labels, classes, device)
        groups = [split.entry(sample).group for sample in range(len(split))]
        examples = ClassExamples(split.labels, groups, weights)
        try:
            with patched(torch.backends.cuda.matmul, allow_tf32=False):  # too coarse to invert a kernel
                solved = solve_head(features.read, features.candidates, examples, self._kernels)
        except FloatingPointError as error:
            raise Diverged(str(error)) from None
        spec = solved.head.spec
        spec = spec.model_copy(update={"unread": unread_layers(self.network, spec.taps, self._example)})
        head = StoredHead(spec, solved.head.tensors)
        self._head = head.module().to(device)
        return solved._replace(head=head)

    def _val_scores(self, val: SplitReader, head: StoredHead) -> ClassScores:
        assert self._head is not None
        labels = val.reader.split.labels
        parts = []
        for start in range(0, len(labels), _SCORED_AT_ONCE):
            ids, features = val.read(np.arange(len(labels))[start : start + _SCORED_AT_ONCE], head.spec.taps)
            parts.append(ClassScores.of(ids, labels[ids], self._head.logits(features).cpu().numpy()))
        return join_scores(parts)

    def _speed(self) -> float:
        """Return the whole network's images a second. The features may have come from the cache."""
        info = self._info
        work = sum(info.multiply_adds)
        return 1 / image_seconds(self.network, work, info.image_size, self._context.numerics, self._batch)

    def _logits(self, images: torch.Tensor) -> torch.Tensor:
        assert self._head is not None
        logits: torch.Tensor = self._head(self.network, lambda: forward_of(self.network)(images))
        return logits

    def checkpoint_parts(self) -> dict[Part, Any]:
        return dict(self._parts)

    def score_test(self) -> tuple[ClassScores, dict[str, float]]:
        feed = self._context.images("test", InputSpec(self._input_spec.backbone, "none"))
        loader = Loader(feed.reader, feed, self._batch)
        parts = []
        for images, labels in loader:
            with torch.no_grad(), self._context.numerics.autocast():
                logits = self._logits(images)
            parts.append(ClassScores.of(loader.ids, labels.cpu().numpy(), logits.cpu().numpy()))
        scores = join_scores(parts)
        return scores, _named("test", scores)

    def restore(self, epochs: int, weights: StateDict, saved: dict[str, Any] | None) -> None:
        weights, head = split_off_head(weights)
        assert head is not None
        self.network.load_state_dict(self._context.initial_weights(self._info) | weights)
        self._head = head.module().to(self._context.numerics.device)
        self.epochs_done = 1

    def notes(self) -> set[str]:
        return set()

    def close(self) -> None:
        """Do nothing: a probe holds nothing that has to be released."""
