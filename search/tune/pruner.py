"""thawtune's rungs as a Ray Tune scheduler: a sweep's default, and a part for a user's own Tuner."""

import math
import re
from collections.abc import Sequence
from typing import Any

from ray.tune.schedulers import FIFOScheduler, TrialScheduler

from thawtune.search.store.records import Goal
from thawtune.search.strategies.rungs import Point, Rungs, losses_compare
from thawtune.spaces.sweep import Search, Sweep
from thawtune.trainables.problems.registry import HIGHER_IS_BETTER
from thawtune.trainables.problems.scores import check_mode


class Pruner(FIFOScheduler):
    """thawtune's ASHA, for trials that report once an epoch.

    `rungs` and `keep` are as in a sweep file. The default rungs also read a result's `val_loss` and
    `trainable_layers`, where it has them. Pass `same_loss=False` if the trials differ in what they minimise.
    By default a metric is minimised if it is called a loss or an error, or if the Tuner says so.
    `reasons` says, by trial id, why each was stopped.
    """

    def __init__(
        self,
        epochs: int,
        metric: str = "val_accuracy",
        mode: str = "auto",
        rungs: Sequence[int] | None = None,
        keep: float | Sequence[float] | None = None,
        same_loss: bool = True,
    ) -> None:
        super().__init__()
        search = Search(mode=mode, rungs=rungs, keep=keep)
        search.check_rungs(epochs)
        self._is_auto = search.mode == "auto"
        name = metric.removeprefix("val_")
        is_higher_better = HIGHER_IS_BETTER.get(name, not re.search("loss|error", name, re.IGNORECASE))
        self.goal = Goal(metric=metric, maximise=is_higher_better if self._is_auto else search.mode == "max")
        self._check_mode(search.mode)
        self._rungs = Rungs(search, epochs, metric, same_loss)
        self._curves: dict[str, list[Point]] = {}
        self.reasons: dict[str, str] = {}

    def _check_mode(self, mode: str) -> None:
        check_mode(self.goal.metric.removeprefix("val_"), mode, HIGHER_IS_BETTER, "mode")

    def set_search_properties(self, metric: str | None, mode: str | None, **spec: Any) -> bool:
        if self._is_auto and mode is not None and metric == self.goal.metric:
            self._check_mode(mode)
            self.goal = Goal(metric=metric, maximise=mode == "max")
        return bool(super().set_search_properties(metric, mode, **spec))

    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        merit = self.goal.merit(result[self.goal.metric])
        loss = result.get("val_loss")
        if loss is not None and math.isnan(loss):
            loss = math.inf  # nothing would rank ahead of NaN
        curve = self._curves.setdefault(trial.trial_id, [])
        epochs = result["training_iteration"]
        is_new = epochs > len(curve)  # a trial that goes on elsewhere may report an epoch again
        curve[epochs - 1 : epochs] = [Point(merit, loss, result.get("trainable_layers"))]
        if not math.isfinite(merit):
            reason = f"{self.goal.metric} is not finite"
        elif is_new and (shortfall := self._rungs.why_stop(curve)) is not None:
            reason = shortfall.text(self.goal)
        else:
            return TrialScheduler.CONTINUE
        self.reasons[trial.trial_id] = reason
        return TrialScheduler.STOP


def pruner_for(sweep: Sweep, goal: Goal, kind: str = "asha") -> Pruner:
    rungs, keep = (sweep.search.rungs, sweep.search.keep) if kind == "asha" else ((), None)
    return Pruner(sweep.epochs, goal.metric, goal.mode, rungs, keep, losses_compare(sweep))
