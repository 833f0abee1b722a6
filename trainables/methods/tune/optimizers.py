"""The fused optimizers of a trial."""

import torch
from torch import nn
from torch.optim import Optimizer

from thawtune.spaces.layers import LayerMap
from thawtune.spaces.plan import TrainSettings
from thawtune.trainables.algorithms.layer_freezer import layer_of_parameters
from thawtune.trainables.internals.torch_internals import ChannelsLastAdamW


def new_optimizer(settings: TrainSettings | None, network: nn.Module) -> Optimizer:
    """Return the stage's optimizer. Without settings, it only holds the parameters until something trains."""
    if settings is None:
        return torch.optim.SGD(network.parameters())
    if settings.optimizer == "sgd":
        return torch.optim.SGD(network.parameters(), settings.lr.peak, settings.momentum or 0, fused=True)
    return ChannelsLastAdamW(network.parameters(), settings.lr.peak, fused=True)


def regroup(optimizer: Optimizer, settings: TrainSettings, network: nn.Module, layers: LayerMap) -> None:
    """Make one group for each learning rate factor and weight decay. The parameters keep their state."""
    shares = dict(settings.layers)
    owners = layer_of_parameters(network, layers)
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        decay = settings.weight_decay if parameter.dim() > 1 else 0.0  # not for biases and norms
        groups.setdefault((shares.get(owners[name] or "", 1.0), decay), []).append(parameter)
    optimizer.param_groups.clear()
    for (share, decay), parameters in groups.items():
        optimizer.add_param_group({"params": parameters, "lr_share": share, "weight_decay": decay})
