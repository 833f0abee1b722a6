"""The device and precision that a worker computes with."""

import contextlib
import ctypes
import functools
import importlib.metadata
import platform
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from thawtune.spaces.plan import digest
from thawtune.spaces.sweep import Sweep
from thawtune.trainables.backend.cuda_build import best_device
from thawtune.trainables.backend.hardware import Allocation, check_precision
from thawtune.trainables.backend.small_convolutions import SmallConvolutions, is_amd_with_avx512
from thawtune.trainables.internals import torch_internals

_DTYPES = {"bf16": torch.bfloat16, "fp16": torch.float16}
_ARITHMETIC = "0.7.0"  # to be raised by a release that changes the numbers that a stage gives
_LIBRARIES = ("torch", "torchvision", "timm", "composer", "pillow", "numpy")


def has_bf16(device: str) -> bool:
    """Return whether the device computes bf16 natively. Emulated bf16 is slower than fp32."""
    if device == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return torch_internals.cpu_has_avx512_bf16() or torch_internals.cpu_has_amx()


def gains_by_bf16(device: str) -> bool:
    """Return whether bf16 is faster than fp32 on the device.

    Intel's cores with AVX-512 FP16 are fast at bf16 only through AMX, which a hypervisor may hide.
    """
    if device == "cpu" and torch_internals.cpu_has_fp16():
        return torch_internals.cpu_has_amx()
    return has_bf16(device)


def fastest_precision(device: str) -> str:
    if gains_by_bf16(device):
        return "bf16"
    return "fp16" if device == "cuda" else "fp32"


@dataclass(frozen=True)
class Numerics:
    device: str
    precision: str
    threads: int
    own_convolutions: bool = True

    @classmethod
    def of(cls, sweep: Sweep, allocation: Allocation) -> "Numerics":
        return cls.choose(sweep.precision, allocation, sweep.own_convolutions)

    @classmethod
    def choose(cls, precision: str, allocation: Allocation, own_convolutions: bool = True) -> "Numerics":
        device = best_device() if allocation.gpus else "cpu"
        if precision == "auto":
            precision = fastest_precision(device)
        check_precision(precision, has_gpu=device != "cpu")
        return cls(device, precision, max(1, int(allocation.cpus)), own_convolutions)

    @functools.cached_property
    def key(self) -> str:
        """A hash that is equal on workers where the same epoch gives the same numbers."""
        if self.device != "cpu":
            hardware = torch.cuda.get_device_name()
        else:
            hardware = f"{torch.backends.cpu.get_cpu_capability()} {has_bf16('cpu')} {self.threads}"
            hardware += f" {is_amd_with_avx512()} {self.own_convolutions}"
        return digest(self.precision, hardware, [_ARITHMETIC, *map(importlib.metadata.version, _LIBRARIES)])

    def autocast(self) -> contextlib.AbstractContextManager[Any]:
        return autocast(self.device, self.precision, in_trial=True, own_convolutions=self.own_convolutions)

    def tune_process(self) -> None:
        """Set up a process that does nothing but train."""
        torch.set_num_threads(self.threads)
        if self.device != "cpu":  # PyTorch's default is TF32 for convolutions, and not for matrix products
            torch.backends.cuda.matmul.allow_tf32 = self.precision == "tf32"
            torch.backends.cudnn.allow_tf32 = self.precision == "tf32"
            # By default cuDNN may choose algorithms that add up in any order.
            torch.backends.cudnn.deterministic = True
            torch.backends.cudnn.benchmark = False
        if platform.libc_ver()[0] == "glibc":
            # glibc hands large blocks back to the kernel, so every step would page its tensors in again.
            mallopt = ctypes.CDLL(None).mallopt
            trim_threshold = -1
            mmap_max = -4
            mallopt(trim_threshold, 2**30)
            mallopt(mmap_max, 0)


@contextlib.contextmanager
def autocast(
    device: str, precision: str, in_trial: bool = False, own_convolutions: bool = True
) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        if precision in _DTYPES:
            stack.enter_context(torch.autocast(device, _DTYPES[precision]))
        # A graph that a user records keeps plain convolutions, which suit any size and device.
        is_recorded = torch.jit.is_tracing() or torch.compiler.is_compiling()
        if own_convolutions and device == "cpu" and not is_recorded:
            stack.enter_context(SmallConvolutions(in_trial))
        yield


def channels_last(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.to(memory_format=torch.channels_last) if tensor.dim() == 4 else tensor


def make_channels_last(network: torch.nn.Module) -> None:
    """Convert a network in place. `Module.to` would refuse a parameter with five dimensions."""
    for tensor in (*network.parameters(), *network.buffers()):
        tensor.data = channels_last(tensor.data)
