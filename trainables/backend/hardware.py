"""Finds what the machines have, and decides what each trial gets."""

import contextlib
import math
from dataclasses import dataclass, replace

from thawtune.spaces.errors import InputError
from thawtune.spaces.sweep import Resources
from thawtune.trainables.internals import ray_internals

GPU_CACHE_SHARE = 0.25  # of a trial's share of a GPU's memory, for its images and frozen output
CPU_PRECISION = {"fp16": "bf16", "tf32": "fp32"}  # for each GPU-only precision, one of equal size
_MAX_CPUS_PER_GPU = 4
Node = dict[str, float]  # Ray's resources


def _fair_cpus(gpus: float, nodes: list[Node]) -> float:
    """Return a GPU's share of its node's CPUs, so that a lack of CPUs never leaves a GPU idle."""
    fair = min((node.get("CPU", 0) * gpus / node["GPU"] for node in nodes if node.get("GPU")), default=0)
    return min(_MAX_CPUS_PER_GPU, int(fair + 1e-2)) or fair or 1


@dataclass(frozen=True)
class Allocation:
    """What one worker of a trial gets."""

    cpus: float
    gpus: float
    accelerator: str | None
    workers: int
    # No node has a GPU yet. To reserve several CPUs could rule out the only kind that the autoscaler has.
    is_provisional: bool = False

    @classmethod
    def of(cls, resources: Resources, nodes: list[Node], per_gpu: int = 1) -> "Allocation":
        """Fill in what `resources` leaves open. By default, `per_gpu` trials share one GPU."""
        has_gpus = any(node.get("GPU") for node in nodes)
        gpus = resources.gpus
        if gpus is None:  # Ray counts in ten-thousandths
            gpus = math.floor(1e4 / per_gpu) / 1e4 if has_gpus or resources.accelerator else 0
        is_provisional = bool(gpus) and not has_gpus and resources.cpus is None
        cpus = resources.cpus or _fair_cpus(gpus, nodes)
        return cls(cpus, gpus, resources.accelerator, resources.workers, is_provisional)

    def on(self, node: Node) -> "Allocation":
        """Return what a worker uses once it knows its node."""
        if not self.is_provisional:
            return self
        return replace(self, cpus=_fair_cpus(self.gpus, [node]), is_provisional=False)

    def workers_on(self, node: Node) -> int:
        if self.accelerator and f"accelerator_type:{self.accelerator}" not in node:
            return 0
        by_cpus = int(node.get("CPU", 0) / self.cpus + 1e-6)
        gpus = node.get("GPU", 0)
        if not self.gpus:
            return by_cpus
        # A fraction cannot span two GPUs.
        return min(by_cpus, int(gpus * int(1 / self.gpus + 1e-6)))

    def trials_on(self, nodes: list[Node]) -> int:
        return sum(map(self.workers_on, nodes)) // self.workers

    def __str__(self) -> str:
        kind = f" of type {self.accelerator}" if self.accelerator else ""
        cpus = f"1 to {_MAX_CPUS_PER_GPU} CPUs" if self.is_provisional else f"{self.cpus:g} CPU"
        each = cpus + (f" and {self.gpus:.2g} GPU{kind}" if self.gpus else "")
        return each if self.workers == 1 else f"{self.workers} workers with {each} each"


def this_machine() -> Node:
    """Return the resources that an embedded Ray will find, without starting one."""
    node: Node = {"CPU": ray_internals.cpu_count(), "GPU": ray_internals.gpu_count()}
    gpu_type = ray_internals.gpu_type() if node["GPU"] else None
    if gpu_type:
        node[f"accelerator_type:{gpu_type}"] = 1
    return node


def free_gpu_bytes() -> int:
    """Return the free memory of this machine's fullest GPU.

    It is 0 if that is unknown, or if a GPU admits only one process.
    """
    import pynvml

    with contextlib.ExitStack() as stack, contextlib.suppress(pynvml.NVMLError):
        pynvml.nvmlInit()
        stack.callback(pynvml.nvmlShutdown)
        installed = range(pynvml.nvmlDeviceGetCount())
        visible = ray_internals.visible_gpu_ids() or ()
        indices = [index for index in installed if str(index) in visible] or installed
        gpus = [pynvml.nvmlDeviceGetHandleByIndex(index) for index in indices]
        if all(pynvml.nvmlDeviceGetComputeMode(gpu) == pynvml.NVML_COMPUTEMODE_DEFAULT for gpu in gpus):
            return min((int(pynvml.nvmlDeviceGetMemoryInfo(gpu).free) for gpu in gpus), default=0)
    return 0


def check_resources(resources: Resources) -> None:
    """Refuse ranks that share a GPU. `Sweep` does not check this, since stored sweeps have to open."""
    gpus = resources.gpus or 0
    if resources.workers > 1 and 0 < gpus < 1:
        raise InputError(
            f"resources.gpus: with {resources.workers} workers each needs a whole GPU, since NCCL refuses "
            f"two ranks on one GPU; got {gpus:g}. Set it to 1, or leave out resources.workers."
        )


def check_precision(precision: str, has_gpu: bool) -> None:
    if precision in CPU_PRECISION and not has_gpu:
        raise InputError(f"precision: {precision} needs a GPU. Use auto, bf16 or fp32.")


def check_fits(allocation: Allocation, node: Node) -> None:
    if allocation.trials_on([node]):
        return
    if allocation.accelerator and f"accelerator_type:{allocation.accelerator}" not in node:
        key = "accelerator"
    elif allocation.gpus * allocation.workers > node["GPU"]:
        key = "gpus"
    elif allocation.cpus > node["CPU"]:
        key = "cpus"
    else:
        key = "workers"
    raise InputError(
        f"resources.{key}: a trial asks for {allocation}, and this machine has {node['CPU']:g} CPUs and "
        f"{node['GPU']:g} GPUs. Request less, or join a cluster with --address."
    )
