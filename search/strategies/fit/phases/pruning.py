"""The phases that stop a fit's tuned trials early."""

from thawtune.search.engine.phase import Stop, TrialRecords
from thawtune.search.store.records import Trial
from thawtune.search.strategies.fit.standings import NEAR_THE_LEAD, FitPhase, Standings, best_probe
from thawtune.search.strategies.rungs import Point, Rungs
from thawtune.spaces.plan import Plan


def _may_be_pruned(standings: Standings, trial: Trial, plan: Plan) -> bool:
    return standings.job.sweep.search.pruner != "none" and trial.epochs < len(plan.stages)


class StopHopeless(FitPhase):
    """Stops a trial that is far behind the best probe, and unlikely to catch up.

    Tuning gains most in its last epochs. So a trial gets more epochs if the probe of its own model is good.
    """

    def after_epoch(self, trial: Trial, plan: Plan, records: TrialRecords) -> Stop | None:
        standings = self.standings_of(records)
        best = best_probe(standings.trials)
        if best is None or trial.epochs < 2 or not _may_be_pruned(standings, trial, plan):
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


def _curve(trial: Trial) -> list[Point]:
    merits = map(trial.goal.merit, trial.values)
    return [
        Point(merit, epoch.metrics["val_loss"], epoch.trainable_layers)
        for merit, epoch in zip(merits, trial.history, strict=True)
    ]


class StopAtRungs(FitPhase):
    """Prunes searched trials by ASHA. Trials of the same model, size and length share their rungs."""

    def after_epoch(self, trial: Trial, plan: Plan, records: TrialRecords) -> Stop | None:
        standings = self.standings_of(records)
        if trial.role != "searched" or not _may_be_pruned(standings, trial, plan):
            return None
        length = len(plan.stages)
        rungs = Rungs(standings.job.sweep.search, length)
        for other in standings.trials:
            is_alike = (
                standings.model_of(other) == standings.model_of(trial)
                and other.config.get("train_epochs") == length
            )
            if is_alike and other.trial != trial.trial and other.epochs >= trial.epochs:
                rungs.why_stop(_curve(other)[: trial.epochs])
        reason = rungs.why_stop(_curve(trial))
        return None if reason is None else Stop(reason)
