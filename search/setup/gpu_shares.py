"""How many trials share a GPU where the sweep does not say. One small trial leaves a GPU mostly idle."""

from thawtune.spaces.factories import is_factory
from thawtune.spaces.sweep import Sweep
from thawtune.trainables.backend.hardware import GPU_CACHE_SHARE, Allocation, Node
from thawtune.trainables.models.info import ModelInfo, Models

_MOST = 4
# A trial launches kernels on one CPU, and loads and writes on the other.
_CPUS = 2
# There are at least this many rounds of trials, so that later trials can learn from earlier ones and share
# their epochs.
_ROUNDS = 4
_CONTEXT_BYTES = 1.2e9  # CUDA's own, with its libraries' kernels and workspaces
# Weights, gradients, Adam's moments, the starting weights, autocast's copies and a frozen network.
_BYTES_PER_PARAMETER = 28
_SLACK = 1.25  # for the allocator's gaps


def trial_bytes(sweep: Sweep, info: ModelInfo) -> float:
    """Estimate the GPU memory that a trial needs when all layers train on the largest microbatch."""
    value = 4 if sweep.precision in ("fp32", "tf32") else 2
    batch = max(sweep.full_space.extremes("batch_size"))
    return _CONTEXT_BYTES + _SLACK * (_BYTES_PER_PARAMETER * info.parameters + value * batch * info.outputs)


def allocation_for(
    sweep: Sweep, models: Models, trials: float, nodes: list[Node], free_bytes: int
) -> Allocation:
    """Return how many trials share a GPU. `free_bytes` is the free memory of the fullest GPU."""
    asked = sweep.resources
    whole = Allocation.of(sweep.resources, nodes)
    hosts = [node for node in nodes if whole.gpus and whole.workers_on(node)]
    # A factory's model may grow with the config.
    is_known = all(info.outputs and not is_factory(info.name) for info in models.values())
    if asked.gpus is not None or asked.workers > 1 or not hosts or not is_known:
        return whole
    # Ray fills one GPU before the next, so too few trials would leave some idle.
    at_once = min(trials / _ROUNDS, sweep.search.max_concurrent or trials)
    per_gpu = min(
        _MOST,
        at_once / sum(node["GPU"] for node in hosts),
        min(node["CPU"] / node["GPU"] for node in hosts) / (asked.cpus or _CPUS),
        free_bytes * (1 - GPU_CACHE_SHARE) / max(trial_bytes(sweep, info) for info in models.values()),
    )
    return Allocation.of(asked, nodes, max(1, int(per_gpu)))
