"""What the machines have, and what each trial gets of it."""

from dataclasses import dataclass

from thawtune.spaces.errors import InputError
from thawtune.spaces.sweep import Resources

_MOST_CPUS_PER_GPU = 4
Node = dict[str, float]  # Ray's resources


@dataclass(frozen=True)
class Allocation:
    """What one worker of a trial gets."""

    cpus: float
    gpus: float
    accelerator: str | None
    workers: int

    @classmethod
    def of(cls, resources: Resources, nodes: list[Node]) -> "Allocation":
        with_gpus = [node for node in nodes if node.get("GPU")]
        gpus, cpus = resources.gpus, resources.cpus
        if gpus is None:
            gpus = 1 if with_gpus or resources.accelerator else 0
        if cpus is None:
            # A GPU's fair part of its node's CPUs, so that CPUs never keep a card idle.
            fair = min((node.get("CPU", 0) * gpus / node["GPU"] for node in with_gpus), default=0)
            cpus = min(_MOST_CPUS_PER_GPU, int(fair)) or fair or 1
        return cls(cpus, gpus, resources.accelerator, resources.workers)

    def workers_on(self, node: Node) -> int:
        if self.accelerator and f"accelerator_type:{self.accelerator}" not in node:
            return 0
        by_cpus, gpus = int(node.get("CPU", 0) / self.cpus + 1e-6), node.get("GPU", 0)
        if not self.gpus:
            return by_cpus
        # A fraction cannot span two cards.
        return min(by_cpus, int(gpus // self.gpus if self.gpus >= 1 else gpus * int(1 / self.gpus + 1e-6)))

    def trials_on(self, nodes: list[Node]) -> int:
        return sum(map(self.workers_on, nodes)) // self.workers

    def __str__(self) -> str:
        kind = f" of type {self.accelerator}" if self.accelerator else ""
        each = f"{self.cpus:g} CPU" + (f" and {self.gpus:g} GPU{kind}" if self.gpus else "")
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
