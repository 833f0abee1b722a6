"""Checks a sweep against its data and models. Bad input shows here, before Ray starts."""

import itertools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from thawtune.search.setup import space_warnings
from thawtune.search.setup.model_inspector import ModelInspector
from thawtune.search.setup.prepared_sweep import PreparedSweep, decode_for_first_trials, first_draft
from thawtune.search.setup.teacher import named_teacher
from thawtune.search.store.records import Goal
from thawtune.spaces.backbone import SizedModel
from thawtune.spaces.config import DEFAULTS, TrialConfig, TunedConfig
from thawtune.spaces.data_version import DATA_VERSION, DataVersion
from thawtune.spaces.errors import InputError, suggest
from thawtune.spaces.factories import FACTORY_KEYS
from thawtune.spaces.presets import default_space, with_suited_rates
from thawtune.spaces.scope import scope_of
from thawtune.spaces.section import normalize_word
from thawtune.spaces.space import Space
from thawtune.spaces.sweep import Sweep
from thawtune.spaces.unfreeze_schedule import check_patterns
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

PATTERN_KEYS = ("unfreeze_layers_must_include", "always_trainable")
_ONLY_NEW_CLASSES = (
    "Most classes of the earlier model have no image that is new to it. So the scores say little about "
    "them, and a fit tunes nothing. Add new images of those classes, or leave out --from."
)
_NO_AUGMENTATION = (
    "The images are not augmented, since even a flip can change a number. If it cannot here, set "
    "data.augment: flip."
)


Announce = Callable[[str], None]  # is told of each step that may take long
SampleSize = Callable[[int], int | None]  # `data.sample`, given the number of training images


def prepare(
    sweep: Sweep,
    code_folder: str | None,
    announce: Announce = lambda activity: None,
    steps: "type[Preparation] | None" = None,
) -> PreparedSweep:
    """Prepare a sweep for `run`."""
    if sweep.search.strategy != "sweep":
        raise InputError("search.algorithm: for `fit`, use the command `thawtune fit` on this sweep.")
    return (steps or Preparation)(sweep, code_folder, announce).run()


class Preparation:
    """Lists the data, inspects the models and checks the sweep against both.

    A strategy that does one of the steps differently overrides the method of that step.
    """

    def __init__(self, sweep: Sweep, code_folder: str | None, announce: Announce) -> None:
        self.sweep = sweep  # the steps fill in its defaults
        self.warnings: list[str] = []
        self.earlier: EarlierExport | None = None
        self._code_folder = code_folder
        self._announce = announce

    def run(self) -> PreparedSweep:
        check_resources(self.sweep.resources)
        self._announce("listing and reading the images")
        listing = self._list_data()
        self.fill_in_data_defaults(listing)

        self._announce("looking for copies and splitting the images")
        catalog = first_draft(listing, self.sweep, self.earlier)
        if self.earlier is not None:
            self.check_earlier_model(self.earlier, catalog)
        if self.sweep.data.fit == "auto":
            self.choose_resize_mode(catalog, listing)
            self.warnings += _resize_notes(self.sweep, catalog.problem)
        _check_idle_keys(self.sweep, catalog.problem)

        self._announce("loading and checking the models")
        factories = import_factories(self.sweep, self._code_folder)
        inspector = ModelInspector(
            self.sweep, catalog, factories, largest_size=listing.largest_size, earlier=self.earlier
        )
        with restoring_signal_handlers():
            self.add_models(inspector)
            for info in inspector.models.values():
                _check_space(self.sweep, info)
            _try_factories(self.sweep, factories)
        models = list(inspector.models.values())

        self._announce("decoding the images")
        catalog = decode_for_first_trials(catalog, listing, self.sweep, models)
        ranks = self.sweep.resources.workers
        if min(map(len, catalog.splits.values())) < ranks:
            raise InputError(f"resources.workers: a split has fewer than {ranks} images.")
        goal = _goal(self.sweep, catalog.problem, models)
        self.warnings += catalog.warnings + inspector.notes + inspector.model_notes
        self.warnings += catalog.problem.warnings(
            catalog.splits["train"].labels, catalog.splits["val"].labels, goal.metric
        )
        self.warnings += space_warnings.unread_keys(self.sweep) + space_warnings.lopsided_ranges(self.sweep)
        self.complete_space(inspector.models)
        prepared = PreparedSweep(
            sweep=self.sweep,
            code_folder=self._code_folder,
            listing=listing,
            catalog=catalog,
            factories=factories,
            models=inspector.models,
            goal=goal,
            warnings=self.warnings,
            networks=inspector.networks,
            earlier_export=self.earlier,
        )
        _add_earlier_model(prepared)
        if (teacher := named_teacher(self.sweep)) is not None:
            prepared.add_teacher(teacher)
        return prepared

    def _list_data(self) -> Listing:
        """Under `start_from`, the data is read with that export's settings, to recognise its images."""
        sweep = self.sweep
        if sweep.data.unlabelled is not None:
            unlabelled_paths(sweep.data.unlabelled)  # which checks the folder
        if sweep.start_from is None:
            return list_sweep_data(sweep, default_sample=self.default_sample())
        from thawtune.search.setup.earlier_export import EarlierExport

        earlier = EarlierExport.read(sweep, sweep.start_from)
        sweep = earlier.with_its_data_settings(sweep)
        seen = earlier.card.seen
        # No sample is drawn, because only the hashes of all images tell which of them are new.
        listing = list_sweep_data(
            sweep, dataset_size=seen.largest_size if seen and seen.path is None else None
        )
        earlier.find_copies(listing, sweep.data)
        self.sweep = sweep
        self.earlier = earlier
        self.warnings += earlier.check_listing(listing)
        return listing

    def change_data(self, **settings: Any) -> None:
        self.sweep = self.sweep.model_copy(update={"data": self.sweep.data.model_copy(update=settings)})

    def change_space(self, space: Space) -> None:
        self.sweep = self.sweep.model_copy(update={"space": space})

    def default_sample(self) -> SampleSize | None:
        """Return what decides how many images are read where `data.sample` is not set. None reads all."""
        return None

    def fill_in_data_defaults(self, listing: Listing) -> None:
        if PROBLEMS[listing.task].allows_augmentation or "augment" in self.sweep.data.model_fields_set:
            return
        self.change_data(augment="none")
        if not self.sweep.full_space.has("augment"):
            self.warnings.append(_NO_AUGMENTATION)

    def check_earlier_model(self, earlier: "EarlierExport", catalog: Catalog) -> None:
        earlier.check_classes(self.sweep, catalog)
        if earlier.lacks_validation(catalog):
            self.warnings.append(_ONLY_NEW_CLASSES)

    def choose_resize_mode(self, catalog: Catalog, listing: Listing) -> None:
        """Resolve `data.fit: auto`."""
        self.change_data(fit=catalog.fit)

    def add_models(self, inspector: ModelInspector) -> None:
        inspector.add_all()

    def complete_space(self, models: Models) -> None:
        """Give the space learning rates that suit the models, and warn of its keys that have no effect."""
        sweep = self.sweep
        self.warnings += space_warnings.keys_without_effect(sweep)
        self.warnings += space_warnings.keys_without_their_condition(sweep)
        space = sweep.space or default_space(sweep.epochs)
        rates = {info.name: info.rates for info in models.values()}
        asked = [float(str(config["lr"])) for config in sweep.start_with if "lr" in config]
        self.change_space(with_suited_rates(space, rates, asked))


def _add_earlier_model(prepared: PreparedSweep) -> None:
    export = prepared.earlier_export
    if export is None:
        return
    info = prepared.models.get(SizedModel(export.card.model, export.card.image_size))
    prepared.earlier = export.summary(prepared.sweep, prepared.catalog, info)
    can_keep_head = export.head is not None and list(prepared.models.values()) == [info]
    if any(prepared.sweep.full_space.extremes("keep_head")) and not can_keep_head:
        raise InputError(
            "space.keep_head: this needs an export with a kernel head, and just its model and image size."
        )


def _try_factories(sweep: Sweep, factories: Factories) -> None:
    """Call the factories other than the model's once, so that a mistake in one shows before any trial."""
    if factories.keys() & set(FACTORY_KEYS):
        from thawtune.trainables.methods.tune.extensions import UserExtensions

        UserExtensions.make(factories, TrialConfig.of(sweep.full_space.typical(sweep.epochs)))


def list_sweep_data(
    sweep: Sweep,
    version: DataVersion = DATA_VERSION,
    dataset_size: int | None = None,
    default_sample: SampleSize | None = None,
    was_drawn: Callable[[Entry], bool] | None = None,
) -> Listing:
    """List the data. A pack or a Dataset's stored images must serve every size and fit of the space."""
    scope = scope_of(sweep)
    size = scope.required_size() if sweep.data.dataset is None else dataset_size or scope.largest_size()
    listing = list_data(
        sweep.data.model_copy(update={"image_size": size}), version, default_sample, was_drawn
    )
    for fit in filter(None, sweep.full_space.extremes("fit")):
        check_pack_serves(listing, size, fit)
    return listing


def _check_idle_keys(sweep: Sweep, problem: Problem) -> None:
    for key in problem.idle_keys:
        if sweep.full_space.extremes(key) != [DEFAULTS[key]]:
            raise InputError(f"space.{key}: this key has no meaning for {problem.task}. Leave it out.")


def _resize_notes(sweep: Sweep, problem: Problem) -> list[str]:
    if sweep.data.fit in ("crop", "square") or sweep.full_space.has("fit"):
        return []
    if problem.needs_whole_image:
        return [f"A crop could change an image's label, so it is kept whole, by data.fit: {sweep.data.fit}."]
    return [f"Many images are far from square, so they are kept whole, by data.fit: {sweep.data.fit}."]


def _check_space(sweep: Sweep, info: ModelInfo) -> None:
    space = sweep.full_space
    for key in PATTERN_KEYS:
        for unit, pattern in itertools.product(space.extremes("unfreeze_unit"), space.extremes(key)):
            check_patterns(TunedConfig(unfreeze_unit=unit, **{key: pattern}), info.layers)
    for key, neutral in (("label_smoothing", 0), ("class_weights", "none")):
        if info.own_loss and space.extremes(key) != [neutral]:
            raise InputError(
                f"space.{key}: {info.name} is a ComposerModel with its own loss, so this key has no effect. "
                "Declare a key under space.custom and read it in the factory."
            )


def _goal(sweep: Sweep, problem: Problem, models: list[ModelInfo]) -> Goal:
    search = sweep.search
    known = dict[str, bool | None](problem.scores_type.higher_is_better)
    if not scope_of(sweep).has_probes():  # a probe has only the built-in metrics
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
