"""The fused optimizers of a trial."""

from typing import Any

import torch

from thawtune.spaces.config import Config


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


def new_optimizer(config: Config, network: torch.nn.Module) -> torch.optim.Optimizer:
    if config.optimizer == "sgd":
        return torch.optim.SGD(network.parameters(), config.lr, config.momentum, fused=True)
    return AdamW(network.parameters(), config.lr, fused=True)
