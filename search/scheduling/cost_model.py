"""How long a plan will take on one worker, from its multiply-adds and from the epochs that were timed."""

import functools
import statistics
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from thawtune.search.store.records import Trial
from thawtune.spaces.config import Config
from thawtune.spaces.plan import Plan, Stage
from thawtune.spaces.sweep import MAX_TRIALS, Sweep
from thawtune.trainables.backend.hardware import Allocation, Node
from thawtune.trainables.cache import cache_budget
from thawtune.trainables.messages.job import Job

# Until something has been timed.
MULTIPLY_ADDS_A_SECOND = {"cpu": 45e9, "cuda": 5e12}
_EPOCH_SECONDS = 0.1
_STEP_SECONDS = 0.01
_TRIAL_SECONDS = 1.0  # beside the arithmetic
_SECONDS_PER_TRAINED_PARAMETER = 3e-8  # to write it and its optimizer state in each epoch
_TIMING_SECONDS = 1.0  # for a probe to time its model
_DISTORTING_SECONDS = 5e-4  # RandAugment on one image
COLD_SECONDS = 5.0  # for a worker to load Composer, or a model that is new to it
_SERIAL = 0.17  # the share of a step that more threads do not speed up
_MAX_THREADS = 16  # past which one trial gains little
# Of frozen output: the backbone, the fit, the limit, the split, and whether it is mirrored.
Table = tuple[str, str | None, int | None, str, bool]
Decoded = tuple[str, str | None, int | None, str]  # the same, of images


def _deepest(cuts: Iterable[int], frozen: int) -> int:
    return max((layers_before for layers_before in cuts if layers_before <= frozen), default=0)


def _speed_up(threads: int) -> float:
    return 1 / (_SERIAL + (1 - _SERIAL) / threads)


@dataclass(frozen=True)
class Compute:
    """What a sweep has to work with."""

    device: str
    workers: int  # trials at a time
    threads: int  # of each
    nodes: int = 1
    spare_threads: int | None = None  # for a last task, where the machine is the sweep's own
    gpu_share: float = 1.0

    @classmethod
    def of(
        cls, sweep: Sweep, nodes: list[Node], is_dedicated: bool, given: Allocation | None = None
    ) -> "Compute":
        """`is_own` says that nothing else runs on the nodes."""
        given = given or Allocation.of(sweep.resources, nodes)
        workers = max(1, min(given.trials_on(nodes), sweep.search.max_concurrent or MAX_TRIALS))
        threads = max(1, int(given.cpus))
        may_spread = is_dedicated and not given.gpus and given.workers == 1
        spare = min(_MAX_THREADS, int(workers * given.cpus)) if may_spread else 0
        used = max(1, sum(given.workers_on(node) > 0 for node in nodes))
        device = "cuda" if given.gpus else "cpu"
        return cls(device, workers, threads, used, spare if spare > threads else None, given.gpus or 1.0)

    @property
    def speed(self) -> float:
        """A worker's multiply-adds a second, at a guess."""
        part = _speed_up(self.threads) if self.device == "cpu" else self.gpu_share
        return MULTIPLY_ADDS_A_SECOND[self.device] * part

    @property
    def last_speed_up(self) -> float:
        return _speed_up(self.spare_threads or self.threads) / _speed_up(self.threads)


class CostModel:
    def __init__(self, job: Job, compute: Compute, decoding: float = 0.0, value_bytes: int = 4) -> None:
        """`decoding` is the time that one image file takes."""
        self._job = job
        self._compute = compute
        self._decoding = decoding
        self._value_bytes = value_bytes
        self.forward_times: dict[str, float] = {}  # of one image, by backbone
        # Real seconds over reckoned ones, by backbone and checkpoint.
        self._ratios: dict[str, dict[str, float]] = defaultdict(dict)
        self._tables: set[Table] = set()
        self._decoded: set[Decoded] = set()
        self._warmed: dict[tuple[str, bool], set[int]] = defaultdict(set)  # trials, by model and by probe
        self._cuts = functools.cache(self._cached_cuts)
        self._plans: dict[int, Plan] = {}

    def plan_of(self, trial: Trial) -> Plan:
        if trial.trial not in self._plans:
            self._plans[trial.trial] = self._job.plan(trial.full_config)
        return self._plans[trial.trial]

    def learn(self, trials: Iterable[Trial]) -> None:
        for trial in sorted((t for t in trials if t.history), key=lambda t: t.role != "probe"):
            config = (plan := self.plan_of(trial)).config
            if config.probe and (speed := trial.history[0].images_per_second):
                self.forward_times[config.backbone] = 1 / speed
            if self._compute.nodes == 1 and not trial.history[0].reused:  # else the next may run elsewhere
                self._tables |= self.tables(plan, False)
                self._decoded |= self._decodings(config)
            self._warmed[config.model, config.probe].add(trial.trial)
            ratios = self._ratios[config.backbone]
            for stage, epoch in list(zip(plan.stages, trial.history, strict=False))[1:]:  # the first sets up
                if not (epoch.reused or epoch.recomputed or epoch.checkpoint in ratios):
                    ratios[epoch.checkpoint] = epoch.seconds / self._reckoned(config, stage, False)

    def _work(self, backbone: str) -> float:
        return max(1, sum(self._job.models[backbone].multiply_adds))

    def forward(self, backbone: str) -> float:
        """One image. An untimed backbone goes by the largest timed one, of the same model if possible."""
        if backbone in self.forward_times:
            return self.forward_times[backbone]
        models = self._job.models
        like = max(
            self.forward_times,
            key=lambda b: (models[b].name == models[backbone].name, self._work(b)),
            default=None,
        )
        speed = self._compute.speed if like is None else self._work(like) / self.forward_times[like]
        return self._work(backbone) / speed

    def _cached_cuts(self, backbone: str, limit: int | None) -> dict[int, int]:
        """The bytes of an image at each cut that is kept, by the layers before it."""
        job = self._job
        info = self._job.models[backbone]
        paying = job.cuts(backbone, limit) if job.sweep.cache else ()
        values = zip(info.cuts, info.cut_values, strict=False)
        cuts = [(cut.layers_before, count * self._value_bytes) for cut, count in values if cut in paying]
        budget = cache_budget.share_of_budget(job.sweep, job.models, backbone)
        rows = cache_budget.stored_rows(job.sweep, job.catalog, limit)
        kept = cache_budget.fitting([size for _, size in cuts], budget, rows)
        return dict(cuts[len(cuts) - kept :])

    def cached_bytes(self, config: Config) -> int:
        """Of one image. A grid stores only the cuts that it uses."""
        cuts = self._cuts(config.backbone, config.train_limit)
        depths = self._job.frozen_depths
        used = cuts if depths is None else {_deepest(cuts, depth) for depth in depths}
        return sum(cuts.get(at, 0) for at in used)

    def _cut(self, config: Config, stage: Stage) -> int:
        depth = cache_budget.frozen_depth(stage, self._job.models[config.backbone].layers)
        return _deepest(self._cuts(config.backbone, config.train_limit), depth)

    def _views(self, config: Config) -> int:
        sweep = self._job.sweep
        has_transform = sweep.transform is not None and not config.probe
        return cache_budget.training_views(sweep.input_spec(config).augment, has_transform)

    def tables(self, plan: Plan, with_val: bool) -> set[Table]:
        config = plan.config
        if not self._cut(config, plan.stages[0]):
            return set()
        views = range(self._views(config))
        name = config.backbone
        parts = [("train", view) for view in views] + [("val", view) for view in (views if with_val else [0])]
        return {(name, config.fit, config.train_limit, split, bool(view)) for split, view in parts}

    @staticmethod
    def _decodings(config: Config) -> set[Decoded]:
        limits = {"train": config.train_limit, "val": None}
        return {(config.backbone, config.fit, limit, split) for split, limit in limits.items()}

    def images(self, split: str, limit: int | None) -> int:
        count = len(self._job.catalog.splits.get(split, ()))
        return min(count, limit or count) if split == "train" else count

    def _reckoned(self, config: Config, stage: Stage, with_val: bool) -> float:
        info = self._job.models[config.backbone]
        cut = self._cut(config, stage)
        views = self._views(config)
        each = self.forward(config.backbone) / self._work(config.backbone)
        work = info.multiply_adds
        is_decoded = self._job.catalog.decodes_once(self._job.sweep.input_spec(config).image_size)
        decoding = 0 if is_decoded else self._decoding
        val = self.images("val", None)
        seconds = _EPOCH_SECONDS + (0 if with_val else val * (each * sum(work[cut:]) + decoding * (not cut)))
        if stage.training is None:
            return seconds
        images = self.images("train", config.train_limit) + with_val * val
        start = cut if views else 0
        seconds += images * (each * sum(work[start:]) + decoding * (not start))
        if config.probe:  # the solver's passes: on a sample for each penalty, and then on all
            rows = 120 * (4 * min(images, 5000) + images)
            if with_val:  # and on the folds that it is calibrated on
                rows += 120 * max(2 * images, 8 * min(images, 2000))
            return seconds + rows * info.layers.layers[-1].size / self._compute.speed + _TIMING_SECONDS
        trained = dict(stage.training.layers)
        first = next((i for i, layer in enumerate(info.layers.layers) if layer.name in trained), len(work))
        parameters = sum(layer.size for layer in info.layers.layers if layer.name in trained)
        distorting = _DISTORTING_SECONDS * self._job.sweep.input_spec(config).augment.startswith("strong")
        seconds += images * (
            2 * each * sum(work[first:]) + distorting + _STEP_SECONDS / stage.training.batch_size
        )
        return seconds / self._job.allocation.workers + parameters * _SECONDS_PER_TRAINED_PARAMETER

    def epoch(self, config: Config, stage: Stage, with_val: bool = False) -> float:
        models = self._job.models
        name = config.backbone
        ratios = list(self._ratios[name].values()) or [
            ratio
            for b, own in self._ratios.items()
            if models[b].name == config.model
            for ratio in own.values()
        ]
        ratio = statistics.median(ratios[-20:]) if ratios and not config.probe else 1.0
        return ratio * self._reckoned(config, stage, with_val)

    def setup(self, plan: Plan, with_val: bool = False) -> float:
        """Decoding at a new size, and the frozen output that no trial has left behind."""
        is_cold = len(self._warmed[plan.config.model, plan.config.probe]) < self._compute.workers
        seconds = _TRIAL_SECONDS + COLD_SECONDS / 2 * (is_cold and not with_val)
        for backbone, _, limit, split, _ in self.tables(plan, with_val) - self._tables:
            seconds += self.images(split, limit) * self.forward(backbone)
        unseen = self._decodings(plan.config) - self._decoded
        return seconds + self._decoding * sum(self.images(split, limit) for _, _, limit, split in unseen)

    def total(self, plan: Plan, with_val: bool = False, epochs: int | None = None) -> float:
        stages = plan.stages[:epochs]
        return self.setup(plan, with_val) + sum(self.epoch(plan.config, stage, with_val) for stage in stages)

    def test(self, backbone: str) -> float:
        count = self.images("test", None)
        return count and _TRIAL_SECONDS + count * (self.forward(backbone) + self._decoding)
