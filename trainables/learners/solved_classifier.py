"""Solves a network's own classifier on the features that reach it."""

from typing import Any

import numpy as np
import torch
from torch import nn

from thawtune.spaces.layers import LayerMap
from thawtune.trainables.data.loaders.split import Split
from thawtune.trainables.learners.logistic_regression import LogisticRegression
from thawtune.trainables.problems.class_scores import ClassScores
from thawtune.trainables.problems.multiclass import class_weights
from thawtune.trainables.problems.scores import join_scores


def weights_of_classes(weighting: str, labels: np.ndarray, classes: int, device: str) -> torch.Tensor:
    weights = class_weights(weighting, np.bincount(labels, minlength=classes), device)
    return torch.ones(classes, device=device) if weights is None else weights


class SolvedClassifier:
    """A logistic regression on some images of a split. Making one puts its weights into the network."""

    def __init__(
        self,
        network: nn.Module,
        layers: LayerMap,
        split: Split,
        ids: np.ndarray,
        features: np.ndarray,
        weighting: str,
    ) -> None:
        classifier: Any = network.get_submodule(layers.classifier)
        self._device = classifier.weight.device
        self._ids = ids
        self._labels = split.labels[ids]
        self._solver = LogisticRegression(
            torch.from_numpy(features).to(self._device),
            torch.from_numpy(self._labels).to(self._device),
            weights_of_classes(weighting, self._labels, classifier.out_features, self._device.type),
            [split.entry(sample).group for sample in ids],
            has_bias=classifier.bias is not None,
        )
        self._weight, self._bias, self.loss = self._solver.solve()

        # Some models average several classifiers. The others become zero, and this one makes up for them.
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

    def out_of_fold_scores(self) -> ClassScores | None:
        parts = []
        for rows, logits in self._solver.out_of_fold():
            places = rows.cpu().numpy()
            parts.append(ClassScores.of(self._ids[places], self._labels[places], logits.cpu().numpy()))
        return join_scores(parts) if parts else None
