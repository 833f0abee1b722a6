"""The layers that come after the last one that a kernel head reads. A model does without them."""

from collections.abc import Collection, Sequence

import torch
from torch import nn

from thawtune.trainables.heads.taps import Tap, tap_features
from thawtune.trainables.io.state_dicts import StateDict
from thawtune.trainables.models.forward_trace import trace


def _owner(name: str) -> str:
    return name.rpartition(".")[0]


def unread_layers(network: nn.Module, taps: Sequence[Tap], image: torch.Tensor) -> tuple[str, ...]:
    """Return the modules that have parameters, of which a pass up to the last tap uses none."""
    used = trace(network, lambda: tap_features(network, image, taps)).first_use
    parameters = dict(network.named_parameters(remove_duplicate=False))
    used_tensors = {parameters[name] for name in used}  # a tied one has several names
    read = {_owner(name) for name, parameter in parameters.items() if parameter in used_tensors}
    return tuple(owner for owner in dict.fromkeys(map(_owner, parameters)) if owner not in read)


def without_layers(weights: StateDict, layers: Collection[str]) -> StateDict:
    return {name: tensor for name, tensor in weights.items() if _owner(name) not in layers}


def empty_layers(network: nn.Module, layers: Collection[str]) -> None:
    """Free the layers' parameters. The network alone then fails, where it would have given wrong logits."""
    for layer in layers:
        module = network.get_submodule(layer)
        for name, _ in list(module.named_parameters(recurse=False)):
            setattr(module, name, nn.Parameter(torch.empty(0), requires_grad=False))
