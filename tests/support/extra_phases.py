"""Phases that neither strategy has, added to `run` as a new phase would be."""

from thawtune.search.engine.phase import Pause, Phase, Resume, Start
from thawtune.search.store.ranking import ranked
from thawtune.search.strategies.sweep.policy import SweepPolicy


class Promotion(Phase):
    """Pauses every trial after its first epoch, and resumes the best one once all have come that far."""

    def __init__(self, job):
        self._trials = job.sweep.full_space.size

    def after_epoch(self, trial, plan, records):
        return Pause("waiting at the first rung") if trial.epochs == 1 else None

    def next(self, records):
        paused = [trial for trial in records.trials if trial.status == "paused"]
        return Resume(ranked(paused)[0].trial) if len(paused) == self._trials else None


class SecondSeed(Phase):
    """The example of docs/development.md."""

    def __init__(self, job):
        self._job = job

    def next(self, records):
        leaders = ranked(records.trials)[:1]
        if not leaders or any(trial.recipe == "second seed" for trial in records.trials):
            return None
        config = leaders[0].full_config.changed(trial_seed=1)
        return Start(self._job.plan(config), "recipe", "second seed")


def add_phase(monkeypatch, kind):
    build = SweepPolicy.__init__

    def with_phase(policy, state, *arguments):
        build(policy, state, *arguments)
        policy.phases = [*policy.phases, kind(state.job)]

    monkeypatch.setattr(SweepPolicy, "__init__", with_phase)
