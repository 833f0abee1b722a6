"""What the machines have, and what each trial gets of it."""

import contextlib
import math
from dataclasses import dataclass, replace

from thawtune.spaces.errors import InputError
from thawtune.spaces.sweep import Resources

GPU_CACHE_SHARE = 0.25  # of a trial's share of a GPU's memory, for its images and frozen output
CPU_PRECISION = {"fp16": "bf16", "tf32": "fp32"}  # what only a GPU has, and what takes the same room
_MAX_CPUS_PER_GPU = 4
Node = dict[str, float]  # Ray's resources


def _fair_cpus(gpus: float, nodes: list[Node]) -> float:
    """A GPU's part of its node's CPUs, so that CPUs never keep a card idle."""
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
        """`per_card` trials share a GPU, unless the sweep says what each gets."""
        has_gpus = any(node.get("GPU") for node in nodes)
        gpus = resources.gpus
        if gpus is None:  # Ray counts in ten-thousandths
            gpus = math.floor(1e4 / per_gpu) / 1e4 if has_gpus or resources.accelerator else 0
        gpus = min(1, gpus)
        is_provisional = bool(gpus) and not has_gpus and resources.cpus is None
        cpus = resources.cpus or _fair_cpus(gpus, nodes)
        return cls(cpus, gpus, resources.accelerator, resources.workers, is_provisional)

    def on(self, node: Node) -> "Allocation":
        """What a worker uses once it knows its node."""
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
        # A fraction cannot span two cards.
        return min(by_cpus, int(gpus * int(1 / self.gpus + 1e-6)))

    def trials_on(self, nodes: list[Node]) -> int:
        return sum(map(self.workers_on, nodes)) // self.workers

    def __str__(self) -> str:
        kind = f" of type {self.accelerator}" if self.accelerator else ""
        cpus = f"1 to {_MAX_CPUS_PER_GPU} CPUs" if self.is_provisional else f"{self.cpus:g} CPU"
        each = cpus + (f" and {self.gpus:.2g} GPU{kind}" if self.gpus else "")
        return each if self.workers == 1 else f"{self.workers} workers with {each} each"


def this_machine() -> Node:
    """What an embedded Ray will find, without starting one."""
    from ray._private.accelerators import NvidiaGPUAcceleratorManager as Gpus
    from ray._private.utils import get_num_cpus

    gpus = Gpus.get_current_node_num_accelerators()
    visible = Gpus.get_current_process_visible_accelerator_ids()
    node: Node = {"CPU": get_num_cpus(), "GPU": gpus if visible is None else min(gpus, len(visible))}
    if node["GPU"] and (kind := Gpus.get_current_node_accelerator_type()):
        node[f"accelerator_type:{kind}"] = 1
    return node


def free_gpu_bytes() -> int:
    """On this machine's fullest GPU. It is 0 where that is unknown, or a card admits one process only."""
    from ray._private.accelerators import NvidiaGPUAcceleratorManager as Gpus
    from ray._private.thirdparty import pynvml as nvml

    with contextlib.ExitStack() as stack, contextlib.suppress(nvml.NVMLError):
        nvml.nvmlInit()
        stack.callback(nvml.nvmlShutdown)
        every = range(nvml.nvmlDeviceGetCount())
        visible = Gpus.get_current_process_visible_accelerator_ids()
        indices = [index for index in every if str(index) in (visible or ())] or every
        cards = [nvml.nvmlDeviceGetHandleByIndex(index) for index in indices]
        if all(nvml.nvmlDeviceGetComputeMode(card) == nvml.NVML_COMPUTEMODE_DEFAULT for card in cards):
            return min((int(nvml.nvmlDeviceGetMemoryInfo(card).free) for card in cards), default=0)
    return 0


def checked_resources(resources: Resources) -> list[str]:
    """Returns warnings. These are no rules of a Sweep, since stored sweeps that break them have to open."""
    gpus = resources.gpus or 0
    workers = resources.workers
    if workers > 1 and 0 < gpus < 1:
        raise InputError(
            f"resources.gpus: with {workers} workers each needs a whole GPU, since NCCL refuses two ranks on "
            f"one card; got {gpus:g}. Set it to 1, or leave out resources.workers."
        )
    if gpus <= 1:
        return []
    return [
        f"resources.gpus is {gpus:g}, but a worker can use one GPU only, so it gets one. To train each trial "
        f"on {gpus * workers:g}, set resources.workers to {gpus * workers:g} and resources.gpus to 1."
    ]


def check_precision(precision: str, has_gpu: bool) -> None:
    if precision in CPU_PRECISION and not has_gpu:
        raise InputError(f"precision: {precision} needs a GPU. Use auto, bf16 or fp32.")


def check_fits(allocation: Allocation, node: Node) -> None:
    if allocation.trials_on([node]):
        return
    short_of_gpus = allocation.gpus * allocation.workers > node["GPU"]
    key = "gpus" if short_of_gpus else "cpus" if allocation.cpus > node["CPU"] else "workers"
    if allocation.accelerator and f"accelerator_type:{allocation.accelerator}" not in node:
        key = "accelerator"
    raise InputError(
        f"resources.{key}: a trial asks for {allocation}, and this machine has {node['CPU']:g} CPUs and "
        f"{node['GPU']:g} GPUs. Ask for less, or join a cluster with --address."
    )
