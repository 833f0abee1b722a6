"""Keeps DistributedDataParallel in step with a model whose trainable parameters change."""

from composer import State
from composer.utils import dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from thawtune.trainables.internals.torch_internals import remove_gradient_hooks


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
