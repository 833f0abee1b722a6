"""The learner that solves a network's own classifier on its frozen features."""

import math
from typing import Any

import torch

from thawtune.spaces.backbone import InputSpec
from thawtune.spaces.config import ProbeConfig, TrialConfig
from thawtune.trainables.data.loaders.loader import Loader
from thawtune.trainables.io.checkpoint_names import Part
from thawtune.trainables.io.state_dicts import StateDict, changed_tensors
from thawtune.trainables.messages.job import Assignment
from thawtune.trainables.methods.context import WorkerContext
from thawtune.trainables.methods.learner import Diverged, EpochOutcome
from thawtune.trainables.methods.probe.feature_reader import BATCH, FeatureReader, SplitReader, split_reader
from thawtune.trainables.methods.probe.solved_classifier import SolvedClassifier
from thawtune.trainables.models.builder import forward_of
from thawtune.trainables.models.latency import image_seconds
from thawtune.trainables.problems.scores import Scores, join_scores


def named_metrics(prefix: str, scores: Scores) -> dict[str, float]:
    return {f"{prefix}_{name}": value for name, value in scores.metrics().items()}


def validation_metrics(scores: Scores) -> dict[str, float]:
    metrics = named_metrics("val", scores)
    if not math.isfinite(metrics["val_loss"]):
        raise Diverged(f"the validation loss became {metrics['val_loss']}")
    return metrics


class LinearLearner:
    """Trains a linear probe in one epoch."""

    reshaped = False
    has_reference_cycles = False

    def __init__(self, context: WorkerContext, config: ProbeConfig, assignment: Assignment) -> None:
        factory_config = TrialConfig.of(config)
        self._context = context
        self._config = config
        self._problem = context.job.catalog.problem
        self._info = context.job.model_info(config)
        self._input_spec = context.job.sweep.input_spec(config)._replace(with_val=assignment.with_val)
        self._batch = min(BATCH, assignment.microbatch or BATCH)
        self._parts: dict[Part, Any] = {}
        self.network = context.new_network(self._info, factory_config).eval().requires_grad_(False)
        self.keys_read = factory_config.keys_read
        self.epochs_done = 0

    def _reader(self, split: str) -> SplitReader:
        return split_reader(self._context, self._config, self._input_spec, split, self.network, self._batch)

    def _solve_classifier(self, features: FeatureReader) -> SolvedClassifier:
        """Solve the network's classifier on the features that have been read."""
        ids, inputs = features.classifier_inputs()
        weighting = self._config.class_weights
        return SolvedClassifier(
            self._context, self._info, self.network, features.split, ids, inputs, weighting
        )

    def _classifier_scores(self, classifier: SolvedClassifier, val: SplitReader) -> Scores:
        ids, inputs = val.classifier_inputs()
        return val.reader.split.score(self._problem, ids, classifier.logits(inputs))

    def _changed_weights(self) -> StateDict:
        return changed_tensors(self.network.state_dict(), self._context.initial_weights(self._info))

    def _images_per_second(self) -> float:
        """Time the whole network separately, because the features may have come from the cache."""
        info = self._info
        work = sum(info.multiply_adds)
        return 1 / image_seconds(self.network, work, info.image_size, self._context.numerics, self._batch)

    def run_epoch(self, microbatch: int | None) -> EpochOutcome:
        train = self._reader("train")
        val = self._reader("val")
        train.read_classifier_inputs()
        val.read_classifier_inputs()
        is_refit = self._input_spec.with_val
        classifier = self._solve_classifier(FeatureReader(train, val if is_refit else None))
        self.epochs_done = 1
        self._parts = {"weights": self._changed_weights()}
        # A refit has no other scores to be calibrated on.
        if is_refit and (out_of_fold := classifier.out_of_fold_scores()) is not None:
            self._parts["folds"] = out_of_fold

        scores = self._classifier_scores(classifier, val)
        left_out = len(train.reader.split) - len(train.classifier_ids)
        metrics = validation_metrics(scores)
        return EpochOutcome(scores, metrics, classifier.loss, self._images_per_second(), left_out=left_out)

    def _logits(self, images: torch.Tensor) -> torch.Tensor:
        logits: torch.Tensor = forward_of(self.network)(images)
        return logits

    def checkpoint_parts(self) -> dict[Part, Any]:
        return dict(self._parts)

    def score_test(self) -> tuple[Scores, dict[str, float]]:
        feed = self._context.images("test", InputSpec(self._input_spec.backbone))
        loader = Loader(feed.reader, feed, self._batch)
        parts = []
        for images, _ in loader:
            with torch.no_grad(), self._context.numerics.autocast():
                logits = self._logits(images)
            parts.append(feed.reader.split.score(self._problem, loader.ids, logits.float().cpu().numpy()))
        scores = join_scores(parts)
        return scores, named_metrics("test", scores)

    def restore(self, epochs: int, weights: StateDict, saved: dict[str, Any] | None) -> None:
        self.network.load_state_dict(self._context.initial_weights(self._info) | weights)
        self.epochs_done = 1

    def notes(self) -> set[str]:
        return set()

    def close(self) -> None:
        """Do nothing: a probe holds nothing that has to be released."""
