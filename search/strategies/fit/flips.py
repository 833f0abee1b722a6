"""Whether horizontal flips suit the data. A fit's first trial checks that on validation images."""

import math
from collections.abc import Iterable

from thawtune.search.engine.phase import Phase, TrialRecords
from thawtune.search.engine.state import SweepState
from thawtune.search.store.records import Trial
from thawtune.spaces.plan import Plan
from thawtune.trainables.data.catalog import Catalog
from thawtune.trainables.messages.job import FLIP_CHECK_IMAGES, Check


def flips_harm(trials: Iterable[Trial], catalog: Catalog) -> bool | None:
    """Return whether flips cost the first probe more than chance would, by a sign test. None if unknown."""
    images = min(len(catalog.splits["val"]), FLIP_CHECK_IMAGES)
    for trial in trials:
        if trial.history and "mirror_lost" in (metrics := trial.history[0].metrics):
            lost, won = (metrics[key] * images for key in ("mirror_lost", "mirror_won"))
            return lost - won > max(2.5 * math.sqrt(lost + won), 0.03 * images)
    return None


class FlipCheck(Phase):
    """Asks the first trial for the check, and tells the user its result."""

    def __init__(self, state: SweepState) -> None:
        self._job = state.job
        self._progress = state.progress
        self._is_known = flips_harm(state.records().trials, state.job.catalog) is not None

    def checks(self, trial: Trial, records: TrialRecords) -> set[Check]:
        job = self._job
        if job.sweep.full_space.has("augment") or not job.catalog.problem.allows_augmentation:
            return set()
        first = next(other for other in records.trials if other.status not in ("failed", "diverged"))
        return {"flips"} if first.trial == trial.trial else set()

    def after_epoch(self, trial: Trial, plan: Plan, records: TrialRecords) -> None:
        harm = flips_harm([trial], self._job.catalog)
        if self._is_known or harm is None:
            return
        self._is_known = True
        if harm:
            self._progress.say("Horizontal flips are off: they hurt accuracy on this data.")
        else:
            self._progress.say("Horizontal flips are on: they do not hurt accuracy on this data.")
