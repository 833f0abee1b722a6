"""Prepares a fit. Its time budget decides how many images it reads and which models it examines."""

import functools
from typing import TYPE_CHECKING

from thawtune.search.setup.model_inspector import ModelInspector
from thawtune.search.setup.preparation import PATTERN_KEYS, Announce, Preparation, SampleSize
from thawtune.search.setup.prepared_sweep import MAX_COMPARED, PreparedSweep
from thawtune.search.strategies.fit.candidates import Candidates
from thawtune.search.strategies.fit.sizes import default_sample, with_fit_defaults
from thawtune.search.strategies.fit.teacher_choice import choose_teacher
from thawtune.spaces.domain import Choice
from thawtune.spaces.fit_space import CANDIDATES
from thawtune.spaces.sweep import Sweep, is_data_frame
from thawtune.spaces.units import duration_text
from thawtune.trainables.backend.compute import Compute
from thawtune.trainables.data.catalog import Catalog
from thawtune.trainables.data.sources.listing import Listing
from thawtune.trainables.models.info import Models

if TYPE_CHECKING:
    from thawtune.search.setup.earlier_export import EarlierExport

_MIN_COMPARED = 400  # the fewest images on which an earlier model is scored
_COMPARED_SHARE = 0.1  # the share of the budget that scoring an earlier model may take


def prepare_fit(
    sweep: Sweep, code_folder: str | None, compute: Compute, announce: Announce = lambda activity: None
) -> PreparedSweep:
    prepared = _FitPreparation(sweep, code_folder, announce, compute).run()
    prepared.has_more_models = _can_defer_candidates(prepared.sweep)
    prepared.compared_images = _compared_images(prepared, compute)
    if not prepared.has_more_models:
        choose_teacher(prepared, compute)
    if sweep.search.time_budget is None:
        budget = duration_text(prepared.sweep.search.time_budget or 0)
        prepared.warnings.append(f"No time budget was given, so this fit takes {budget}. See --time-budget.")
    return prepared


def add_candidates(prepared: PreparedSweep, compute: Compute) -> None:
    """Add the models that a fit has yet to examine, as far as its time budget allows."""
    inspector = ModelInspector(prepared.sweep, prepared.catalog, prepared.factories, prepared.models)
    inspector.largest_size = prepared.listing.largest_size
    Candidates(inspector, compute).add()
    prepared.networks = inspector.networks
    prepared.warnings = inspector.notes + inspector.model_notes
    prepared.has_more_models = False
    choose_teacher(prepared, compute)


def _can_defer_candidates(sweep: Sweep) -> bool:
    """Return whether the first model is the cheapest, and examining the others can show no bad input."""
    names = list(sweep.model_names)
    has_patterns = any(map(sweep.full_space.has, PATTERN_KEYS))
    return len(names) > 1 and names == [name for name in CANDIDATES if name in names] and not has_patterns


def _compared_images(prepared: PreparedSweep, compute: Compute) -> int:
    """Return on how many images the budget allows the earlier model to be scored."""
    info = prepared.earlier and prepared.models.get(prepared.earlier.sized_model)
    if not info:
        return MAX_COMPARED
    seconds = _COMPARED_SHARE * (prepared.sweep.search.time_budget or 0)
    affordable = seconds * compute.speed * compute.last_speed_up / max(1, sum(info.multiply_adds))
    return int(min(MAX_COMPARED, max(_MIN_COMPARED, affordable)))


class _FitPreparation(Preparation):
    def __init__(self, sweep: Sweep, code_folder: str | None, announce: Announce, compute: Compute) -> None:
        super().__init__(sweep, code_folder, announce)
        self._compute = compute

    def default_sample(self) -> SampleSize | None:
        dataset = self.sweep.data.dataset
        if dataset is not None and not is_data_frame(dataset):  # a Dataset is read whole to be listed
            return None
        return functools.partial(default_sample, self.sweep, self._compute)

    def fill_in_data_defaults(self, listing: Listing) -> None:
        super().fill_in_data_defaults(listing)
        self.sweep = with_fit_defaults(self.sweep, listing, self._compute)

    def check_earlier_model(self, earlier: "EarlierExport", catalog: Catalog) -> None:
        super().check_earlier_model(earlier, catalog)
        pins = self.sweep.full_space
        if earlier.lacks_validation(catalog) and not pins.has("probe"):
            # A search that is validated on the new classes alone would favour a model that forgets the rest.
            self.change_space(pins.with_domains(probe=Choice(True)))

    def choose_resize_mode(self, catalog: Catalog, listing: Listing) -> None:
        """If the images are far from square, the first probes try each mode."""
        super().choose_resize_mode(catalog, listing)
        pins = self.sweep.full_space
        if pins.has("fit") or listing.packed_as is not None or catalog.fit in ("crop", "square"):
            return
        modes: list[str] = [catalog.fit, "stretch", "pad"]
        if not catalog.problem.needs_whole_image:
            modes.append("crop")
        self.change_space(pins.with_domains(fit=Choice(*dict.fromkeys(modes))))

    def add_models(self, inspector: ModelInspector) -> None:
        Candidates(inspector, self._compute).add(first_only=_can_defer_candidates(self.sweep))

    def complete_space(self, models: Models) -> None:
        """Leave the space as it is. It holds only the user's pins, and each recipe has its own rate."""
