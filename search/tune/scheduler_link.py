"""Tells a Ray Tune scheduler of a sweep's searched trials, and takes its decisions."""

from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import TrialScheduler

from thawtune.search.store.records import Trial
from thawtune.search.tune.user_parts import memory_of, tune_id


class SchedulerLink:
    """Trials that Tune does not run, such as those before a resume, are shown as stubs."""

    def __init__(self, scheduler: TrialScheduler, sweep_id: str, earlier: Iterable[Trial]) -> None:
        self.scheduler = scheduler
        self._sweep_id = sweep_id
        self._told = memory_of(scheduler)
        self.controller: Any = SimpleNamespace(get_trials=list, get_live_trials=set)  # until Tune runs
        self.decision = TrialScheduler.CONTINUE  # the latest
        self._live: dict[int, TuneTrial] = {}
        for trial in earlier:
            if not trial.is_open and tune_id(sweep_id, trial.trial) not in self._told:
                self.ended(trial)

    def add(self, trial: Trial, epochs: int, live: TuneTrial | None = None) -> None:
        """Show the scheduler a trial with its first epochs.

        Its decisions on those come too late, and are ignored.
        """
        if trial.trial in self._live:
            self.scheduler.on_trial_error(self.controller, self._live[trial.trial])
        name = tune_id(self._sweep_id, trial.trial)
        live = live or TuneTrial(name, config=trial.drawn, trial_id=name, stub=True)
        self._live[trial.trial] = live
        self.scheduler.on_trial_add(self.controller, live)
        for count in range(1, epochs + 1):
            self.scheduler.on_trial_result(self.controller, live, trial.result(count))

    def why_stop(self, trial: Trial) -> str | None:
        if trial.trial not in self._live:
            self.add(trial, trial.epochs - 1)
        live = self._live[trial.trial]
        self.decision = self.scheduler.on_trial_result(self.controller, live, trial.result(trial.epochs))
        return self.reason(trial) if self.decision == TrialScheduler.STOP else None

    def reason(self, trial: Trial) -> str:
        own = getattr(self.scheduler, "reasons", {}).get(tune_id(self._sweep_id, trial.trial))
        kind = type(self.scheduler).__name__  # ASHAScheduler is only another name for the one below
        if kind == "AsyncHyperBandScheduler":
            kind += " (ASHA)"
        return str(own or f"stopped by {kind} at training_iteration {trial.epochs}")

    def ended(self, trial: Trial) -> None:
        if trial.trial not in self._live:
            self.add(trial, trial.epochs)
        live = self._live.pop(trial.trial)
        self._told[live.trial_id] = None
        if trial.history and trial.status in ("completed", "pruned"):
            self.scheduler.on_trial_complete(self.controller, live, trial.result(trial.epochs))
        else:
            self.scheduler.on_trial_error(self.controller, live)
