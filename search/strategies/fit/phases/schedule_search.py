"""The phase that searches for a better schedule, by changing the best tuned trials."""

import random

from thawtune.search.engine.phase import Start
from thawtune.search.store.records import Trial, ranked
from thawtune.search.strategies.fit.standings import FitPhase, Standings, best_probe, best_tuned, error_of

_AS_GOOD = 1.1  # a trial is as good as the leader if its error is at most this many times the leader's
_DRAWS = 40  # for each parent, to find a change that is new and that the time allows
_LONGER_DRAWS = 6  # of those, the first ones only lengthen a model's first searched trial


def tuning_gains_nothing(standings: Standings) -> bool:
    """Return whether the best tuned trial that has ended scores no better than the best probe.

    The answer is False if the user has asked for a search, by a number of trials or by a key to vary.
    """
    varied = standings.pins.tuned.keys() - {"model", "image_size", "fit"}
    if standings.job.sweep.search.trials is not None or varied:
        return False
    ended = [trial for trial in standings.trials if trial.status != "running"]
    probe = best_probe(ended)
    tuned = best_tuned(ended)
    if probe is None or tuned is None or tuned.place == 0:
        return False
    return error_of(tuned) >= error_of(probe)


def _parents(standings: Standings, tuned: list[Trial], explores: bool, rng: random.Random) -> list[Trial]:
    """Return the trials to change, in order of preference. `tuned` is ranked.

    If it `explores`, another model that is as good comes before the leader.
    """
    best_by_model = {standings.model_of(trial): trial for trial in reversed(tuned)}
    best = [t for t in ranked(best_by_model.values()) if standings.is_within(t, tuned[0], _AS_GOOD)]
    # If none of those fits, the last seconds go to the next best trial, and then to the cheapest model.
    rest = [trial for trial in tuned if trial not in best][:1]
    rest.append(min(tuned, key=lambda trial: standings.costs.timings.forward(standings.model_of(trial))))
    if explores and len(best) > 1:
        best.insert(0, best.pop(rng.randrange(1, len(best))))
    return best + rest


class ScheduleSearch(FitPhase):
    def choose(self, standings: Standings) -> Start | None:
        job = standings.job
        searched = [trial for trial in standings.trials if trial.role == "searched"]
        tuned = [trial for trial in standings.ranking if trial.role != "probe" and trial.status != "running"]
        if not tuned or len(searched) >= job.sweep.search.trial_limit or tuning_gains_nothing(standings):
            return None
        rng = random.Random(f"{job.sweep.seed} {len(standings.trials)}")
        for parent in _parents(standings, tuned, explores=len(searched) % 3 == 2, rng=rng):
            is_first = not any(standings.model_of(trial) == standings.model_of(parent) for trial in searched)
            for draw in range(_DRAWS):
                config = standings.configs.changed(
                    standings.config_of(parent), rng, is_first and draw < _LONGER_DRAWS
                )
                if config is not None and standings.can_start(plan := job.plan(config)):
                    return Start(plan, "searched")
        return None
