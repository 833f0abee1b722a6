"""Checks a sweep against its data and models. Bad input shows here, before Ray starts."""

import itertools
import random
import uuid
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from thawtune import __version__
from thawtune.search.scheduling.cost_model import Compute
from thawtune.search.scheduling.grid import Grid
from thawtune.search.scheduling.time_budget import with_fit_defaults
from thawtune.search.setup.gpu_shares import allocation_for
from thawtune.search.setup.model_inspector import ModelInspector
from thawtune.search.store.cleanup import has_inputs
from thawtune.search.store.records import Goal, SweepRecord, now
from thawtune.spaces.backbone import SizedModel
from thawtune.spaces.config import Config, TrialConfig
from thawtune.spaces.data_version import DATA_VERSION, DataVersion
from thawtune.spaces.domain import Choice
from thawtune.spaces.errors import InputError, suggest
from thawtune.spaces.factories import FACTORY_KEYS, is_factory
from thawtune.spaces.fit_space import CANDIDATES, largest_size, largest_stated_size
from thawtune.spaces.plan import Plan
from thawtune.spaces.presets import default_space, with_suited_rates
from thawtune.spaces.section import normalize_word
from thawtune.spaces.sweep import Sweep
from thawtune.spaces.unfreeze_schedule import check_patterns
from thawtune.trainables.backend.hardware import Allocation, Node, check_resources
from thawtune.trainables.cache.cache_budget import frozen_depth
from thawtune.trainables.data.catalog import Catalog, checked_catalog, draft_catalog
from thawtune.trainables.data.loaders.split import images_hash
from thawtune.trainables.data.sources.lister import check_pack_serves, list_data
from thawtune.trainables.data.sources.listing import Listing
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.messages.job import Job, plan_for
from thawtune.trainables.models.info import ModelInfo, Models
from thawtune.trainables.patches import restoring_signal_handlers
from thawtune.trainables.problems.problem import Problem
from thawtune.trainables.user_code import Factories, ShippedCode, import_factories

if TYPE_CHECKING:
    from torch import nn

_PATTERN_KEYS = ("unfreeze_layers_must_include", "always_trainable")


@dataclass
class PreparedSweep:
    sweep: Sweep
    code_folder: str | None
    listing: Listing
    catalog: Catalog
    factories: Factories
    models: Models
    goal: Goal
    warnings: list[str]
    networks: "dict[SizedModel, nn.Module]" = field(default_factory=dict)  # with their starting weights
    is_reopened: bool = False
    has_more_candidates: bool = False  # which are examined after the first probe

    def __post_init__(self) -> None:
        self.grid = Grid(self.sweep, self.compile) if self.sweep.search.algorithm == "grid" else None

    def compile(self, config: Config) -> Plan:
        return plan_for(config, self.sweep, self.models[self.sweep.backbone(config).sized_model])

    def add_candidates(self, compute: Compute) -> None:
        """Add the models that a fit has yet to examine, as far as its time budget allows."""
        inspector = ModelInspector(self.sweep, self.catalog, self.factories, self.models)
        inspector.largest_size = self.listing.largest_size
        inspector.add_candidates(compute)
        self.networks = inspector.networks
        self.warnings = inspector.notes + inspector.model_notes
        self.has_more_candidates = False

    def restore_inputs(self, folder: Folder) -> None:
        """Build again the models whose starting weights a finished fit has deleted."""
        inspector = ModelInspector(self.sweep, self.catalog, self.factories)
        for sized, info in self.models.items():
            if sized not in self.networks and not has_inputs(folder, info):
                self.networks[sized] = inspector.network_of(info)

    def record(self, location: str) -> SweepRecord:
        return SweepRecord(
            id=uuid.uuid4().hex,
            version=__version__,
            created_at=now(),
            location=location,
            sweep=self.sweep.plain(),
            code_folder=self.code_folder if self.factories else None,
            goal=self.goal,
            problem=self.catalog.problem,
            images={name: len(split) for name, split in self.catalog.splits.items()},
            data_fingerprint=self.catalog.fingerprint,
            models=list(self.models.values()),
            warnings=self.warnings,
            split_notes=self.catalog.split_notes,
            levels=self.catalog.decoding.levels,
            pages=self.catalog.decoding.pages,
            decoding_rules=self.catalog.decoding.version,
            image_hashes={name: images_hash(split.entries) for name, split in self.catalog.splits.items()},
        )

    def store_inputs(self, folder: Folder) -> None:
        """Write the starting weights, and a Dataset's images, where workers and a resume find them."""
        from thawtune.trainables.data.sources.datasets import store_listing
        from thawtune.trainables.io.tensor_files import write_tree
        from thawtune.trainables.models.initial_weights import starting_files

        files: dict[str, Any] = {}
        for model, network in self.networks.items():
            files |= starting_files(self.models[model], network)
        for file, weights in files.items():
            write_tree(folder, file, weights)
        if self.sweep.data.dataset is not None and not self.is_reopened:
            self.listing = store_listing(self.listing, folder)
            draft = draft_catalog(self.listing, self.sweep.data, self.sweep.seed)
            self.catalog = decode_for_first_trials(
                draft, self.listing, self.sweep, list(self.models.values())
            )

    def allocation(self, nodes: list[Node], free_gpu_bytes: int) -> Allocation:
        trials: float = self.sweep.search.trial_limit
        if not self.sweep.search.is_fit:
            trials = min(trials, len(self.grid) if self.grid else self.sweep.full_space.size)
        return allocation_for(self.sweep, self.models, trials, nodes, free_gpu_bytes)

    def job(self, sweep_id: str, folder: Folder, allocation: Allocation) -> Job:
        depths = None
        if self.grid is not None and self.grid.is_one_batch:
            stages = {}
            for plan in self.grid.first:
                model = self.sweep.backbone(plan.config).sized_model
                for stage in plan.stages:
                    stages[model, stage.key] = (stage, self.models[model].layers)
            depths = frozenset(frozen_depth(stage, layers) for stage, layers in stages.values())
        plain = Sweep(**self.sweep.plain())
        code = ShippedCode.of(self.factories)
        return Job(plain, sweep_id, folder, self.catalog, self.models, code, allocation, depths)


def prepare(sweep: Sweep, code_folder: str | None, compute: Compute | None = None) -> PreparedSweep:
    """List the data, inspect the models and check the sweep against both. A fit needs its `compute`."""
    if sweep.search.is_fit and compute is None:
        raise InputError("search.algorithm: for `fit`, use the command `thawtune fit` on this sweep.")
    check_resources(sweep.resources)
    warnings = []
    listing = list_sweep_data(sweep)
    if compute is not None:
        classes = len({entry.label for entry in listing.entries})
        sweep = with_fit_defaults(sweep, len(listing.entries), classes, compute)
    catalog = draft_catalog(listing, sweep.data, sweep.seed)
    if sweep.data.fit == "auto":
        sweep = _with_suited_fit(sweep, catalog, listing)
        warnings += _fit_notes(sweep)

    factories = import_factories(sweep, code_folder)
    inspector = ModelInspector(sweep, catalog, factories, largest_size=listing.largest_size)
    defers = compute is not None and _can_defer_candidates(sweep)
    with restoring_signal_handlers():
        if compute is None:
            inspector.add_all()
        else:
            inspector.add_candidates(compute, first_only=defers)
        for info in inspector.models.values():
            _check_space(sweep, info)
        _try_factories(sweep, factories)
    models = inspector.models

    catalog = decode_for_first_trials(catalog, listing, sweep, list(models.values()))
    if min(map(len, catalog.splits.values())) < sweep.resources.workers:
        raise InputError(f"resources.workers: a split has fewer than {sweep.resources.workers} images.")
    goal = _goal(sweep, catalog.problem, list(models.values()))
    warnings += catalog.warnings + inspector.notes + inspector.model_notes
    warnings += catalog.problem.warnings(
        catalog.splits["train"].labels, catalog.splits["val"].labels, goal.metric
    )
    warnings += _idle_keys(sweep)
    sweep = _with_rates(sweep, models)
    parts = (sweep, code_folder, listing, catalog, factories, models, goal, warnings, inspector.networks)
    return PreparedSweep(*parts, has_more_candidates=defers)


def _can_defer_candidates(sweep: Sweep) -> bool:
    """Return whether the first model is the cheapest, and examining the others can show no bad input."""
    names = list(sweep.model_names)
    has_patterns = any(map(sweep.full_space.has, _PATTERN_KEYS))
    return len(names) > 1 and names == [name for name in CANDIDATES if name in names] and not has_patterns


def _try_factories(sweep: Sweep, factories: Factories) -> None:
    """Call the factories other than the model's once, so that a mistake in one shows before any trial."""
    if factories.keys() & set(FACTORY_KEYS):
        from thawtune.trainables.learners.extensions import UserExtensions

        UserExtensions.make(factories, TrialConfig.of(sweep.full_space.typical(sweep.epochs)))


def decode_for_first_trials(
    draft: Catalog, listing: Listing, sweep: Sweep, models: list[ModelInfo]
) -> Catalog:
    """Check that every image can be read, and leave it in the node cache as the first trials need it."""
    view = models[0].view(draft.fit, draft.decoding)
    augment = "none" if sweep.search.is_fit else sweep.data.augment  # a fit begins with probes
    return checked_catalog(draft, listing, sweep.data, view, augment)


def list_sweep_data(sweep: Sweep, version: DataVersion = DATA_VERSION) -> Listing:
    """List the data. A pack or a Dataset's stored images must serve every size and fit of the space."""
    # On a pack, a fit keeps to the sizes that it holds.
    size = largest_stated_size(sweep) if sweep.data.dataset is None else largest_size(sweep)
    listing = list_data(sweep.data.model_copy(update={"image_size": size}), version)
    for fit in filter(None, sweep.full_space.extremes("fit")):
        check_pack_serves(listing, size, fit)
    return listing


def _with_suited_fit(sweep: Sweep, catalog: Catalog, listing: Listing) -> Sweep:
    """Resolve `data.fit: auto`. If the images are far from square, a fit's first probes try each mode."""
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


def _with_rates(sweep: Sweep, models: Models) -> Sweep:
    space = sweep.space or default_space(sweep.epochs)
    if sweep.search.is_fit:  # its own rates suit each backbone
        return sweep
    rates = {info.name: info.rates for info in models.values()}
    asked = [float(str(config["lr"])) for config in sweep.start_with if "lr" in config]
    return sweep.model_copy(update={"space": with_suited_rates(space, rates, asked)})


def _check_space(sweep: Sweep, info: ModelInfo) -> None:
    space = sweep.full_space
    for key in _PATTERN_KEYS:
        for unit, pattern in itertools.product(space.extremes("unfreeze_unit"), space.extremes(key)):
            check_patterns(Config(unfreeze_unit=unit, **{key: pattern}), info.layers)
    for key, neutral in (("label_smoothing", 0), ("class_weights", "none")):
        if info.own_loss and space.extremes(key) != [neutral]:
            raise InputError(
                f"space.{key}: {info.name} is a ComposerModel with its own loss, so this key has no effect. "
                "Declare a key under space.custom and read it in the factory."
            )


def _goal(sweep: Sweep, problem: Problem, models: list[ModelInfo]) -> Goal:
    search = sweep.search
    known = dict[str, bool | None](problem.scores_type.higher_is_better)
    has_probes = search.is_fit or any(sweep.full_space.extremes("probe"))
    if not has_probes:  # a probe has only the built-in metrics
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


def _idle_keys(sweep: Sweep) -> list[str]:
    """Return warnings about searched keys that have no effect in any of many draws."""
    space = sweep.full_space
    rng = random.Random(0)
    if space.custom_keys and not sweep.hooks and not any(map(is_factory, sweep.model_names)):
        return [
            f"Nothing reads space.custom.{key}, as the sweep has no factory."
            for key in sorted(space.custom_keys)
        ]
    idle = set(space.tuned)
    for _ in range(500):
        idle -= space.build(lambda key, domain: domain.draw(rng), sweep.epochs).active(sweep.epochs).keys()
        if not idle or sweep.space is None or sweep.search.is_fit:
            return []
    return [f"space.{k} has no effect beside the other keys, so it is not searched." for k in sorted(idle)]
