"""The phases that compare frozen backbones."""

from thawtune.search.engine.phase import Phase, Start, TrialRecords, Wait
from thawtune.search.store.records import Trial
from thawtune.search.strategies.fit.standings import FitPhase, Standings
from thawtune.spaces.backbone import SizedModel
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
        probes = [standings.probe(sized) for sized in models if not standings.probed_sizes(sized.model)]
        return standings.cheapest([start for start in probes if standings.can_start(start.plan)])


def _next_size(standings: Standings, model: str) -> SizedModel | None:
    """Return the size at which to probe a model next. It grows while the largest size is the best."""
    sizes = standings.sizes[model]
    probed = standings.probed_sizes(model)
    if not probed:
        is_first_probe = sizes[0] in standings.smallest_sizes[:_ALWAYS_PROBED]
        probes = (trial for trial in standings.ranking if trial.role == "probe")
        return sizes[0] if not is_first_probe and standings.is_any_near_the_lead(probes) else None
    largest = max(map(sizes.index, probed))
    gains = probed[0] == sizes[largest] and standings.is_competitive(model)
    is_wanted = gains or standings.pins.has("image_size")  # the user's sizes are all tried
    return sizes[largest + 1] if is_wanted and largest + 1 < len(sizes) else None


def further_probes(standings: Standings) -> list[Start]:
    """Return the probes of larger sizes and larger models that are worth starting now."""
    sizes = [_next_size(standings, model) for model in standings.sizes]
    probes = [standings.probe(sized) for sized in sizes if sized is not None]
    return [start for start in probes if standings.can_start(start.plan, PROBE_SHARE)]


class LabelCheck(Phase):
    """Asks each probe to look for wrong labels and near duplicates, since it has the features at hand."""

    def checks(self, trial: Trial, records: TrialRecords) -> set[Check]:
        return {"labels"} if trial.role == "probe" else set()
