"""What the page says of a sweep's state and its time."""

import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Set
from dataclasses import dataclass
from typing import Any

from thawtune.search.analysis.results import Results
from thawtune.search.store.records import Trial
from thawtune.search.store.run_folder import DIED


@dataclass(frozen=True)
class Snapshot:
    """A sweep at one moment, with what only a live view knows."""

    results: Results
    activity: str = ""  # of a driver that holds the folder, and has yet to begin
    is_suspended: bool = False
    is_stopping: bool = False
    stopping_trials: Set[int] = frozenset()

    @property
    def state(self) -> str:
        if self.is_suspended:
            return "suspended"
        if self.activity:
            return "starting"
        if self.results.state == "running":
            return "stopping" if self.is_stopping else "running"
        return "dead" if self.results.message == DIED else self.results.state


def status_part(snapshot: Snapshot) -> dict[str, Any]:
    results = snapshot.results
    pace = results.pace
    refit = results.latest_refit
    spent = results.seconds
    left = None if pace is None else pace.left
    if pace is not None and results.state == "running" and not snapshot.activity:
        since = max(0.0, time.time() - pace.at)
        spent += since
        left = None if left is None else max(0.0, left - since)
    shown = {"trial", "epochs", "images", "seconds", "test"}
    return {
        "state": snapshot.state,
        "message": snapshot.activity or results.message,
        "at": time.time(),
        "spent": spent,
        "left": left,  # had it gone on, if it has stopped
        "planned": pace and pace.trials,
        "is_scoring": pace is not None and pace.phase == "scoring",
        "stopping_trials": sorted(snapshot.stopping_trials),
        "refit": refit and refit.model_dump(include=shown) | {"done": len(refit.checkpoints)},
    }


def seconds_by_role(trials: Iterable[Trial]) -> dict[str, float]:
    """Divide the time on the clock among the roles. Epochs that ran side by side share their time."""
    changes = []
    for trial in trials:
        for epoch in trial.history:
            if not epoch.reused:
                changes.append((epoch.finished_at - epoch.seconds, trial.role, 1))
                changes.append((epoch.finished_at, trial.role, -1))
    seconds: dict[str, float] = defaultdict(float)
    running = Counter[str]()
    before = 0.0
    for moment, role, change in sorted(changes):
        if (total := running.total()) > 0:
            for other, count in running.items():
                seconds[other] += (moment - before) * count / total
        running[role] += change
        before = moment
    return dict(seconds)
