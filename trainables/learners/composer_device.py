"""A Composer Trainer whose steps only queue work for the GPU, so that the host can run ahead of it.

Composer's own sends its counters to the device and reads them back, with the loss, seven times a step.
"""

import datetime
import platform
from collections.abc import Callable
from typing import Any

import torch
from composer import Trainer
from composer.devices import Device, DeviceCPU, DeviceGPU
from composer.utils import collect_env, dist

from thawtune.trainables.backend.numerics import Numerics
from thawtune.trainables.backend.transfers import to_device
from thawtune.trainables.patches import patched

# Composer's count of a batch's samples, and its flag for the loader's end.
_COUNTERS = {(torch.int64, ()), (torch.uint8, (1,))}


class Gpu(DeviceGPU):
    def tensor_to_device(self, tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_cpu:
            return super().tensor_to_device(tensor)
        # Under DDP they are added up by NCCL, which takes nothing from the host.
        stays = (tensor.dtype, tuple(tensor.shape)) in _COUNTERS and dist.get_world_size() == 1
        return tensor if stays else to_device(tensor, str(self._device))


def composer_device(numerics: Numerics) -> Device:
    """Left to itself, Composer would turn TF32 on for the whole process."""
    return DeviceCPU() if numerics.device == "cpu" else Gpu(allow_tf32=numerics.precision == "tf32")


class QueueingTrainer(Trainer):
    def __init__(self, on_loss: Callable[[torch.Tensor], None], logs_loss: bool, **settings: Any) -> None:
        """`on_loss` gets this rank's loss of each batch, still on the device.

        With `logs_loss` Composer also reads it after each step, for loggers and `state.total_loss_dict`.
        """
        self._on_loss = on_loss
        self._logs_loss = logs_loss
        # Composer asks for the processor's name, through a process that takes a second, and never uses it.
        with patched(collect_env, get_cpu_model=platform.machine):
            super().__init__(**settings)

    def _use_closures(self) -> bool:
        return False  # the closure returns the loss as a number

    def _train_batch(self, use_grad_scaling: bool) -> Any:
        losses = super()._train_batch(use_grad_scaling)
        self._on_loss(losses["loss/train/total"].clone())  # Composer adds the ranks' up in place
        return losses if self._logs_loss else None

    def _accumulate_time_across_ranks(
        self, num_samples: int | float, num_tokens: int, batch_time: datetime.timedelta
    ) -> tuple[int, int, datetime.timedelta]:
        if dist.get_world_size() == 1:
            return int(num_samples), num_tokens, batch_time
        return super()._accumulate_time_across_ranks(num_samples, num_tokens, batch_time)
