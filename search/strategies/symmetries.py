"""Which flips and turns keep an image's label. A sweep's first trial checks that on validation images."""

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
_TOO_WEAK = "Horizontal flips are off: the classifier alone is wrong too often to show whether they hurt."
# A network's last layer has been trained to ignore flips. So a classifier on it shows their harm only by a
# score below this one. A kernel head also reads the layers that do see flips.
_LEAST_TRUSTED_SCORE = 2 / 3


def _is_too_weak(trial: Trial) -> bool:
    metrics = trial.history[-1].metrics
    score = metrics["val_accuracy" if "val_accuracy" in metrics else "val_map"]
    return trial.role != "probe" and score < _LEAST_TRUSTED_SCORE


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
        if _is_too_weak(trial) or _harms("mirror", metrics, images):
            return "none"
        is_turn_harmless = "turn_lost" in metrics and not _harms("turn", metrics, images)  # 0.6 has none
        return "all" if is_turn_harmless else "horizontal"
    return None


def is_check_wanted(job: Job) -> bool:
    pins = job.sweep.full_space
    return job.catalog.problem.allows_augmentation and not pins.has("augment") and not pins.has("flips")


def _checking_trial(job: Job, trials: Iterable[Trial]) -> Trial | None:
    """Return the first trial that has not failed, if the check is wanted and its images are not changed."""
    first = next((trial for trial in trials if trial.status not in ("failed", "diverged")), None)
    if first is None or not is_check_wanted(job):
        return None
    return (
        first
        if job.sweep.input_spec(first.full_config).augmentation.views == 1 and not first.is_trunk
        else None
    )


def is_check_awaited(job: Job, trials: Iterable[Trial]) -> bool:
    trial = _checking_trial(job, trials)
    return trial is not None and trial.is_open


class SymmetryCheck(Phase):
    """Asks the first trial for the check if it trains without flips, and tells the user the result."""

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
            self._progress.say(_TOO_WEAK if _is_too_weak(trial) else _ANNOUNCEMENTS[flips])
