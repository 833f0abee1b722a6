"""The learner that solves for a kernel head on a frozen model's inner layers. It needs no Composer."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np
import torch

from thawtune.spaces.config import ProbeConfig
from thawtune.trainables.audit.quick_audit import SplitFeatures, quick_audit
from thawtune.trainables.data.loaders.split import Split
from thawtune.trainables.inner_layers.kernel_head import KernelHead
from thawtune.trainables.inner_layers.known_images import MAX_REFERENCES, KnownImages
from thawtune.trainables.inner_layers.stored_head import Kernel, StoredKernelHead, split_off_kernel_head
from thawtune.trainables.inner_layers.taps import unread_layers
from thawtune.trainables.io.checkpoint_names import Part
from thawtune.trainables.io.state_dicts import StateDict
from thawtune.trainables.io.tensor_files import read_tree
from thawtune.trainables.messages.job import Assignment
from thawtune.trainables.methods.context import WorkerContext
from thawtune.trainables.methods.learner import Diverged, EpochOutcome
from thawtune.trainables.methods.probe.feature_reader import FeatureReader, SplitReader
from thawtune.trainables.methods.probe.linear_learner import LinearLearner, named_metrics, validation_metrics
from thawtune.trainables.methods.probe.solver.examples import Examples, examples_of
from thawtune.trainables.methods.probe.solver.head_search import SolvedKernelHead, solve_kernel_head
from thawtune.trainables.methods.probe.solver.kept_head import solve_on_top
from thawtune.trainables.methods.probe.solver.limits import SCORED_AT_ONCE
from thawtune.trainables.methods.probe.teacher import TeacherModel
from thawtune.trainables.methods.symmetry_check import symmetry_metrics
from thawtune.trainables.models.builder import forward_of
from thawtune.trainables.models.earlier_model import EARLIER_HEAD
from thawtune.trainables.models.forward_trace import example_images
from thawtune.trainables.patches import patched
from thawtune.trainables.problems.scores import Scores, join_scores


def _known_images(
    solved: SolvedKernelHead, training_images: int, held_out: list[torch.Tensor]
) -> KnownImages:
    """Summarise the training split alone, so that the validation images stay held out in a refit too."""
    ids, features = solved.sample
    places = np.flatnonzero(ids < training_images)
    places = places[:: math.ceil(len(places) / MAX_REFERENCES)]
    return KnownImages.of(solved.head.spec.taps, [values[places] for values in features], held_out)


class KernelLearner(LinearLearner):
    """Solves a kernel head in one epoch.

    It also solves the network's own classifier, from the same forward pass, for `export --plain`.
    """

    def __init__(self, context: WorkerContext, config: ProbeConfig, assignment: Assignment) -> None:
        super().__init__(context, config, assignment)
        self._kernels: list[Kernel] = ["linear", "quadratic"] if config.probe == "kernel" else ["linear"]
        self._checks = assignment.checks
        self._teacher_scores: Scores | None = None
        self._head: KernelHead | None = None

    def run_epoch(self, microbatch: int | None) -> EpochOutcome:
        train = self._reader("train")
        val = self._reader("val")
        is_refit = self._input_spec.with_val
        features = FeatureReader(train, val if is_refit else None, self._context.until)
        split = features.split
        solved = self._solve(features)
        plain = self._solve_classifier(features)
        self.epochs_done = 1

        weights = self._changed_weights() | solved.head.as_weights()
        scores, val_features = self._val_scores(val, solved.head)
        known = _known_images(solved, len(train.reader.split), val_features).as_tree()
        metrics = validation_metrics(scores)
        outcome = EpochOutcome(scores, metrics, solved.fit.loss, kernel_head=str(solved.head.spec))
        held_out = self._held_out_scores(solved, split)
        if is_refit:
            parts: dict[Part, Any] = {"weights": weights, "known": known, "plain": plain.out_of_fold_scores()}
            parts["folds"] = join_scores([held_out]) if held_out is not None and len(held_out.ids) else None
            self._parts = {part: content for part, content in parts.items() if content is not None}
            return outcome._replace(left_out=features.left_out)

        plain_scores = self._classifier_scores(plain, val)
        self._parts = {"weights": weights, "known": known, "plain": plain_scores}
        metrics = metrics | named_metrics("plain", plain_scores)
        if held_out is not None:
            self._parts["folds"] = join_scores(
                [held_out, dataclasses.replace(scores, ids=scores.ids + len(split))]
            )
            metrics |= named_metrics("held_out", self._parts["folds"])
        if self._teacher_scores is not None:
            metrics |= named_metrics("teacher", self._teacher_scores)
        if "symmetries" in self._checks:
            metrics |= symmetry_metrics(self._context, self._input_spec.backbone, self._logits, self._batch)
        findings = None
        if "labels" in self._checks:
            splits = [SplitFeatures(part.reader, *part.classifier_inputs()) for part in (train, val)]
            findings = quick_audit(self._problem, splits)
        return outcome._replace(
            metrics=metrics, images_per_second=self._images_per_second(), findings=findings
        )

    def _held_out_scores(self, solved: SolvedKernelHead, split: Split) -> Scores | None:
        """Return None after distillation: the teacher has seen every label, so no image is truly held out."""
        if self._config.is_distilled:
            return None
        is_unseen = self._context.is_unseen(split)[solved.held_out_ids]
        ids = solved.held_out_ids[is_unseen]
        return split.score(self._problem, ids, solved.held_out_logits.numpy()[is_unseen])

    def _solved_head(self, features: FeatureReader, examples: Examples) -> SolvedKernelHead:
        context = self._context
        config = self._config
        earlier = context.job.earlier
        if earlier is not None and earlier.is_continued_by(config):
            examples.judge_only(context.is_unseen(features.split))
        if config.keep_head:
            stored = read_tree(context.job.folder, EARLIER_HEAD)
            _, head = split_off_kernel_head(stored["head"])
            assert head is not None
            return solve_on_top(head, features.read, examples, stored["typical"])
        teach = None
        if config.is_distilled:
            teacher = TeacherModel(context, config, self._input_spec, self._batch)
            self._teacher_scores = teacher.val_scores
            teach = functools.partial(teacher.teacher_labels, self.network, examples)
        settings = (self._kernels, config.max_head_params, teach, features.stream)
        return solve_kernel_head(features.read, features.candidates, examples, *settings)

    def _solve(self, features: FeatureReader) -> SolvedKernelHead:
        device = self._context.numerics.device
        examples = examples_of(self._problem, features.split, self._config.class_weights, device)
        try:
            with patched(torch.backends.cuda.matmul, allow_tf32=False):  # too coarse to invert a kernel
                solved = self._solved_head(features, examples)
        except FloatingPointError as error:
            raise Diverged(str(error)) from None
        spec = solved.head.spec
        example = example_images(1, self._info.image_size).to(device)
        spec = spec.model_copy(update={"unread": unread_layers(self.network, spec.taps, example)})
        head = StoredKernelHead(spec, solved.head.tensors)
        self._head = head.module().to(device)
        return solved._replace(head=head)

    def _val_scores(self, val: SplitReader, head: StoredKernelHead) -> tuple[Scores, list[torch.Tensor]]:
        """Return the scores, and the features of an even sample of the images."""
        assert self._head is not None
        labels = val.reader.split.labels
        step = math.ceil(len(labels) / MAX_REFERENCES)
        parts = []
        samples = []
        for start in range(0, len(labels), SCORED_AT_ONCE):
            ids, features = val.read(np.arange(len(labels))[start : start + SCORED_AT_ONCE], head.spec.taps)
            parts.append(
                val.reader.split.score(self._problem, ids, self._head.logits(features).cpu().numpy())
            )
            samples.append([values[::step].clone() for values in features])
        return join_scores(parts), [torch.cat(column) for column in zip(*samples, strict=True)]

    def _logits(self, images: torch.Tensor) -> torch.Tensor:
        assert self._head is not None
        logits: torch.Tensor = self._head(self.network, lambda: forward_of(self.network)(images))
        return logits

    def restore(self, epochs: int, weights: StateDict, saved: dict[str, Any] | None) -> None:
        weights, head = split_off_kernel_head(weights)
        assert head is not None
        super().restore(epochs, weights, saved)
        self._head = head.module().to(self._context.numerics.device)
