"""Checks a sweep against its data and models. Bad input shows here, before Ray starts."""

import functools
import itertools
import random
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from thawtune.search.setup.model_inspector import ModelInspector
from thawtune.search.setup.prepared_sweep import PreparedSweep, decode_for_first_trials, first_draft
from thawtune.search.store.records import Goal
from thawtune.search.strategies.fit.sizes import default_sample, with_fit_defaults
from thawtune.search.strategies.fit.teacher_choice import named_teacher
from thawtune.spaces.backbone import SizedModel
from thawtune.spaces.config import DEFAULTS, Config, TrialConfig
from thawtune.spaces.data_version import DATA_VERSION, DataVersion
from thawtune.spaces.domain import Choice
from thawtune.spaces.errors import InputError, suggest
from thawtune.spaces.factories import FACTORY_KEYS, is_factory
from thawtune.spaces.fit_space import CANDIDATES, largest_size, largest_stated_size
from thawtune.spaces.presets import default_space, with_suited_rates
from thawtune.spaces.section import normalize_word
from thawtune.spaces.sweep import Sweep, is_data_frame
from thawtune.spaces.unfreeze_schedule import check_patterns
from thawtune.trainables.backend.compute import Compute
from thawtune.trainables.backend.hardware import check_resources
from thawtune.trainables.data.catalog import Catalog
from thawtune.trainables.data.sources.lister import check_pack_serves, list_data
from thawtune.trainables.data.sources.listing import Entry, Listing
from thawtune.trainables.data.unlabelled import unlabelled_paths
from thawtune.trainables.models.info import ModelInfo, Models
from thawtune.trainables.patches import restoring_signal_handlers
from thawtune.trainables.problems.problem import Problem
from thawtune.trainables.problems.registry import PROBLEMS
from thawtune.trainables.problems.scores import check_mode
from thawtune.trainables.user_code import Factories, import_factories

if TYPE_CHECKING:
    from thawtune.search.setup.earlier_export import EarlierExport

_PATTERN_KEYS = ("unfreeze_layers_must_include", "always_trainable")
_ONLY_NEW_CLASSES = (
    "Most classes of the earlier model have no image that is new to it. So the scores say little about "
    "them, and a fit tunes nothing. Add new images of those classes, or leave out --from."
)
_NO_AUGMENTATION = (
    "The images are not augmented, since even a flip can change a number. If it cannot here, set "
    "data.augment: flip."
)


def prepare(
    sweep: Sweep,
    code_folder: str | None,
    compute: Compute | None = None,
    announce: Callable[[str], None] = lambda activity: None,
) -> PreparedSweep:
    """List the data, inspect the models and check the sweep against both.

    A fit needs its `compute`. `announce` is told of each step that may take long.
    """
    if sweep.search.is_fit and compute is None:
        raise InputError("search.algorithm: for `fit`, use the command `thawtune fit` on this sweep.")
    check_resources(sweep.resources)
    announce("listing and reading the images")
    sweep, listing, earlier, warnings = _listed(sweep, compute)
    if not PROBLEMS[listing.task].allows_augmentation and "augment" not in sweep.data.model_fields_set:
        sweep = sweep.model_copy(update={"data": sweep.data.model_copy(update={"augment": "none"})})
        if not sweep.full_space.has("augment"):
            warnings.append(_NO_AUGMENTATION)
    if compute is not None:
        sweep = with_fit_defaults(sweep, listing, compute)
    announce("looking for copies and splitting the images")
    catalog = first_draft(listing, sweep, earlier)
    if earlier is not None:
        sweep = _checked_against(earlier, sweep, catalog)
        warnings += [_ONLY_NEW_CLASSES] if earlier.lacks_validation(catalog) else []
    if sweep.data.fit == "auto":
        sweep = _with_suited_fit(sweep, catalog, listing)
        warnings += _fit_notes(sweep, catalog.problem)
    _check_idle_keys(sweep, catalog.problem)

    announce("loading and checking the models")
    factories = import_factories(sweep, code_folder)
    inspector = ModelInspector(sweep, catalog, factories, largest_size=listing.largest_size, earlier=earlier)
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

    announce("decoding the images")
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
    prepared = PreparedSweep(*parts, has_more_candidates=defers, earlier_export=earlier)
    seeks_teacher = not defers and (inspector.is_limited or sweep.data.unlabelled is not None)
    _add_sources(prepared, compute if seeks_teacher else None)
    return prepared


def _listed(
    sweep: Sweep, compute: Compute | None
) -> "tuple[Sweep, Listing, EarlierExport | None, list[str]]":
    """List the data. Under `start_from` it is read as that export's was, so that its images are known."""
    if sweep.data.unlabelled is not None:
        unlabelled_paths(sweep.data.unlabelled)  # which checks the folder
    if sweep.start_from is None:
        # A Dataset has been read by then. After an earlier model, only hashes tell which images are new.
        may_sample = sweep.data.dataset is None or is_data_frame(sweep.data.dataset)
        sample = functools.partial(default_sample, sweep, compute) if compute and may_sample else None
        return sweep, list_sweep_data(sweep, default_sample=sample), None, []
    from thawtune.search.setup.earlier_export import EarlierExport

    earlier = EarlierExport.read(sweep, sweep.start_from)
    sweep = earlier.with_its_data_settings(sweep)
    seen = earlier.card.seen
    listing = list_sweep_data(sweep, dataset_size=seen.largest_size if seen and seen.path is None else None)
    earlier.find_copies(listing, sweep.data)
    return sweep, listing, earlier, earlier.check_listing(listing)


def _checked_against(earlier: "EarlierExport", sweep: Sweep, catalog: Catalog) -> Sweep:
    earlier.check_classes(sweep, catalog)
    pins = sweep.full_space
    if not sweep.search.is_fit or pins.has("probe") or not earlier.lacks_validation(catalog):
        return sweep
    # A search that is validated on the new classes alone would find the model that gives only those.
    return sweep.model_copy(update={"space": pins.with_domains(probe=Choice(True))})


def _add_sources(prepared: PreparedSweep, teacher_compute: Compute | None) -> None:
    """Add the earlier model and the teacher. With `teacher_compute`, a default teacher is sought."""
    sweep = prepared.sweep
    if (export := prepared.earlier_export) is not None:
        info = prepared.models.get(SizedModel(export.card.model, export.card.image_size))
        prepared.earlier = export.summary(sweep, prepared.catalog, info)
        if any(sweep.full_space.extremes("keep_head")) and (
            export.head is None or list(prepared.models.values()) != [info]
        ):
            raise InputError(
                "space.keep_head: this needs an export with a kernel head, and just its model and image size."
            )
    if (teacher := named_teacher(sweep)) is not None and sweep.search.distil:
        prepared.add_teacher(teacher)
    elif teacher_compute is not None:
        prepared.choose_teacher(teacher_compute)


def _can_defer_candidates(sweep: Sweep) -> bool:
    """Return whether the first model is the cheapest, and examining the others can show no bad input."""
    names = list(sweep.model_names)
    has_patterns = any(map(sweep.full_space.has, _PATTERN_KEYS))
    return len(names) > 1 and names == [name for name in CANDIDATES if name in names] and not has_patterns


def _try_factories(sweep: Sweep, factories: Factories) -> None:
    """Call the factories other than the model's once, so that a mistake in one shows before any trial."""
    if factories.keys() & set(FACTORY_KEYS):
        from thawtune.trainables.methods.tune.extensions import UserExtensions

        UserExtensions.make(factories, TrialConfig.of(sweep.full_space.typical(sweep.epochs)))


def list_sweep_data(
    sweep: Sweep,
    version: DataVersion = DATA_VERSION,
    dataset_size: int | None = None,
    default_sample: Callable[[int], int | None] | None = None,
    was_drawn: Callable[[Entry], bool] | None = None,
) -> Listing:
    """List the data. A pack or a Dataset's stored images must serve every size and fit of the space."""
    # On a pack, a fit keeps to the sizes that it holds.
    size = largest_stated_size(sweep) if sweep.data.dataset is None else dataset_size or largest_size(sweep)
    listing = list_data(
        sweep.data.model_copy(update={"image_size": size}), version, default_sample, was_drawn
    )
    for fit in filter(None, sweep.full_space.extremes("fit")):
        check_pack_serves(listing, size, fit)
    return listing


def _with_suited_fit(sweep: Sweep, catalog: Catalog, listing: Listing) -> Sweep:
    """Resolve `data.fit: auto`. If the images are far from square, a fit's first probes try each mode."""
    changes: dict[str, Any] = {"data": sweep.data.model_copy(update={"fit": catalog.fit})}
    is_open = sweep.search.is_fit and not sweep.full_space.has("fit") and listing.packed_as is None
    if is_open and catalog.fit not in ("crop", "square"):
        fits: list[str] = [catalog.fit, "stretch", "pad"]
        if not catalog.problem.needs_whole_image:
            fits.append("crop")
        changes["space"] = sweep.full_space.with_domains(fit=Choice(*dict.fromkeys(fits)))
    return sweep.model_copy(update=changes)


def _check_idle_keys(sweep: Sweep, problem: Problem) -> None:
    for key in problem.idle_keys:
        if sweep.full_space.extremes(key) != [DEFAULTS[key]]:
            raise InputError(f"space.{key}: this key has no meaning for {problem.task}. Leave it out.")


def _fit_notes(sweep: Sweep, problem: Problem) -> list[str]:
    if sweep.data.fit in ("crop", "square") or sweep.full_space.has("fit"):
        return []
    if problem.needs_whole_image:
        return [f"A crop could change an image's label, so it is kept whole, by data.fit: {sweep.data.fit}."]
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

    is_default = normalize_word(search.metric) == "auto"
    exact = problem.scores_type.default_metric if is_default else search.metric.removeprefix("val_")
    name = exact if exact in known else next((k for k in known if bare(k) == bare(search.metric)), None)
    if name is None:
        hint = suggest(search.metric, [f"val_{name}" for name in known])
        raise InputError(f"search.metric: unknown metric '{search.metric}'. {hint}")
    maximise = known[name] if search.mode == "auto" else search.mode == "max"
    check_mode(name, search.mode, problem.scores_type.higher_is_better, "search.mode")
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
