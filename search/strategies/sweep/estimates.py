"""What a sweep will take in time and disk."""

import random
from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple

from thawtune.search.store.checkpoint_store import always_kept, checkpoint_budget
from thawtune.search.strategies.cost_model import CostModel, decoding_seconds
from thawtune.search.strategies.rungs import Rungs, Shares
from thawtune.search.strategies.sweep.recipes import recipes_of
from thawtune.spaces.backbone import SizedModel
from thawtune.spaces.grid import Grid
from thawtune.spaces.plan import Plan, Stage
from thawtune.spaces.space import Space
from thawtune.spaces.units import duration_text, size_text
from thawtune.trainables.backend.compute import Compute
from thawtune.trainables.backend.hardware import CPU_PRECISION
from thawtune.trainables.cache.cache_budget import stored_rows
from thawtune.trainables.data.splits.similarity import THUMBNAIL_SIDE
from thawtune.trainables.messages.job import Job
from thawtune.trainables.methods.cost import Timings

if TYPE_CHECKING:
    from torch import nn

_START_SECONDS = 12  # Ray, and a worker's imports
_PLANS = 24  # the number of random plans from which a whole search is estimated
Expected = list[tuple[Plan, Stage, float]]  # with how often each is likely to be trained
Work = tuple[list[Plan], Expected]  # some of the plans, and their stages


@dataclass(frozen=True)
class SweepEstimate:
    seconds: float
    run_folder: int  # bytes
    node_cache: int
    is_timed: bool  # else a usual GPU is assumed

    def __str__(self) -> str:
        where = "" if self.is_timed else " on a usual GPU"
        return (
            f"about {duration_text(self.seconds)}{where}, {size_text(self.run_folder)} in the run folder and "
            f"{size_text(self.node_cache)} in the cache"
        )


class Preview(NamedTuple):
    """What a sweep will do, as far as that is known before it starts."""

    plan: Plan  # of one trial
    space: Space
    trials: int
    rungs: Shares
    estimate: SweepEstimate


def _time_networks(
    job: Job, networks: "dict[SizedModel, nn.Module]", timings: Timings, compute: Compute
) -> None:
    """Time each model at its smallest size, with a worker's threads."""
    import copy

    import torch

    from thawtune.trainables.backend.numerics import Numerics, make_channels_last
    from thawtune.trainables.models.latency import image_seconds

    precision = CPU_PRECISION.get(job.sweep.precision, job.sweep.precision)
    numerics = Numerics.choose(precision, job.allocation, job.sweep.own_convolutions)
    threads = torch.get_num_threads()
    torch.set_num_threads(min(threads, compute.threads))
    try:
        for name in job.sweep.model_names:
            model = min(sized for sized in job.models if sized.model == name)
            network = copy.deepcopy(networks[model])
            make_channels_last(network)
            work = sum(job.models[model].multiply_adds)
            timings.forward_times[model] = image_seconds(network, work, model.image_size, numerics)
    finally:
        torch.set_num_threads(threads)


def expected_of_space(job: Job, grid: Grid | None) -> Work:
    """Return a sample of the plans, and their stages with how often each is likely to be trained."""
    sweep = job.sweep
    space = job.sweep.full_space
    rng = random.Random(0)
    count = int(min(sweep.search.trial_limit, len(grid) if grid else space.size))
    if grid and count <= 50 * _PLANS:
        plans = grid.first[:count]
    else:
        configs = (space.build(lambda key, domain: domain.draw(rng), sweep.epochs) for _ in range(_PLANS))
        plans = [job.plan(config) for config in configs]
    recipes = [job.plan(config) for config in recipes_of(job).values()]
    stages = [(plan, stage, 1.0) for plan in recipes for stage in plan.stages]
    rungs = Rungs(sweep.search, sweep.epochs)
    shared: set[int] = set()
    for plan in plans:
        alive = float(count)
        path = hash(plan.start)
        shares = rungs.shares(len(plan.trainable[0]))
        for stage in plan.stages:
            if stage.epoch in shares:  # the first to arrive have no rivals, so a few more go on
                alive = min(alive, shares[stage.epoch] * alive + 1.5)
            path = hash((path, stage.key))
            if path not in shared:
                stages.append((plan, stage, alive / len(plans)))
            if grid and sweep.cache:
                shared.add(path)
    return [*recipes, *plans], stages


def _run_folder_bytes(job: Job, stages: Expected, workers: int) -> int:
    def trained_bytes(plan: Plan, stage: Stage) -> int:
        trained = dict(stage.training.layers if stage.training else ())
        layers = job.model_info(plan.config).layers.layers
        return 4 * sum(layer.size for layer in layers if layer.name in trained)

    written = sum(
        3 * trained_bytes(plan, stage) * times for plan, stage, times in stages
    )  # with Adam's state
    needed = always_kept(workers) * max(trained_bytes(plan, stage) for plan, stage, _ in stages)
    inputs = sum({info.digest: 4 * info.parameters for info in job.models.values()}.values())
    return inputs + int(min(written, max(needed, checkpoint_budget(job, workers))))


def _cache_bytes(job: Job, plans: list[Plan], costs: CostModel) -> int:
    sweep = job.sweep
    catalog = job.catalog
    by_model = {
        job.sized_model(plan.config): size * stored_rows(sweep, catalog, plan.config.train_limit)
        for plan in plans
        if (size := costs.of(plan).cached_bytes())
    }
    frozen = sum(by_model.values())
    sizes = {next(iter(job.models)).image_size, *(sweep.backbone(plan.config).image_size for plan in plans)}
    images = sum(map(len, catalog.splits.values()))
    thumbnails = images * 3 * THUMBNAIL_SIDE**2 if sweep.data.finds_groups else 0
    return frozen + thumbnails + images * sum(3 * size**2 for size in sizes if catalog.decodes_once(size))


def timed_costs(job: Job, networks: "dict[SizedModel, nn.Module]", compute: Compute) -> CostModel:
    from thawtune.trainables.backend.numerics import gains_by_bf16

    sweep = job.sweep
    is_cpu = compute.device == "cpu"
    is_full = sweep.precision in ("fp32", "tf32")
    is_full |= sweep.precision == "auto" and is_cpu and not gains_by_bf16("cpu")
    timings = Timings(job, compute, decoding_seconds(job.catalog), 4 if is_full else 2)
    if is_cpu:
        _time_networks(job, networks, timings, compute)
    return CostModel(timings)


def estimate(costs: CostModel, plans: list[Plan], stages: Expected) -> SweepEstimate:
    job = costs.timings.job
    compute = costs.timings.compute
    work = sum(costs.of(plan).epoch(stage) * times for plan, stage, times in stages)
    setups: dict[SizedModel, float] = {}  # the longest of each model
    for plan in plans:
        model = job.sized_model(plan.config)
        setups[model] = max(setups.get(model, 0.0), costs.of(plan).setup())
    longest = max(costs.of(plan).total() for plan in plans[:3])
    wall = max(longest, (work + compute.nodes * sum(setups.values())) / compute.workers)
    wall = _START_SECONDS + min(wall, job.sweep.search.time_budget or wall)
    run_folder = _run_folder_bytes(job, stages, compute.workers)
    return SweepEstimate(wall, run_folder, _cache_bytes(job, plans, costs), compute.device == "cpu")
