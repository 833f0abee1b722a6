"""Tools on state dicts: flat vectors, averages, differences, and atomic checkpoints."""

import itertools
import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from thawtune.spaces.errors import InputError
from thawtune.spaces.layers import matches
from thawtune.trainables.io.storage import Folder, Location
from thawtune.trainables.io.tensor_files import read_tree, write_tree

StateDict = dict[str, torch.Tensor]
Tensors = Mapping[str, torch.Tensor]
Patterns = str | Sequence[str]


def _selected(state: Tensors, include: Patterns, exclude: Patterns) -> list[str]:
    def matched(patterns: Patterns) -> set[str]:
        names: set[str] = set()
        for pattern in [patterns] if isinstance(patterns, str) else patterns:
            found = {name for name in state if matches(pattern, name)}
            if not found:
                raise InputError(f"The pattern '{pattern}' matches no key of the state dict.")
            names |= found
        return names

    chosen = matched(include) - matched(exclude)
    return [name for name, tensor in state.items() if name in chosen and tensor.is_floating_point()]


def state_dict_to_vector(state: Tensors, include: Patterns = "*", exclude: Patterns = ()) -> torch.Tensor:
    """Concatenate the floating-point tensors that the patterns select. Integer buffers are left out."""
    parts = [state[name].detach().reshape(-1) for name in _selected(state, include, exclude)]
    return torch.cat(parts) if parts else torch.empty(0)


def vector_to_state_dict(
    vector: torch.Tensor, like: Tensors, include: Patterns = "*", exclude: Patterns = ()
) -> StateDict:
    """Return a copy of `like` in which the selected tensors come from `vector`."""
    names = _selected(like, include, exclude)
    sizes = [like[name].numel() for name in names]
    if vector.shape != (sum(sizes),):
        raise InputError(f"The vector must have the shape ({sum(sizes)},); got {tuple(vector.shape)}.")
    state = {name: tensor.detach().clone() for name, tensor in like.items()}
    for name, part in zip(names, vector.detach().split(sizes), strict=True):
        state[name].copy_(part.reshape(like[name].shape))
    return state


def average_state_dicts(states: Sequence[Tensors]) -> StateDict:
    """Return the mean of the floating-point tensors. Integer buffers come from the first dict."""
    first = state_dict_to_vector(states[0])
    # A mean of differences leaves a tensor that all share, such as a frozen one, bit-identical.
    shift = torch.zeros_like(first)
    for state in states[1:]:
        shift += state_dict_to_vector({name: state[name] for name in states[0]}) - first
    return vector_to_state_dict(first + shift / len(states), states[0])


def changed_tensors(state: Tensors, start: Tensors) -> StateDict:
    """Return the tensors of `state` that are new or differ from those of `start`."""
    alike = [name for name, tensor in state.items() if name in start and tensor.shape == start[name].shape]
    same = {name for name in alike if state[name].is_cpu and torch.equal(state[name], start[name].cpu())}
    on_gpu = [name for name in alike if not state[name].is_cpu]
    if on_gpu:  # `torch.equal` would wait for the GPU once for each tensor
        flags = [(state[name] == start[name].to(state[name].device)).all() for name in on_gpu]
        are_equal = torch.stack([flag.to(flags[0].device) for flag in flags]).tolist()
        same.update(itertools.compress(on_gpu, are_equal))
    return {name: tensor for name, tensor in state.items() if name not in same}


def optimizer_state(model: nn.Module, optimizer: Optimizer) -> dict[str, dict[str, Any]]:
    """Return the optimizer's state by parameter name, which stays valid when parameters are added."""
    return {name: dict(optimizer.state[p]) for name, p in model.named_parameters() if optimizer.state.get(p)}


def load_optimizer_state(model: nn.Module, optimizer: Optimizer, by_name: Mapping[str, Any]) -> None:
    parameters = dict(model.named_parameters())
    order = [parameter for group in optimizer.param_groups for parameter in group["params"]]
    index = {parameter: position for position, parameter in enumerate(order)}

    def laid_out(value: Any, parameter: torch.Tensor) -> Any:
        # A fused optimizer walks a parameter and its moments in memory order.
        alike = isinstance(value, torch.Tensor) and value.shape == parameter.shape
        return torch.empty_like(parameter, dtype=value.dtype).copy_(value) if alike else value

    state = {
        index[parameters[name]]: {key: laid_out(value, parameters[name]) for key, value in values.items()}
        for name, values in by_name.items()
    }
    optimizer.load_state_dict({"state": state, "param_groups": optimizer.state_dict()["param_groups"]})


def _folder_and_name(path: Location) -> tuple[Folder, str]:
    folder, name = os.path.split(os.fspath(path))
    return Folder(folder or "."), name


def save_checkpoint(
    path: Location, model: nn.Module, optimizer: Optimizer, progress: Mapping[str, Any]
) -> None:
    """Write the weights, the optimizer and `progress` (any plain values) atomically to one file."""
    groups = [{k: v for k, v in group.items() if k != "params"} for group in optimizer.param_groups]
    tensors = {"weights": dict(model.state_dict()), "optimizer": optimizer_state(model, optimizer)}
    write_tree(*_folder_and_name(path), {**tensors, "groups": groups, "progress": dict(progress)})


def load_checkpoint(path: Location, model: nn.Module, optimizer: Optimizer) -> dict[str, Any]:
    """Restore what `save_checkpoint` wrote, and return its `progress`. Redo any head surgery first."""
    tree = read_tree(*_folder_and_name(path))
    model.load_state_dict(tree["weights"])
    for group, settings in zip(optimizer.param_groups, tree["groups"], strict=True):
        group.update(settings)
    load_optimizer_state(model, optimizer, tree["optimizer"])
    return dict(tree["progress"])
