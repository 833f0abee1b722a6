"""Distillation: a large model labels random crops and unlabelled images, for a small model to learn from."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import nn

from thawtune.spaces.backbone import InputSpec
from thawtune.spaces.config import ProbeConfig, TrialConfig
from thawtune.trainables.data.unlabelled import UNLABELLED
from thawtune.trainables.inner_layers.taps import Tap
from thawtune.trainables.methods.context import WorkerContext
from thawtune.trainables.methods.probe.feature_reader import FeatureReader, SplitReader, split_reader
from thawtune.trainables.methods.probe.solver.examples import Examples, examples_of
from thawtune.trainables.methods.probe.solver.head_search import STREAMED_ROWS, solve_kernel_head
from thawtune.trainables.methods.probe.solver.ridge import Rows
from thawtune.trainables.problems.scores import Scores

_MAX_COMPARED = 3000  # validation images
# An unlabelled image counts as a copy of a validation image from this cosine of the teacher's features.
_COPY_COSINE = 0.97

# The student's features of some images, and the teacher's targets for those images.
TeacherLabels = tuple[list[torch.Tensor], Rows]


class TeacherModel:
    """The sweep's teacher, with a kernel head that is solved on the same images as its student's."""

    def __init__(
        self, context: WorkerContext, config: ProbeConfig, student_spec: InputSpec, batch: int
    ) -> None:
        info = context.job.teacher
        assert info is not None
        self._context = context
        self._config = config
        self._batch = batch
        self._student_spec = student_spec
        backbone = student_spec.backbone._replace(model=info.name, image_size=info.image_size)
        self._spec = student_spec._replace(backbone=backbone)
        self._network = context.new_network(info, TrialConfig.of(config)).eval().requires_grad_(False)
        train, val = (
            split_reader(context, config, self._spec, name, self._network, batch) for name in ("train", "val")
        )
        features = FeatureReader(train, val if student_spec.with_val else None)
        problem = context.job.catalog.problem
        examples = examples_of(problem, features.split, config.class_weights, context.numerics.device)
        solved = solve_kernel_head(features.read, features.candidates, examples, stream=features.stream)
        self._taps = solved.head.spec.taps
        self._head = solved.head.module().to(context.numerics.device)
        self._fit = solved.fit

        labels = val.reader.split.labels
        ids, val_features = val.read(np.arange(0, len(labels), 1 + len(labels) // _MAX_COMPARED), self._taps)
        self._val_inputs = self._head.joined(val_features)
        logits = self._head.logits_of_joined(self._val_inputs)
        self.val_scores: Scores = val.reader.split.score(problem, ids, logits.cpu().numpy())

    def _features_of_both(
        self, student: nn.Module, taps: Sequence[Tap], split: str, limit: int | None, crop: int | None
    ) -> Iterator[tuple[np.ndarray, list[torch.Tensor], torch.Tensor]]:
        """Yield ids, with the student's features and the teacher's joined ones."""

        def reader(spec: InputSpec, network: nn.Module) -> SplitReader:
            own_spec = spec._replace(limit=limit)
            return split_reader(self._context, self._config, own_spec, split, network, self._batch, crop)

        own = reader(self._spec, self._network)
        students = reader(self._student_spec, student)
        every_id = np.arange(len(own.reader.split))
        for start in range(0, len(every_id), STREAMED_ROWS):
            ids, features = own.read(every_id[start : start + STREAMED_ROWS], self._taps)
            if len(ids):
                yield ids, students.read(ids, taps)[1], self._head.joined(features)

    def _targets(self, inputs: torch.Tensor) -> torch.Tensor:
        """Return the teacher's regression before its scaling. That teaches better than its probabilities."""
        return (self._head.logits_of_joined(inputs) - self._fit.offsets) / self._fit.factors

    def teacher_labels(
        self, student: nn.Module, examples: Examples, taps: Sequence[Tap]
    ) -> Iterator[TeacherLabels]:
        unlabelled, crops = self._context.job.teacher_labels(self._config)
        labelled = examples.rows(np.arange(len(examples.labels)))
        for ids, features, inputs in (
            self._features_of_both(student, taps, UNLABELLED, unlabelled, None) if unlabelled else ()
        ):
            # From a near-copy of a validation image, the student would learn the teacher's answer for it.
            is_new = (inputs @ self._val_inputs.T).amax(1) < _COPY_COSINE
            groups = len(examples.labels) + torch.from_numpy(ids).to(inputs.device)
            rows = Rows(self._targets(inputs), labelled.weights.mean().expand(len(ids)), groups)
            yield [values[is_new] for values in features], Rows(*(values[is_new] for values in rows))
        for crop in range(crops):
            for ids, features, inputs in self._features_of_both(
                student, taps, "train", self._spec.limit, crop
            ):
                yield features, examples.rows(ids)._replace(targets=self._targets(inputs))
