"""Describes a model's layers by name, which is all that a plan needs to know about the model."""

import fnmatch
from dataclasses import dataclass


def matches(pattern: str, name: str) -> bool:
    """Match a name against a glob pattern. A pattern without `*`, `?` or `[` may match any part of it."""
    return fnmatch.fnmatchcase(name, pattern) if set(pattern) & set("*?[") else pattern in name


@dataclass(frozen=True)
class Layer:
    """A module with a weight or a bias, together with any loose parameters that were assigned to it."""

    name: str
    block: str
    parameters: tuple[str, ...]
    size: int
    batch_norm: bool = False


@dataclass(frozen=True)
class Cut:
    """A module whose input carries all that the rest of the model needs."""

    module: str
    block: str
    layers_before: int


@dataclass(frozen=True)
class LayerMap:
    layers: tuple[Layer, ...]  # in the order that a forward pass uses them
    blocks: tuple[str, ...]  # the last one unfreezes first
    classifier: str
    followers: tuple[tuple[str, str], ...] = ()  # a module without parameters, and the layer it freezes with
    has_unused: bool = False  # whether a forward pass leaves some parameter out
    twins: tuple[str, ...] = ()  # further classifiers, whose logits the model averages with the last one's

    @property
    def has_batch_norm(self) -> bool:
        return any(layer.batch_norm for layer in self.layers)

    def units(self, unit: str) -> dict[str, tuple[str, ...]]:
        """Return the blocks or layers that `unfreeze_unit` counts, each with its layers, from input to
        output.
        """
        if unit == "layer":
            return {layer.name: (layer.name,) for layer in self.layers}
        members: dict[str, list[str]] = {block: [] for block in self.blocks}
        for layer in self.layers:
            members[layer.block].append(layer.name)
        return {block: tuple(names) for block, names in members.items()}
