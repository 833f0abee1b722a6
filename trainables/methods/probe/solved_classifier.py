"""Solves a network's own classifier on the features that reach it."""

from typing import Any

import numpy as np
import torch
from torch import nn

from thawtune.trainables.data.loaders.split import Split
from thawtune.trainables.inner_layers.known_images import IMAGES_A_CLUSTER
from thawtune.trainables.io.tensor_files import read_tree
from thawtune.trainables.methods.context import WorkerContext
from thawtune.trainables.methods.probe.linear_model import Linear, LinearModel, LogisticRegression
from thawtune.trainables.models.earlier_model import EARLIER_HEAD
from thawtune.trainables.models.info import ModelInfo
from thawtune.trainables.problems.multiclass import weights_of_classes
from thawtune.trainables.problems.problem import Problem, for_training
from thawtune.trainables.problems.scores import Scores, join_scores


def _solver(
    problem: Problem,
    features: torch.Tensor,
    targets: np.ndarray,
    weighting: str,
    groups: list[str],
    has_bias: bool,
    prior: Linear | None,
) -> LinearModel:
    device = features.device.type
    labels = torch.from_numpy(targets).to(features.device)
    outputs = len(problem.classes)
    if problem.task == "multiclass":
        weights = weights_of_classes(weighting, targets, outputs, device)
        return LogisticRegression(features, labels, weights, groups, has_bias, prior)
    mean_loss = problem.loss_function(targets, weighting, 0.0, device)

    def summed_loss(logits: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
        """Sum over the outputs, as the penalty does."""
        return outputs * mean_loss(logits, wanted)

    return LinearModel(features, labels, outputs, summed_loss, groups, has_bias, prior)


def _stand_ins(context: WorkerContext, prior: Linear) -> tuple[torch.Tensor, np.ndarray]:
    """Return features and labels in place of the earlier model's images, if the new data lacks those."""
    earlier = context.job.earlier
    assert earlier is not None
    weight, bias = prior
    typical = read_tree(context.job.folder, EARLIER_HEAD)["typical"]
    if not typical or not earlier.keeps_head or not earlier.known:
        return weight[:0], np.zeros(0, np.int64)
    inputs = typical[-1].to(weight.device)  # the last tap is the classifier's input
    known = np.array(earlier.known)
    return inputs, known[torch.addmm(bias, inputs, weight.T).cpu().numpy()[:, known].argmax(1)]


class SolvedClassifier:
    """A linear model on some images of a split. Making one puts its weights into the network.

    Where the network starts with an earlier model's classifier, the penalty draws towards that, not to zero.
    """

    def __init__(
        self,
        context: WorkerContext,
        info: ModelInfo,
        network: nn.Module,
        split: Split,
        ids: np.ndarray,
        features: np.ndarray,
        weighting: str,
    ) -> None:
        problem = context.job.catalog.problem
        layers = info.layers
        classifier: Any = network.get_submodule(layers.classifier)
        self._device = classifier.weight.device
        self._ids = ids
        self._split = split
        self._problem = problem
        inputs = torch.from_numpy(features).to(self._device)
        groups = [split.entry(sample).group for sample in ids]
        has_bias = classifier.bias is not None
        prior = None
        if has_bias and context.job.earlier is not None and context.job.earlier.gives_classifier(info.name):
            share = 1 / (1 + len(layers.twins))
            prior = (share * classifier.weight.detach(), share * classifier.bias.detach())
        labels = for_training(split.labels[ids])
        if prior is not None and problem.task == "multiclass":
            old_inputs, old_labels = _stand_ins(context, prior)
            inputs = torch.cat([inputs, old_inputs.repeat(IMAGES_A_CLUSTER, 1)])
            labels = np.concatenate([labels, np.tile(old_labels, IMAGES_A_CLUSTER)])
            groups += [f"\0{number}" for number in range(len(old_labels))] * IMAGES_A_CLUSTER
        self._solver = _solver(problem, inputs, labels, weighting, groups, has_bias, prior)
        self._weight, self._bias, self.loss = self._solver.solve()

        # Some models average several classifiers. The others become zero, and the solved one is scaled up.
        with torch.no_grad():
            for name in layers.twins:
                for parameter in network.get_submodule(name).parameters():
                    parameter.zero_()
            classifier.weight.copy_(self._weight * (1 + len(layers.twins)))
            if classifier.bias is not None:
                classifier.bias.copy_(self._bias * (1 + len(layers.twins)))

    def logits(self, features: np.ndarray) -> np.ndarray:
        inputs = torch.from_numpy(features).to(self._device)
        return torch.addmm(self._bias, inputs, self._weight.T).cpu().numpy()

    def out_of_fold_scores(self) -> Scores | None:
        parts = []
        for rows, logits in self._solver.out_of_fold():
            places = rows.cpu().numpy()
            is_image = places < len(self._ids)  # and no stand-in
            places = places[is_image]
            outputs = logits.cpu().numpy()[is_image]
            parts.append(self._split.score(self._problem, self._ids[places], outputs))
        return join_scores(parts) if parts else None
