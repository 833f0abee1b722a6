"""The workers that a sweep has, and how fast they are at a guess."""

from dataclasses import dataclass, replace

from thawtune.spaces.sweep import MAX_TRIALS, Sweep
from thawtune.trainables.backend.hardware import Allocation, Node

MULTIPLY_ADDS_A_SECOND = {"cpu": 45e9, "cuda": 5e12}  # until something has been timed
_SERIAL = 0.17  # the share of a step that more threads do not speed up
# A refit that overruns is lost, so it gets a high share: that of bf16 with RandAugment and large checkpoints.
_SERIAL_IN_LAST_STEPS = 0.35
_MAX_THREADS = 16  # one trial gains little from more
_MAX_CPU_DDP_SCALE = 16  # with more, gloo's exchange of gradients costs all that the added ranks gain


def _speed_up(threads: int, serial: float = _SERIAL) -> float:
    return 1 / (serial + (1 - serial) / threads)


def _whole_gpus(given: Allocation, sweep: Sweep, nodes: list[Node]) -> Allocation:
    """Return the allocation with a whole GPU in place of a share, as each rank needs under DDP."""
    if not given.gpus:
        return given
    return Allocation.of(sweep.resources.model_copy(update={"gpus": 1}), nodes)


@dataclass(frozen=True)
class Compute:
    device: str
    workers: int  # trials at a time
    threads: int  # of each
    nodes: int = 1
    spare_threads: int | None = None  # for a last task, where the machine is the sweep's own
    gpu_share: float = 1.0
    # Without spare threads, a refit may train with DDP on up to `ddp_scale` times `ddp_allocation`.
    ddp_scale: int = 1
    ddp_allocation: Allocation | None = None

    @classmethod
    def of(
        cls, sweep: Sweep, nodes: list[Node], is_dedicated: bool, given: Allocation | None = None
    ) -> "Compute":
        """Count the workers on the nodes. `is_dedicated` says that nothing else runs there."""
        given = given or Allocation.of(sweep.resources, nodes)
        workers = max(1, min(given.trials_on(nodes), sweep.search.max_concurrent or MAX_TRIALS))
        threads = max(1, int(given.cpus))
        used = max(1, sum(given.workers_on(node) > 0 for node in nodes))
        device = "cuda" if given.gpus else "cpu"
        compute = cls(device, workers, threads, used, gpu_share=given.gpus or 1.0)
        if is_dedicated and not given.gpus and given.workers == 1:
            spare = min(_MAX_THREADS, int(workers * given.cpus))
            return replace(compute, spare_threads=spare if spare > threads else None)
        if sweep.runs_user_code and given.workers == 1:  # which may not have been written for DDP
            return compute
        whole = _whole_gpus(given, sweep, nodes)
        scale = min(workers, whole.trials_on(nodes), MAX_TRIALS if given.gpus else _MAX_CPU_DDP_SCALE)
        return replace(compute, ddp_scale=max(1, scale), ddp_allocation=whole)

    @property
    def speed(self) -> float:
        """A worker's multiply-adds a second, at a guess."""
        part = _speed_up(self.threads) if self.device == "cpu" else self.gpu_share
        return MULTIPLY_ADDS_A_SECOND[self.device] * part

    @property
    def last_speed_up(self) -> float:
        """How many times as fast as a trial the refit and the test run, with the spare threads."""
        spread = _speed_up(self.spare_threads or self.threads, _SERIAL_IN_LAST_STEPS)
        return spread / _speed_up(self.threads, _SERIAL_IN_LAST_STEPS)
