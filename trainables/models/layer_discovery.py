"""Divides any model into layers and blocks, from its structure and one traced forward pass."""

import dataclasses
import re
from collections.abc import Iterator, Sequence

from torch import nn

from thawtune.spaces.errors import InputError, suggest
from thawtune.spaces.layers import Layer, LayerMap
from thawtune.trainables.internals.torch_internals import BatchNorm
from thawtune.trainables.models.classifier import Classifier
from thawtune.trainables.models.forward_trace import Trace

_CONTAINERS = (nn.Sequential, nn.ModuleList, nn.ModuleDict)


def is_inside(name: str, ancestor: str) -> bool:
    return name == ancestor or name.startswith(f"{ancestor}.")


def _has_parameters(module: nn.Module) -> bool:
    return next(module.parameters(), None) is not None


def _is_composite(module: nn.Module) -> bool:
    return any(map(_has_parameters, module.children()))


def _mixes_channels(module: nn.Module) -> bool:
    """True of a convolution or a linear layer, false of a norm."""
    is_norm = "norm" in type(module).__name__.lower()
    return not is_norm and any(p.dim() > 1 for p in module.parameters(recurse=False))


def _is_row_of_blocks(module: nn.Module) -> bool:
    kinds = {type(child) for child in module.children() if _is_composite(child)}
    plain = any(issubclass(kind, _CONTAINERS) for kind in kinds)
    if any(kind.__module__.startswith("transformers.") for kind in kinds):
        # There a convolution and its norm have a class of their own, and a row of those lies in one block.
        plain |= all(sum(map(_mixes_channels, child.modules())) <= 1 for child in module.children())
    return isinstance(module, _CONTAINERS) and len(kinds) == 1 and not plain


def _is_numbered_stage(module: nn.Module) -> bool:
    """Return whether a module is a row of blocks but no container, like a RegNet stage with b1 and b2."""
    children = dict(module.named_children())
    is_numbered = all(re.fullmatch(r"[a-z_]+\d+", name) for name in children)
    are_blocks = all(sum(map(_mixes_channels, child.modules())) > 2 for child in children.values())
    return is_numbered and are_blocks and len({type(child) for child in children.values()}) == 1


def _block_modules(module: nn.Module, prefix: str, classifier: str) -> Iterator[str]:
    """Yield the names of the blocks. Go down through containers and stages, and stop at anything else."""
    for child_name, child in module.named_children():
        name = prefix + child_name
        if name == classifier or not _is_composite(child):
            continue
        if isinstance(child, _CONTAINERS):
            is_nested = any(map(_is_composite, child.children()))
            opens = is_nested or sum(map(_mixes_channels, child.modules())) > 1
        else:
            opens = any(map(_is_row_of_blocks, child.children())) or _is_numbered_stage(child)
        if opens or is_inside(classifier, name) or _wraps(module, child):
            yield from _block_modules(child, f"{name}.", classifier)
        else:
            yield name


def _wraps(parent: nn.Module, child: nn.Module) -> bool:
    """Return whether `child` is a whole backbone, beside which the model has a classifier of its own."""
    size = sum(p.numel() for p in child.parameters())
    containers = [module for module in child.modules() if isinstance(module, _CONTAINERS)]
    has_rows = any(sum(map(_is_composite, container.children())) > 1 for container in containers)
    is_most = size > 0.5 * sum(p.numel() for p in parent.parameters())
    return is_most and has_rows and not isinstance(parent, _CONTAINERS)


class _Divider:
    def __init__(self, model: nn.Module, seen: Trace) -> None:
        self.modules = dict(model.named_modules())
        heads = [f"{n}.head" for n, m in self.modules.items() if isinstance(m, Classifier) and m.stacked]
        self.sizes = {n: p.numel() for n, p in model.named_parameters() if n.rpartition(".")[0] not in heads}
        self.used = {name: seen.first_use.get(name, -1) for name in self.sizes}
        self.members: dict[str, list[str]] = {}
        self.bare = []
        for name in sorted(self.sizes, key=self.used.__getitem__):
            owner, _, own = name.rpartition(".")
            if owner and own.endswith(("weight", "bias")):
                self.members.setdefault(owner, []).append(name)
            else:
                self.bare.append(name)
        self.times = {layer: max(self.used[name] for name in names) for layer, names in self.members.items()}
        self.order = sorted(self.times, key=self.times.__getitem__)
        linears = [n for n in self.order if isinstance(self.modules[n], nn.Linear) and self.times[n] >= 0]
        if not linears:
            raise InputError("model: it must end in an nn.Linear, which thawtune replaces by a classifier.")
        self.classifier = linears[-1]
        # A distilled model has a second classifier, of the same shape.
        shapes = [(self.modules[name].in_features, self.modules[name].out_features) for name in linears[-2:]]
        self.twins = linears[-2:-1] if shapes[0] == shapes[-1] and len(set(shapes[0])) == 2 else []
        self.block_modules = list(_block_modules(model, "", self.classifier))

    def block_module(self, name: str) -> str | None:
        return next((block for block in self.block_modules if is_inside(name, block)), None)

    def neighbour(self, name: str, time: int) -> str:
        """Return the layer used last before `time`, or else the next. Prefer one in the same block."""
        block = self.block_module(name)
        near = [layer for layer in self.order if block and is_inside(layer, block)] or self.order
        return next((layer for layer in reversed(near) if 0 <= self.times[layer] < time), near[0])

    def blocks(self) -> dict[str, str]:
        """Outside block modules, a convolution or linear layer begins a block and a norm joins the last."""
        blocks: dict[str, str] = {}
        current = None
        for layer in [layer for layer in self.order if self.times[layer] >= 0]:
            module = self.block_module(layer)
            if module or current is None or _mixes_channels(self.modules[layer]):
                current = module or layer
            blocks[layer] = current
        joined = {blocks[twin] for twin in self.twins}
        return {layer: blocks[self.classifier] if name in joined else name for layer, name in blocks.items()}


def discover_layers(model: nn.Module, seen: Trace) -> LayerMap:
    divider = _Divider(model, seen)
    blocks = divider.blocks()
    first = next(iter(blocks.values()))
    is_stem = first != divider.classifier and "stem" not in blocks.values()
    names = {block: "stem" if block == first and is_stem else block for block in blocks.values()}
    members = {layer: list(parameters) for layer, parameters in divider.members.items()}
    for name in divider.bare:
        members[divider.neighbour(name, divider.used[name])].append(name)
    layers = tuple(
        Layer(
            name=layer,
            block=names[blocks.get(layer, first)],  # one that is never used goes with the first block
            parameters=tuple(members[layer]),
            size=sum(divider.sizes[name] for name in members[layer]),
            batch_norm=isinstance(divider.modules[layer], BatchNorm),
        )
        for layer in divider.order
    )
    followers: dict[str, str] = {}
    backbone_end = max((time for n, time in divider.times.items() if n != divider.classifier), default=-1)
    for call in seen.calls:
        module = divider.modules[call.module]
        if call.module and not _has_parameters(module):
            is_last = call.start > backbone_end and divider.block_module(call.module) is None
            if is_last and isinstance(module, nn.Dropout):
                followers.setdefault(call.module, divider.classifier)
            else:
                followers.setdefault(call.module, divider.neighbour(call.module, call.start))
    has_unused = min(divider.used.values()) < 0
    order = tuple(names.values())
    twins = tuple(divider.twins)
    return LayerMap(layers, order, divider.classifier, tuple(followers.items()), has_unused, twins)


def regroup_layers(layers: LayerMap, order: Sequence[str]) -> LayerMap:
    """Make the user's own blocks, from module names in the order that they unfreeze. The rest comes last."""

    def block(layer: Layer) -> str:
        return max(
            (n for n in order if is_inside(layer.name, n) or n == layer.block), key=len, default="rest"
        )

    regroup_layers = tuple(dataclasses.replace(layer, block=block(layer)) for layer in layers.layers)
    found = {layer.block for layer in regroup_layers}
    for position, name in enumerate(order):
        if name in order[:position]:
            raise InputError(f"layers: '{name}' stands twice.")
        if name not in found:
            known = [*layers.blocks, *(layer.name for layer in layers.layers)]
            raise InputError(f"layers: '{name}' holds no layer of its own. {suggest(name, known)}")
    blocks = tuple(name for name in dict.fromkeys(["rest", *reversed(order)]) if name in found)
    return dataclasses.replace(layers, layers=regroup_layers, blocks=blocks)
