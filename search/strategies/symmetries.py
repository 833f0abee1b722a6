"""Which flips and turns keep an image's label. A sweep's first kernel probe checks that on validation images.

A classifier on the last layer could not: that layer has been trained to ignore flips.
"""

import math
from collections.abc import Iterable, Mapping

from thawtune.search.engine.phase import Phase, TrialRecords
from thawtune.search.engine.state import SweepState
from thawtune.search.store.records import Trial
from thawtune.spaces.augmentation import Flips
from thawtune.spaces.plan import Plan
from thawtune.trainables.messages.job import SYMMETRY_CHECK_IMAGES, Check, Job

_ANNOUNCEMENTS: dict[Flips, str] = {
    "none": "Horizontal flips are off: they hurt accuracy on this data.",
    "horizontal": "Horizontal flips are on: they do not hurt accuracy on this data. Turns do, and are off.",
    "all": "Horizontal flips are on, and so are vertical flips and quarter turns: none hurts accuracy here.",
}


def _harms(change: str, metrics: Mapping[str, float], images: int) -> bool:
    """Return whether the change costs more than chance would, by a sign test."""
    lost = metrics[f"{change}_lost"] * images
    won = metrics[f"{change}_won"] * images
    return lost - won > max(2.5 * math.sqrt(lost + won), 0.03 * images)


def harmless_flips(trials: Iterable[Trial], validation_images: int) -> Flips | None:
    """Return the flips that the check allows, or None if no trial has made the check."""
    images = min(validation_images, SYMMETRY_CHECK_IMAGES)
    for trial in trials:
        if not trial.history or "mirror_lost" not in (metrics := trial.history[-1].metrics):
            continue
        if _harms("mirror", metrics, images):
            return "none"
        is_turn_harmless = "turn_lost" in metrics and not _harms("turn", metrics, images)  # 0.6 has none
        return "all" if is_turn_harmless else "horizontal"
    return None


def _is_check_wanted(job: Job) -> bool:
    pins = job.sweep.full_space
    return job.catalog.problem.allows_augmentation and not pins.has("augment") and not pins.has("flips")


def _checking_trial(job: Job, trials: Iterable[Trial]) -> Trial | None:
    """Return the first trial that has not failed, if it is a kernel probe and the check is wanted."""
    alive = (trial for trial in trials if trial.status not in ("failed", "diverged"))
    first = next(alive, None)
    is_suited = first is not None and first.full_config.has_kernel_head and _is_check_wanted(job)
    return first if is_suited else None


def is_check_awaited(job: Job, trials: Iterable[Trial]) -> bool:
    trial = _checking_trial(job, trials)
    return trial is not None and trial.is_open


class SymmetryCheck(Phase):
    """Asks the first kernel probe for the check, and tells the user the result."""

    def __init__(self, state: SweepState) -> None:
        self._job = state.job
        self._progress = state.progress
        self._images = len(state.job.catalog.splits["val"])
        self._is_known = harmless_flips(state.records().trials, self._images) is not None

    def checks(self, trial: Trial, records: TrialRecords) -> set[Check]:
        checking = _checking_trial(self._job, records.trials)
        return {"symmetries"} if checking is not None and checking.trial == trial.trial else set()

    def after_epoch(self, trial: Trial, plan: Plan, records: TrialRecords) -> None:
        flips = harmless_flips([trial], self._images)
        if flips is not None and not self._is_known:
            self._is_known = True
            self._progress.say(_ANNOUNCEMENTS[flips])
