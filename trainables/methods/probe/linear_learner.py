"""The learner that solves for a classifier on a frozen model's features. It needs no Composer."""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch

from thawtune.spaces.backbone import InputSpec
from thawtune.spaces.config import TrialConfig
from thawtune.spaces.plan import Plan, Stage
from thawtune.trainables.data.loaders.loader import Loader
from thawtune.trainables.io.checkpoint_names import Part
from thawtune.trainables.io.state_dicts import StateDict, changed_tensors
from thawtune.trainables.methods.context import WorkerContext
from thawtune.trainables.methods.learner import Diverged, EpochOutcome
from thawtune.trainables.methods.probe.solved_classifier import SolvedClassifier
from thawtune.trainables.methods.probe.solver.limits import max_classifier_images
from thawtune.trainables.methods.tune.trial_inputs import TrialInputs
from thawtune.trainables.models.builder import forward_of
from thawtune.trainables.models.latency import image_seconds
from thawtune.trainables.problems.scores import Scores, join_scores

_BATCH = 32
Run = Callable[[torch.Tensor], Any]


class LinearLearner:
    """Trains a linear probe in one epoch."""

    reshaped = False

    def __init__(
        self, context: WorkerContext, plan: Plan, input_spec: InputSpec, microbatch: int | None
    ) -> None:
        config = TrialConfig.of(plan.config)
        self._context = context
        self._info = context.job.models[input_spec.backbone.sized_model]
        self._stage = plan.stages[0]
        self._input_spec = input_spec
        self._batch = min(_BATCH, microbatch or _BATCH)
        self._parts: dict[Part, Any] = {}
        self.network = context.new_network(self._info, config).eval().requires_grad_(False)
        classifier: Any = self.network.get_submodule(self._info.layers.classifier)
        most = max_classifier_images(classifier.in_features)
        self._left_out = max(0, context.job.catalog.training_count(input_spec.limit) - most)
        if self._left_out:
            input_spec = input_spec._replace(limit=most)
        self.inputs = TrialInputs(context, input_spec, config, self.network)
        self.inputs.microbatch = microbatch
        self.keys_read = config.keys_read
        self.epochs_done = 0

    def _source(self, split: str, stage: Stage | None) -> tuple[Loader, Run]:
        loader = self.inputs.loader(split, self._batch, shared=False)
        shortcut = stage and self.inputs.serve(loader, split, stage)
        return loader, shortcut.run if shortcut else forward_of(self.network)

    def _logits(self, loader: Loader, run: Run) -> Iterator[torch.Tensor]:
        for inputs, _ in loader:
            with torch.no_grad(), self._context.numerics.autocast():
                logits = run(inputs)
            yield logits.float()

    def _scores(self, loader: Loader, run: Run) -> Scores:
        batches = self._logits(loader, run)
        problem = self._context.job.catalog.problem
        split = loader.reader.split
        return join_scores([split.score(problem, loader.ids, logits.cpu().numpy()) for logits in batches])

    def _classifier_inputs(self, loader: Loader, run: Run) -> tuple[np.ndarray, np.ndarray]:
        """Return the ids of the readable images, and the classifier's input for each."""
        classifier: Any = self.network.get_submodule(self._info.layers.classifier)
        inputs = []
        with classifier.register_forward_hook(lambda module, given, output: inputs.append(given[0].clone())):
            ids = np.concatenate([loader.ids for _ in self._logits(loader, run)])
        features = torch.cat(inputs).float().reshape(len(ids), -1, classifier.in_features).mean(1)
        return ids, features.cpu().numpy()

    def run_epoch(self, microbatch: int | None) -> EpochOutcome:
        assert self._stage.training is not None
        info = self._info
        loader, run = self._source("train", self._stage)
        ids, features = self._classifier_inputs(loader, run)
        weighting = self._stage.training.class_weights
        solved = SolvedClassifier(
            self._context, info, self.network, loader.reader.split, ids, features, weighting
        )
        self.epochs_done = 1
        initial = self._context.initial_weights(info)
        self._parts = {"weights": changed_tensors(self.network.state_dict(), initial)}
        if self._input_spec.with_val:  # a refit has no other scores to be calibrated on
            out_of_fold = solved.out_of_fold_scores()
            if out_of_fold is not None:
                self._parts["folds"] = out_of_fold

        # The model is timed separately, because the features may have come from the cache.
        numerics = self._context.numerics
        seconds = image_seconds(self.network, sum(info.multiply_adds), info.image_size, numerics, self._batch)

        scores = self._scores(*self._source("val", self._stage))
        metrics = {f"val_{name}": value for name, value in scores.metrics().items()}
        if not math.isfinite(metrics["val_loss"]):
            raise Diverged(f"the validation loss became {metrics['val_loss']}")
        return EpochOutcome(scores, metrics, solved.loss, 1 / seconds, left_out=self._left_out)

    def checkpoint_parts(self) -> dict[Part, Any]:
        return dict(self._parts)

    def score_test(self) -> tuple[Scores, dict[str, float]]:
        scores = self._scores(*self._source("test", None))
        return scores, {f"test_{name}": value for name, value in scores.metrics().items()}

    def restore(self, epochs: int, weights: StateDict, saved: dict[str, Any] | None) -> None:
        self.network.load_state_dict(self._context.initial_weights(self._info) | weights)
        self.epochs_done = 1

    def notes(self) -> set[str]:
        return set(self.inputs.notes)

    def close(self) -> None:
        """Do nothing: a probe holds nothing that has to be released."""
