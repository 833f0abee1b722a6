"""Chooses a fit's teacher where the user has named none: the largest candidate that the time allows."""

import math

from thawtune.search.setup.prepared_sweep import PreparedSweep
from thawtune.search.strategies.fit.sizes import searched_images
from thawtune.spaces.backbone import SizedModel
from thawtune.spaces.errors import InputError
from thawtune.spaces.fit_space import CANDIDATES, TEACHERS
from thawtune.trainables.backend.compute import Compute

# The share of the budget in which the teacher has to read the labelled images, and two crops of each
# training image.
_TEACHER_SHARE = 0.45
_NO_LIMIT = (
    "The model is not distilled. Without --max-params or --max-latency, any model that could teach it is "
    "a candidate itself."
)


def _affordable_teachers(prepared: PreparedSweep, compute: Compute) -> list[SizedModel]:
    """Return the candidates that do more work than any model within the limits, the largest first."""
    sweep = prepared.sweep
    catalog = prepared.catalog
    images = 3 * searched_images(sweep, catalog, compute) + len(catalog.splits["val"])
    most = _TEACHER_SHARE * (sweep.search.time_budget or 0) * compute.speed / images
    students = [sized for sized in prepared.models if sized.model in TEACHERS]
    least = max((CANDIDATES[sized.model].work(sized.image_size) for sized in students), default=0)
    work = {
        SizedModel(name, size): CANDIDATES[name].work(size)
        for name in TEACHERS
        if name in sweep.model_names
        for size in CANDIDATES[name].sizes
    }
    affordable = [sized for sized in work if least < work[sized] <= most]
    return sorted(affordable, key=work.__getitem__, reverse=True)


def choose_teacher(prepared: PreparedSweep, compute: Compute) -> None:
    """If the fit distils, add a teacher that its limits have ruled out, or say why there is none."""
    sweep = prepared.sweep
    if prepared.teacher is not None or not sweep.asks_to_distil or sweep.weights == "none":
        return
    if not (sweep.search.max_params or sweep.search.max_latency):
        if not prepared.is_reopened:  # run folders of earlier releases have `distil: true` by default
            prepared.warnings.append(_NO_LIMIT)
        return
    largest = prepared.listing.largest_size or math.inf
    why_not = "No larger candidate could teach it within the time budget. You may name a `teacher`."
    for sized in _affordable_teachers(prepared, compute):
        if sized.image_size > largest:
            continue
        try:
            prepared.add_teacher(sized)
            return
        except InputError as error:
            why_not = str(error).removeprefix("teacher: ")
    prepared.warnings.append(f"The model is not distilled. {why_not}")
