"""Lets a Ray Tune searcher propose a sweep's configs."""

import random
from collections.abc import Iterator, Sequence

from ray.tune.search import Searcher

from thawtune.search.progress import Progress
from thawtune.search.store.records import Trial
from thawtune.search.strategies.proposer import GUIDED_TRIES, Proposer
from thawtune.search.tune.user_parts import memory_of, tune_id
from thawtune.spaces.plan import Plan
from thawtune.trainables.messages.job import Job


class SearcherLink(Proposer):
    def __init__(self, job: Job, earlier: Sequence[Trial], searcher: Searcher, progress: Progress) -> None:
        super().__init__(job, earlier)
        self._searcher = searcher
        self._sweep_id = job.sweep_id
        self._progress = progress
        self._asked = memory_of(searcher)  # by trial: the id of its suggestion, or None once that has ended
        for trial in earlier:
            if not trial.is_open and tune_id(job.sweep_id, trial.trial) not in self._asked:
                self.ended(trial)

    def _candidates(self, number: int) -> Iterator[Plan]:
        own = tune_id(self._sweep_id, number)
        kind = type(self._searcher).__name__
        for attempt in range(0 if self._walk is not None else GUIDED_TRIES):
            suggested = self._searcher.suggest(name := f"{own}_{attempt}" if attempt else own)
            self.is_waiting = suggested is None
            if not isinstance(suggested, dict):
                self.why_none = f"{kind} has no more to suggest"
                return
            given = self._space.checked(suggested, f"searcher: {kind} suggested ")
            plan = self._compile(self._space.completed(given, random.Random(number), self._sweep.epochs))
            if plan.key in self._seen:
                self._searcher.on_trial_complete(name, error=True)
            else:
                self._asked[own] = name
            yield plan
        self.why_none = Proposer.why_none
        yield from super()._candidates(number)

    def reported(self, trial: Trial) -> None:
        if name := self._asked.get(tune_id(self._sweep_id, trial.trial)):
            self._searcher.on_trial_result(name, trial.result(trial.epochs))

    def ended(self, trial: Trial) -> None:
        """Tell the searcher a trial's score, which is that of its best epoch."""
        own = tune_id(self._sweep_id, trial.trial)
        value = trial.best_value
        error = value is None or trial.status not in ("completed", "pruned")
        name = self._asked.get(own)
        self._asked[own] = None
        if name:
            best = None if error else trial.result((trial.best_epoch or 0) + 1)
            self._searcher.on_trial_complete(name, best, error)
        elif value is not None and not error:
            # A searcher wants a value for each of its keys, also where one had no effect.
            point = {key: domain.typical for key, domain in self._space.tuned.items()} | trial.tuned_config
            try:
                self._searcher.add_evaluated_point(point, value)
            except NotImplementedError:
                kind = type(self._searcher).__name__
                self._progress.note(f"{kind} cannot be told of trials that it did not suggest.")
