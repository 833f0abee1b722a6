"""The phases that compare frozen backbones."""

from thawtune.search.engine.phase import Phase, Start, TrialRecords, Wait
from thawtune.search.store.records import Trial
from thawtune.search.strategies.fit.sample_probes import next_of_first_probe
from thawtune.search.strategies.fit.standings import FitPhase, Standings, error_of
from thawtune.trainables.messages.job import Check

PROBE_SHARE = 0.6  # the largest share of the budget that a probe may take, after those of `FirstProbes`
_ALWAYS_PROBED = 2  # the number of models, from the cheapest on


class FirstResult(FitPhase):
    """Starts the cheapest probe that has not been tried, however short the time is."""

    def choose(self, standings: Standings) -> Start | None:
        if not standings.needs_result:
            return None
        probes = map(standings.probe, standings.smallest_sizes)
        return next((start for start in probes if standings.is_new(start.plan)), None)


class ResizeModes(FitPhase):
    """Probes the cheapest model in each resize mode. All later trials get the best mode, so they wait."""

    def choose(self, standings: Standings) -> Start | Wait | None:
        modes = standings.pins.extremes("fit")
        has_other_trials = len(standings.cheapest_probes) < len(standings.trials)
        if len(modes) == 1 or has_other_trials:
            return None
        for mode in modes:
            start = standings.probe(standings.smallest_sizes[0], mode)
            if standings.can_start(start.plan):
                return start
        return Wait() if standings.running else None


class FirstProbes(FitPhase):
    """Probes the two cheapest models at their smallest size."""

    def choose(self, standings: Standings) -> Start | None:
        models = standings.smallest_sizes[:_ALWAYS_PROBED]
        probes = [
            next_of_first_probe(standings, sized)
            for sized in models
            if not standings.probed_sizes(sized.model)
        ]
        return standings.cheapest([start for start in probes if start is not None])


def _first_probe(standings: Standings, model: str) -> Start | None:
    """Return the next step of a larger model's first probe, if the next smaller model is near the lead."""
    place = list(standings.sizes).index(model)
    if place < _ALWAYS_PROBED or not any(map(standings.is_competitive, list(standings.sizes)[place - 1 :])):
        return None
    return next_of_first_probe(standings, standings.sizes[model][0], PROBE_SHARE)


def _larger_probe(standings: Standings, model: str) -> Start | None:
    """Return a model's probe at its next size, as long as its largest probe is its best trial."""
    sizes = standings.sizes[model]
    probed = standings.probed_sizes(model)
    largest = max(map(sizes.index, probed))
    own = [trial for trial in standings.ranking if standings.config_of(trial).model == model]
    leads_frozen = min(own, key=error_of).role == "probe"
    gains = probed[0] == sizes[largest] and leads_frozen and standings.is_competitive(model)
    is_wanted = gains or standings.pins.has("image_size")  # the user's sizes are all tried
    if not is_wanted or largest + 1 == len(sizes):
        return None
    start = standings.probe(sizes[largest + 1])
    return start if standings.can_start(start.plan, PROBE_SHARE) else None


def further_probes(standings: Standings) -> list[Start]:
    """Return the probes of larger sizes and larger models that are worth starting now."""
    starts = [
        _larger_probe(standings, model) if standings.probed_sizes(model) else _first_probe(standings, model)
        for model in standings.sizes
    ]
    return [start for start in starts if start is not None]


class LabelCheck(Phase):
    """Asks each probe to look for wrong labels and near duplicates, since it has the features at hand."""

    def checks(self, trial: Trial, records: TrialRecords) -> set[Check]:
        return {"labels"} if trial.role == "probe" else set()
