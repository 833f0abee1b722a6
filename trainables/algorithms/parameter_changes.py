"""Keeps a running optimizer and DistributedDataParallel in step with a model's trainable parameters."""

import torch
from composer import State
from composer.utils import dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from thawtune.trainables.internals.torch_internals import remove_gradient_hooks


def add_missing(optimizer: torch.optim.Optimizer, parameters: list[nn.Parameter]) -> None:
    """Add missing parameters to an existing group, because a scheduler never looks at a new group.

    Each joins the last group with parameters of its own kind, matrix or vector, for their weight decay.
    """
    groups = optimizer.param_groups
    known = {parameter for group in groups for parameter in group["params"]}
    for parameter in parameters:
        if parameter not in known:
            alike = [g for g in groups if any((p.dim() > 1) == (parameter.dim() > 1) for p in g["params"])]
            (alike or groups)[-1]["params"].append(parameter)


def add_beside(optimizer: torch.optim.Optimizer, old: nn.Parameter, new: nn.Parameter, replace: bool) -> None:
    """Put `new` in the group of `old`: beside it, or in its place and without its state."""
    for group in optimizer.param_groups:
        if old in set(group["params"]):
            members = group["params"]
            members[:] = [new if p is old else p for p in members] if replace else [*members, new]
            if replace:
                optimizer.state.pop(old, None)
            return
    add_missing(optimizer, [new])


def prime_momentum(optimizer: torch.optim.Optimizer) -> None:
    """Fused SGD fails on a group in which only some parameters have momentum. Zeros act like none."""
    for group in optimizer.param_groups:
        if isinstance(optimizer, torch.optim.SGD) and group.get("fused") and group["momentum"]:
            for parameter in group["params"]:
                if parameter.requires_grad and "momentum_buffer" not in optimizer.state[parameter]:
                    optimizer.state[parameter]["momentum_buffer"] = torch.zeros_like(parameter)


def unwrap_model(state: State) -> nn.Module:
    return state.model.module if isinstance(state.model, DistributedDataParallel) else state.model


def rewrap(state: State) -> None:
    """DDP averages only what was trainable when it was made; the rest would silently drift apart."""
    if dist.get_world_size() == 1:
        return
    model = unwrap_model(state)
    if isinstance(state.model, DistributedDataParallel):
        remove_gradient_hooks(state.model)
    state.model = model
    if any(parameter.requires_grad for parameter in model.parameters()):
        unused = any(algorithm.find_unused_parameters for algorithm in state.algorithms)
        state.model = DistributedDataParallel(model, find_unused_parameters=unused)
