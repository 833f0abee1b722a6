"""The private names of PyTorch and torchmetrics that thawtune needs. None has a public equivalent."""

from typing import Any

import torch
from torch import nn
from torch.autograd import forward_ad
from torch.nn.modules.batchnorm import _BatchNorm

BatchNorm = _BatchNorm  # the base of every BatchNorm class, also of those that other libraries define


def cpu_has_avx512_bf16() -> bool:
    return bool(torch.cpu._is_avx512_bf16_supported())


def cpu_has_amx() -> bool:
    return bool(torch.cpu._is_amx_tile_supported())


def cpu_has_fp16() -> bool:
    return bool(torch.ops.mkldnn._is_mkldnn_fp16_supported())


def is_in_functional_transform() -> bool:
    """Return whether torch.func or forward-mode differentiation is active."""
    return bool(torch._C._are_functorch_transforms_active() or forward_ad._current_level >= 0)


def times_changed(tensor: torch.Tensor) -> int:
    """Return a count that rises with each change in place, except for one through `tensor.data`."""
    return 0 if tensor.is_inference() else tensor._version


def forward_hook_count(module: nn.Module) -> int:
    return len(module._forward_hooks) + len(module._forward_pre_hooks)


def remove_gradient_hooks(ddp: nn.parallel.DistributedDataParallel) -> None:
    """Stop a DDP wrapper from averaging gradients, so that another can take its place."""
    ddp._remove_autograd_hooks()


def reset_compute_groups(collection: Any) -> None:
    """Make a MetricCollection find out again which of its metrics share their state."""
    collection._groups_checked = False


class ChannelsLastAdamW(torch.optim.AdamW):
    """AdamW that gives the fused CPU kernel its tensors in memory order.

    Otherwise that kernel copies every channels_last weight, gradient and moment twice in each step.
    """

    def _init_group(self, group: dict[str, Any], *lists: Any) -> Any:
        result = super()._init_group(group, *lists)
        for index, parameter in enumerate(lists[0]):
            if parameter.dim() == 4 and not parameter.is_contiguous() and parameter.device.type == "cpu":
                for tensors in lists[:4]:
                    tensors[index] = tensors[index].permute(0, 2, 3, 1)
        return result


def move_towards(tensors: list[torch.Tensor], targets: list[torch.Tensor], share: float) -> None:
    """Move each tensor this share of the way to its target, in place. On a GPU that takes few kernels."""
    torch._foreach_lerp_(tensors, targets, share)
