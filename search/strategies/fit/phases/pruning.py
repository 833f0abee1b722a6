"""The phase that stops an earlier model's schedule early."""

from thawtune.search.engine.phase import Stop, TrialRecords
from thawtune.search.store.records import Trial
from thawtune.search.strategies.fit.standings import NEAR_THE_LEAD, FitPhase, best_probe
from thawtune.spaces.plan import Plan


class StopHopeless(FitPhase):
    """Stops a trial that is far behind the best probe, and unlikely to catch up.

    Tuning gains most in its last epochs. So a trial gets more epochs if the probe of its own model is good.
    """

    def after_epoch(self, trial: Trial, plan: Plan, records: TrialRecords) -> Stop | None:
        if trial.is_trunk or trial.branch is not None or not 2 <= trial.epochs < len(plan.stages):
            return None
        standings = self.standings_of(records)
        best = best_probe(standings.trials)
        if best is None or standings.job.sweep.search.pruner == "none":
            return None
        if standings.is_within(trial, best, NEAR_THE_LEAD):
            return None
        model = standings.model_of(trial)
        own = best_probe(other for other in standings.trials if standings.model_of(other) == model)
        is_promising = own is None or standings.is_within(own, best, NEAR_THE_LEAD)
        length = len(plan.stages)
        if is_promising and trial.epochs < 2 * length / 3:
            return None
        return Stop(f"far behind the best probe after {trial.epochs} of {length} epochs")
