"""How long any plan will take on one worker. The estimates improve as trials are timed."""

import math
import statistics
import time
from collections.abc import Iterable

from thawtune.search.store.records import Trial
from thawtune.spaces.plan import Plan
from thawtune.trainables.data.catalog import Catalog
from thawtune.trainables.data.decode.image import UnreadableError, View, decode_to_view
from thawtune.trainables.methods.cost import Cost, Timings
from thawtune.trainables.methods.method import method_of


def decoding_seconds(catalog: Catalog) -> float:
    """Return the time to decode one image at a usual size."""
    split = catalog.splits["train"]
    if catalog.reader == "beton":
        return 0.0
    times = []
    for sample in range(0, len(split), math.ceil(len(split) / 5)):
        try:
            content = split.entry(sample).read()
            began = time.perf_counter()
            decode_to_view(content, View(168, "crop"))
        except UnreadableError:
            continue
        times.append(time.perf_counter() - began)
    return statistics.median(times or [0.0])


class CostModel:
    def __init__(self, timings: Timings) -> None:
        self.timings = timings
        self._plans: dict[int, Plan] = {}

    def plan_of(self, trial: Trial) -> Plan:
        if trial.trial not in self._plans:
            self._plans[trial.trial] = self.timings.job.plan(trial.full_config)
        return self._plans[trial.trial]

    def of(self, plan: Plan) -> Cost:
        return method_of(plan).cost(self.timings)

    def learn(self, trials: Iterable[Trial]) -> None:
        """Take the speeds and the cached data of these trials into account."""
        started = [trial for trial in trials if trial.history]
        # Probes come first, because a tuned epoch's time is compared with the speed that they have measured.
        for trial in sorted(started, key=lambda trial: trial.role != "probe"):
            self.of(self.plan_of(trial)).learn(trial.trial, trial.history)
