"""Checks that the installed PyTorch supports the GPU, and says what to do if it does not."""

import re
from collections.abc import Iterable

import torch

from thawtune.spaces.errors import InputError

Capability = tuple[int, int]


def _builds(architectures: Iterable[str]) -> list[tuple[str, Capability, str]]:
    """Parse architecture names such as sm_86, sm_90a and compute_120."""
    found = (re.fullmatch(r"(sm|compute)_(\d+)(\d)([a-z]?)", name) for name in architectures)
    return [(m[1], (int(m[2]), int(m[3])), m[4]) for m in found if m]


def _runs_on(capability: Capability, kind: str, version: Capability, suffix: str) -> bool:
    """Return whether a build runs on a GPU with this capability.

    Machine code runs within its major version, PTX on any later GPU, and a build with `a` on one version
    only.
    """
    if suffix == "a":
        return version == capability
    return version <= capability and (version[0] == capability[0] or (kind, suffix) == ("compute", ""))


def incompatibility(name: str, capability: Capability, architectures: Iterable[str]) -> str | None:
    builds = _builds(architectures)  # none for AMD's GPUs
    if not builds or any(_runs_on(capability, *build) for build in builds):
        return None
    versions = sorted(version for _, version, _ in builds)
    oldest, newest, own = (f"{major}.{minor}" for major, minor in (versions[0], versions[-1], capability))
    fix = "the current PyTorch with `make install TORCH=current`"
    if capability < versions[0]:
        fix = "the pinned PyTorch, which supports older GPUs, with `make install TORCH=pinned`"
    return (
        f"PyTorch {torch.__version__} does not support the {name}: it is built for compute capabilities "
        f"{oldest} to {newest}, and the GPU has {own}. Install {fix}, or stay on the CPU by setting "
        "CUDA_VISIBLE_DEVICES to an empty value."
    )


def best_device() -> str:
    """Return "cuda" if there is a GPU, and else "cpu".

    An unsupported GPU is refused here. CUDA itself would only report "no kernel image", and much later.
    """
    if not torch.cuda.is_available():
        return "cpu"
    name = torch.cuda.get_device_name()
    capability = torch.cuda.get_device_capability()
    if problem := incompatibility(name, capability, torch.cuda.get_arch_list()):
        raise InputError(problem)
    return "cuda"


def why_no_cuda() -> str:
    """Return the note for a worker that was given a GPU but finds none."""
    if torch.version.cuda is None:
        fix = "This build of PyTorch has no CUDA; `make install` brings one that has."
    else:
        fix = (
            f"`nvidia-smi` must show the GPU, and CUDA {torch.version.cuda.partition('.')[0]} or later. "
            "If it shows an earlier one, update NVIDIA's driver."
        )
    return f"A trial was given a GPU, but PyTorch finds no CUDA device there, so it uses the CPU. {fix}"
