"""thawtune's rungs as a Ray Tune scheduler, for a Tuner of the user's own."""

import math
from collections.abc import Sequence
from typing import Any

from ray.tune.schedulers import FIFOScheduler, TrialScheduler

from thawtune.search.scheduling.rungs import Point, Rungs
from thawtune.spaces.sweep import Search


class Pruner(FIFOScheduler):
    """thawtune's ASHA, for trials that report once an epoch.

    `rungs` and `keep` are as in a sweep file. The default rungs also read a result's `val_loss` and
    `trainable_layers`, where it has them. Pass `same_loss=False` if the trials differ in what they minimise.
    `reasons` says, by trial id, why each was stopped.
    """

    def __init__(
        self,
        epochs: int,
        metric: str = "val_accuracy",
        mode: str = "max",
        rungs: Sequence[int] | None = None,
        keep: float | Sequence[float] | None = None,
        same_loss: bool = True,
    ) -> None:
        super().__init__()
        search = Search(mode=mode, rungs=rungs, keep=keep)
        search.check_rungs(epochs)
        self._judged, self._sign = metric, -1 if search.mode == "min" else 1
        # The first loss foretells the final accuracy better than the first accuracy does.
        self._rungs = Rungs(search, epochs, first_by_loss=same_loss and metric == "val_accuracy")
        self._curves: dict[str, list[Point]] = {}
        self.reasons: dict[str, str] = {}

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        merit = self._sign * result[self._judged]
        loss = result.get("val_loss")
        if loss is not None and math.isnan(loss):
            loss = math.inf  # nothing would rank ahead of NaN
        point = Point(merit, loss, result.get("trainable_layers"))
        curve = self._curves.setdefault(trial.trial_id, [])
        curve[result["training_iteration"] - 1 :] = [point]  # a restored trial may repeat an epoch
        reason: str | None = f"{self._judged} is not finite"
        if math.isfinite(merit):
            reason = self._rungs.judge(curve)
        if reason is None:
            return TrialScheduler.CONTINUE
        self.reasons[trial.trial_id] = reason
        return TrialScheduler.STOP
