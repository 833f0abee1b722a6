"""The fused optimizers of a trial."""

from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer

from thawtune.spaces.layers import LayerMap
from thawtune.spaces.plan import TrainSettings
from thawtune.trainables.algorithms.layer_freezer import layer_of_parameters


class AdamW(torch.optim.AdamW):
    """Hands the CPU's fused kernel its tensors in memory order.

    That kernel copies every channels_last weight, gradient and moment there and back at each step.
    """

    def _init_group(self, group: dict[str, Any], *lists: Any) -> Any:
        result = super()._init_group(group, *lists)
        for index, parameter in enumerate(lists[0]):
            if parameter.dim() == 4 and not parameter.is_contiguous() and parameter.device.type == "cpu":
                for tensors in lists[:4]:
                    tensors[index] = tensors[index].permute(0, 2, 3, 1)
        return result


def new_optimizer(settings: TrainSettings | None, network: nn.Module) -> Optimizer:
    """Without settings, one that only holds the parameters until something trains."""
    if settings is None:
        return torch.optim.SGD(network.parameters())
    if settings.optimizer == "sgd":
        return torch.optim.SGD(network.parameters(), settings.lr.peak, settings.momentum or 0, fused=True)
    return AdamW(network.parameters(), settings.lr.peak, fused=True)


def regroup(optimizer: Optimizer, settings: TrainSettings, network: nn.Module, layers: LayerMap) -> None:
    """One group for each share of the learning rate and weight decay. The parameters keep their state."""
    shares = dict(settings.layers)
    owners = layer_of_parameters(network, layers)
    groups: dict[tuple[float, float], list[nn.Parameter]] = {}
    for name, parameter in network.named_parameters():
        decay = settings.weight_decay if parameter.dim() > 1 else 0.0  # not for biases and norms
        groups.setdefault((shares.get(owners[name] or "", 1.0), decay), []).append(parameter)
    optimizer.param_groups.clear()
    for (share, decay), parameters in groups.items():
        optimizer.add_param_group({"params": parameters, "lr_share": share, "weight_decay": decay})
