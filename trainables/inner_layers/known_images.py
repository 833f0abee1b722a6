"""Summarises the training images' features, so that an image unlike them can be called unknown."""

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from pydantic import BaseModel

from thawtune.trainables.inner_layers.taps import Tap, main_directions
from thawtune.trainables.inner_layers.unknown_check import UnknownCheck, unit_features
from thawtune.trainables.io.state_dicts import StateDict
from thawtune.trainables.problems.independence import conformal_rank, independent_count

# By default, this share of the images that are like the training images are flagged as unknown.
UNKNOWN_SHARE = 0.05
MAX_REFERENCES = 1000  # training images
_MAX_DIRECTIONS = 128
MAX_CLUSTERS = 128
_IMAGES_A_DIRECTION = 4
IMAGES_A_CLUSTER = 4
_LEAST_VARIANCE = 1e-8  # of features whose length is 1
_ROUNDING_MARGIN = 1.001  # so that every runtime puts the image at the threshold on the same side


class UnknownSpec(BaseModel, frozen=True):
    taps: tuple[Tap, ...]
    threshold: float  # an image at a greater distance is unknown
    share: float  # of the model's own kind of images, that is expected above it


class StoredCheck(NamedTuple):
    spec: UnknownSpec
    tensors: StateDict

    def module(self) -> UnknownCheck:
        return _module(self.spec.taps, self.tensors)

    def typical_features(self) -> list[torch.Tensor]:
        """Return each tap's features of the clusters' centres. They can stand in for the training images."""
        tensors = self.tensors
        units = tensors["mean"] + (tensors["centres"] / tensors["scales"]) @ tensors["basis"].float()
        parts = units.split([tap.size for tap in self.spec.taps], dim=1)
        factors = tensors["lengths"] * len(parts) ** 0.5
        return [factor * part for factor, part in zip(factors, parts, strict=True)]


def _module(taps: Sequence[Tap], tensors: StateDict) -> UnknownCheck:
    return UnknownCheck([tap.model_dump() for tap in taps], tensors)


def _cluster_centres(points: torch.Tensor) -> torch.Tensor:
    """Return the centres of k-means clusters. One with a single image would give its features away."""
    from scipy.cluster.vq import kmeans2

    count = min(MAX_CLUSTERS, max(1, len(points) // IMAGES_A_CLUSTER))
    values = points.double().numpy()
    first = values[np.linspace(0, len(values) - 1, count).round().astype(int)]
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about empty clusters
        centres, members = kmeans2(values, first, minit="matrix")
    sizes = np.bincount(members, minlength=count)
    return torch.from_numpy(centres[sizes >= min(2, len(points))]).float()


def _summary(features: Sequence[torch.Tensor]) -> StateDict:
    units = unit_features(features)
    mean = units.mean(0)
    centred = units - mean
    count = min(_MAX_DIRECTIONS, max(1, len(centred) // _IMAGES_A_DIRECTION), max(1, centred.shape[1] // 2))
    basis = main_directions(centred, count).half()
    main = centred @ basis.float().T
    rest_variance = (centred - main @ basis.float()).square().sum(1).mean()
    # Half-way to whitening. Then the main directions together count as much as all the others.
    variances = main.square().mean(0).clamp(min=_LEAST_VARIANCE)
    scales = variances**-0.25 / variances.sqrt().sum().sqrt()
    return {
        "mean": mean,
        "basis": basis.contiguous(),
        "scales": scales,
        "rest_scale": rest_variance.clamp(min=_LEAST_VARIANCE).rsqrt(),
        "centres": _cluster_centres(main * scales),
        "lengths": torch.stack([values.norm(dim=1).mean() for values in features]),
    }


class KnownImages(NamedTuple):
    """All that the check needs, before the share of images to flag is chosen."""

    taps: tuple[Tap, ...]
    tensors: StateDict
    held_out: torch.Tensor  # the distances of images that took no part in it

    @classmethod
    def of(
        cls, taps: Sequence[Tap], references: Sequence[torch.Tensor], held_out: Sequence[torch.Tensor]
    ) -> "KnownImages":
        """`references` and `held_out` have each tap's features of training and of validation images."""
        tensors = _summary([values.cpu() for values in references])
        tensors |= {f"pooling_{place}": tap.pooling_matrix() for place, tap in enumerate(taps)}
        distances = _module(taps, tensors).distances([values.cpu() for values in held_out])
        return cls(tuple(taps), tensors, distances)

    def as_tree(self) -> dict[str, Any]:
        return self._asdict() | {"taps": [tap.model_dump() for tap in self.taps]}

    @classmethod
    def from_tree(cls, tree: dict[str, Any]) -> "KnownImages":
        return cls(tuple(Tap(**tap) for tap in tree["taps"]), tree["tensors"], tree["held_out"])

    def independent_count(self, groups: np.ndarray | None) -> int:
        count = len(self.held_out)
        return count if groups is None else min(count, round(independent_count(len(groups), groups)))

    def check(self, share: float = UNKNOWN_SHARE, groups: np.ndarray | None = None) -> StoredCheck:
        """Set the threshold, as a conformal quantile. With too few images for it, their greatest distance.

        `groups` are those of the validation images, of which the held-out ones are an even sample.
        """
        count = len(self.held_out)
        independent = self.independent_count(groups)
        rank = min(count, conformal_rank(count, independent, 1 - share))
        threshold = _ROUNDING_MARGIN * float(self.held_out.kthvalue(rank).values)
        spec = UnknownSpec(
            taps=self.taps, threshold=threshold, share=1 - rank / count * independent / (independent + 1)
        )
        return StoredCheck(spec, self.tensors)
