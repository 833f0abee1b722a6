"""thawtune's rungs as a Ray Tune scheduler, for a Tuner of the user's own."""

import math
from collections.abc import Sequence
from typing import Any

from ray.tune.schedulers import FIFOScheduler, TrialScheduler

from thawtune.search.rungs import Rungs
from thawtune.spaces.sweep import Search


class Pruner(FIFOScheduler):
    """thawtune's ASHA, for trials that report once an epoch.

    `rungs` and `keep` are as in a sweep file. `reasons` says, by trial id, why each was stopped.
    """

    def __init__(
        self,
        epochs: int,
        metric: str = "val_accuracy",
        mode: str = "max",
        rungs: Sequence[int] | None = None,
        keep: float | Sequence[float] | None = None,
    ) -> None:
        super().__init__()
        search = Search(mode=mode, rungs=rungs, keep=keep)
        search.check_rungs(epochs)
        self._judged, self._sign = metric, -1 if search.mode == "min" else 1
        self._rungs = Rungs.of(search, epochs)
        self._layers: dict[str, list[float]] = {}
        self.reasons: dict[str, str] = {}

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        merit = self._sign * result[self._judged]
        layers = self._layers.setdefault(trial.trial_id, [])
        # A restored trial may repeat an epoch. Trials that do not report their layers are all alike.
        layers[result["training_iteration"] - 1 :] = [result.get("trainable_layers", math.inf)]
        reason: str | None = f"{self._judged} is not finite"
        if math.isfinite(merit):
            reason = self._rungs.judge(merit, layers)
        if reason is None:
            return TrialScheduler.CONTINUE
        self.reasons[trial.trial_id] = reason
        return TrialScheduler.STOP
