"""Checks a sweep against its data and models. Bad input shows here, before Ray starts."""

import itertools
import random
import uuid
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from thawtune import __version__
from thawtune.search.scheduling.cost_model import Compute
from thawtune.search.scheduling.grid import Grid
from thawtune.search.scheduling.time_budget import with_fit_defaults
from thawtune.search.setup.gpu_shares import allocation_for
from thawtune.search.setup.model_inspector import ModelInspector
from thawtune.search.store.records import Goal, SweepRecord, now
from thawtune.spaces.config import Config, TrialConfig
from thawtune.spaces.domain import Choice
from thawtune.spaces.errors import InputError, suggest
from thawtune.spaces.factories import FACTORY_KEYS, is_factory
from thawtune.spaces.fit_space import largest_size, largest_stated_size
from thawtune.spaces.plan import Plan
from thawtune.spaces.presets import default_space, with_suited_rates
from thawtune.spaces.section import normalize_word
from thawtune.spaces.sweep import Sweep
from thawtune.spaces.unfreeze_schedule import check_patterns
from thawtune.trainables.backend.hardware import Allocation, Node, checked_resources
from thawtune.trainables.cache.cache_budget import frozen_depth
from thawtune.trainables.data.catalog import Catalog, build_catalog, checked_catalog, draft_catalog
from thawtune.trainables.data.loaders.split import images_hash
from thawtune.trainables.data.sources.lister import check_pack_serves, list_data
from thawtune.trainables.data.sources.listing import Listing
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.messages.job import Job, plan_for
from thawtune.trainables.models.info import ModelInfo
from thawtune.trainables.patches import restoring_signal_handlers
from thawtune.trainables.problems.class_scores import METRICS
from thawtune.trainables.user_code import Factories, ShippedCode, import_factories

if TYPE_CHECKING:
    from torch import nn

# Accuracy misleads where the largest class is so many times the smallest, and has this share of the images.
_SKEW = 3
_DOMINANT = 0.4


@dataclass
class PreparedSweep:
    sweep: Sweep
    code_folder: str | None
    listing: Listing
    catalog: Catalog
    factories: Factories
    models: dict[str, ModelInfo]
    goal: Goal
    warnings: list[str]
    networks: "dict[str, nn.Module]" = field(default_factory=dict)  # with their starting weights
    is_reopened: bool = False

    def __post_init__(self) -> None:
        self.grid = Grid(self.sweep, self.compile) if self.sweep.search.algorithm == "grid" else None

    def compile(self, config: Config) -> Plan:
        return plan_for(config, self.sweep, self.models[config.backbone])

    def record(self, location: str) -> SweepRecord:
        return SweepRecord(
            id=uuid.uuid4().hex,
            version=__version__,
            created_at=now(),
            location=location,
            sweep=self.sweep.plain(),
            code_folder=self.code_folder if self.factories else None,
            goal=self.goal,
            classes=self.catalog.classes,
            images={name: len(split) for name, split in self.catalog.splits.items()},
            data_fingerprint=self.catalog.fingerprint,
            models=self.models,
            warnings=self.warnings,
            split_notes=self.catalog.split_notes,
            levels=self.catalog.decoding.levels,
            pages=self.catalog.decoding.pages,
            decoding_rules=self.catalog.decoding.rules,
            image_hashes={name: images_hash(split.entries) for name, split in self.catalog.splits.items()},
        )

    def store_inputs(self, folder: Folder) -> None:
        """Writes the starting weights, and a Dataset's images, where workers and a resume find them."""
        from thawtune.trainables.data.sources.datasets import store_listing
        from thawtune.trainables.io.tensor_files import write_tree
        from thawtune.trainables.models.initial_weights import starting_files

        files: dict[str, Any] = {}
        for name, network in self.networks.items():
            files |= starting_files(self.models[name], network)
        for file, weights in files.items():
            write_tree(folder, file, weights)
        if self.sweep.data.dataset is not None and not self.is_reopened:
            self.listing = store_listing(self.listing, folder)
            first = next(iter(self.models.values()))
            self.catalog = build_catalog(self.listing, self.sweep.data, self.sweep.seed, first)

    def allocation(self, nodes: list[Node], free_gpu_bytes: int) -> Allocation:
        trials: float = self.sweep.search.trial_limit
        if not self.sweep.search.is_fit:
            trials = min(trials, len(self.grid) if self.grid else self.sweep.full_space.size)
        return allocation_for(self.sweep, self.models, trials, nodes, free_gpu_bytes)

    def job(self, sweep_id: str, folder: Folder, allocation: Allocation) -> Job:
        depths = None
        if self.grid is not None and self.grid.is_one_batch:
            stages = {
                (stage.key, plan.config.backbone): (stage, plan.config.backbone)
                for plan in self.grid.first
                for stage in plan.stages
            }
            depths = frozenset(frozen_depth(stage, self.models[m].layers) for stage, m in stages.values())
        plain = Sweep(**self.sweep.plain())
        code = ShippedCode.of(self.factories)
        return Job(plain, sweep_id, folder, self.catalog, self.models, code, allocation, depths)


def prepare(
    sweep: Sweep,
    code_folder: str | None,
    compute: Compute | None = None,
    head_start: Callable[[Sweep, Catalog], None] | None = None,
) -> PreparedSweep:
    """A fit needs its `means`. `head_start` is called after the quick checks, before the slow ones."""
    if sweep.search.is_fit and compute is None:
        raise InputError("search.algorithm: for `fit`, use the command `thawtune fit` on this sweep.")
    warnings = checked_resources(sweep.resources)
    listing = _listing(sweep)
    if compute is not None:
        classes = len({entry.label for entry in listing.entries})
        sweep = with_fit_defaults(sweep, len(listing.entries), classes, compute)
    catalog = draft_catalog(listing, sweep.data, sweep.seed)
    if sweep.data.fit == "auto":
        sweep = _with_suited_fit(sweep, catalog, listing)
        warnings += _fit_notes(sweep)
    factories = import_factories(sweep, code_folder)
    if head_start is not None:
        head_start(sweep, catalog)
    backbones = ModelInspector(sweep, catalog, factories, largest_size=listing.largest_size)
    with restoring_signal_handlers():
        if compute is None:
            backbones.add_all()
        else:
            backbones.add_candidates(compute)
        for info in backbones.models.values():
            _check_space(sweep, info)
        if factories.keys() & set(FACTORY_KEYS):
            from thawtune.trainables.learners.extensions import UserExtensions

            UserExtensions.make(factories, TrialConfig(sweep.full_space.typical(sweep.epochs)))
    models = backbones.models
    catalog = checked_catalog(catalog, listing, sweep.data, next(iter(models.values())))
    if min(map(len, catalog.splits.values())) < sweep.resources.workers:
        raise InputError(f"resources.workers: a split has fewer than {sweep.resources.workers} images.")
    goal = _goal(sweep, list(models.values()))
    warnings += catalog.warnings + backbones.notes + backbones.model_notes
    warnings += _skew(catalog, goal) + _idle_keys(sweep)
    sweep = _with_rates(sweep, models)
    return PreparedSweep(
        sweep, code_folder, listing, catalog, factories, models, goal, warnings, backbones.networks
    )


def _listing(sweep: Sweep) -> Listing:
    """A pack or a stored Dataset has to serve every size and fit of the space."""
    # On a pack, a fit keeps to the sizes that it holds.
    size = largest_stated_size(sweep) if sweep.data.dataset is None else largest_size(sweep)
    listing = list_data(sweep.data.model_copy(update={"image_size": size}))
    for fit in filter(None, sweep.full_space.extremes("fit")):
        check_pack_serves(listing, size, fit)
    return listing


def _with_suited_fit(sweep: Sweep, catalog: Catalog, listing: Listing) -> Sweep:
    """Settles `data.fit: auto`. Where the images are far from square, a fit's first probes try each way."""
    changes: dict[str, Any] = {"data": sweep.data.model_copy(update={"fit": catalog.fit})}
    is_open = sweep.search.is_fit and not sweep.full_space.has("fit") and listing.packed_as is None
    if is_open and catalog.fit != "crop":
        fits = dict.fromkeys((catalog.fit, "stretch", "pad", "crop"))
        changes["space"] = sweep.full_space.with_domains(fit=Choice(*fits))
    return sweep.model_copy(update=changes)


def _fit_notes(sweep: Sweep) -> list[str]:
    if sweep.data.fit == "crop" or sweep.full_space.has("fit"):
        return []
    return [f"Many images are far from square, so they are kept whole, by data.fit: {sweep.data.fit}."]


def _with_rates(sweep: Sweep, models: dict[str, ModelInfo]) -> Sweep:
    space = sweep.space or default_space(sweep.epochs)
    if sweep.search.is_fit:  # its own rates suit each backbone
        return sweep
    rates = {info.name: info.rates for info in models.values()}
    asked = [float(str(config["lr"])) for config in sweep.start_with if "lr" in config]
    return sweep.model_copy(update={"space": with_suited_rates(space, rates, asked)})


def _check_space(sweep: Sweep, info: ModelInfo) -> None:
    space = sweep.full_space
    for key in ("unfreeze_layers_must_include", "always_trainable"):
        for unit, pattern in itertools.product(space.extremes("unfreeze_unit"), space.extremes(key)):
            check_patterns(Config(unfreeze_unit=unit, **{key: pattern}), info.layers)
    for key, neutral in (("label_smoothing", 0), ("class_weights", "none")):
        if info.own_loss and space.extremes(key) != [neutral]:
            raise InputError(
                f"space.{key}: {info.name} is a ComposerModel with its own loss, beyond this key's reach. "
                "Declare a key under space.custom and read it in the factory."
            )


def _goal(sweep: Sweep, models: list[ModelInfo]) -> Goal:
    search = sweep.search
    known = dict[str, bool | None](METRICS)
    if not search.is_fit and not any(
        sweep.full_space.extremes("probe")
    ):  # a probe has the built-in ones alone
        known |= {k: up for k, up in models[0].own_metrics.items() if all(k in m.own_metrics for m in models)}

    def bare(name: str) -> str:
        return str(normalize_word(name)).removeprefix("val_").replace("_", "").replace("top5accuracy", "top5")

    exact = search.metric.removeprefix("val_")
    name = exact if exact in known else next((k for k in known if bare(k) == bare(search.metric)), None)
    if name is None:
        hint = suggest(search.metric, [f"val_{name}" for name in known])
        raise InputError(f"search.metric: unknown metric '{search.metric}'. {hint}")
    maximise = known[name] if search.mode == "auto" else search.mode == "max"
    if search.is_fit and maximise != known[name]:
        raise InputError("search.mode: `fit` looks for the best model. Leave this key out.")
    if maximise is None:
        raise InputError(f"search.mode: {name} does not say whether higher is better. Set it to max or min.")
    return Goal(metric=f"val_{name}", maximise=maximise)


def _skew(catalog: Catalog, goal: Goal) -> list[str]:
    counts = catalog.counts("train") + catalog.counts("val")
    is_skewed = counts.max() >= max(_SKEW * counts[counts > 0].min(), _DOMINANT * counts.sum())
    if goal.metric != "val_accuracy" or not is_skewed:
        return []
    return [
        f"The classes are skewed: always answering '{catalog.classes[counts.argmax()]}' is right "
        f"{counts.max() / counts.sum():.0%} of the time, so accuracy may mislead. Consider search.metric: "
        "val_balanced_accuracy, and class_weights or sampling in the space."
    ]


def _idle_keys(sweep: Sweep) -> list[str]:
    """Warns of searched keys that have no effect in any of many draws."""
    space = sweep.full_space
    rng = random.Random(0)
    if space.own and not sweep.hooks and not any(map(is_factory, sweep.model_names)):
        return [
            f"Nothing reads space.custom.{key}, as the sweep has no factory." for key in sorted(space.own)
        ]
    idle = set(space.tuned)
    for _ in range(500):
        idle -= space.build(lambda key, domain: domain.draw(rng), sweep.epochs).active(sweep.epochs).keys()
        if not idle or sweep.space is None or sweep.search.is_fit:
            return []
    return [f"space.{k} has no effect beside the other keys, so it is not searched." for k in sorted(idle)]
