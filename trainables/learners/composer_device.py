"""A Composer device that keeps Composer's counters on the host, so that reading them never waits."""

import torch
from composer.devices import Device, DeviceCPU, DeviceGPU
from composer.utils import dist

from thawtune.trainables.backend.numerics import Numerics
from thawtune.trainables.backend.transfers import to_device

# Composer's count of a batch's samples, and its flag for the loader's end.
_COUNTERS = {(torch.int64, ()), (torch.uint8, (1,))}


class Gpu(DeviceGPU):
    def __init__(self, numerics: Numerics) -> None:
        super().__init__(allow_tf32=numerics.precision == "tf32")
        self._numerics = numerics

    def tensor_to_device(self, tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_cpu:
            return super().tensor_to_device(tensor)
        # Under DDP they are added up by NCCL, which takes nothing from the host.
        stays = (tensor.dtype, tuple(tensor.shape)) in _COUNTERS and dist.get_world_size() == 1
        return tensor if stays else to_device(tensor, self._numerics.device)


def composer_device(numerics: Numerics) -> Device:
    """Return the device for a Trainer. Composer's default would turn TF32 on for the whole process."""
    return DeviceCPU() if numerics.device == "cpu" else Gpu(numerics)
