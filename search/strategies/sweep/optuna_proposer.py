"""Lets Optuna propose the configs of a search."""

import functools
import random
from collections.abc import Iterator, Sequence

import optuna

from thawtune.search.store.records import Goal, Trial
from thawtune.search.strategies import study
from thawtune.search.strategies.proposer import GUIDED_TRIES, Proposer
from thawtune.spaces.plan import Plan
from thawtune.trainables.messages.job import Job


class OptunaProposer(Proposer):
    """TPE. Its study lives in memory and is rebuilt from the trials' records on a resume."""

    def __init__(self, job: Job, earlier: Sequence[Trial], goal: Goal) -> None:
        super().__init__(job, earlier)
        self.study = study.new_study(goal)
        self.study.add_trials([study.frozen_trial(t, self._space.tuned) for t in earlier if not t.is_open])
        self._asked: dict[int, optuna.Trial] = {}

    def _candidates(self, number: int) -> Iterator[Plan]:
        for attempt in range(0 if self._walk is not None else GUIDED_TRIES):
            # Seeded by the trial, so that a resumed sweep does not draw its first trials again.
            seed = random.Random(f"{self._sweep.seed} {number} {attempt}").getrandbits(31)
            self.study.sampler = optuna.samplers.TPESampler(seed=seed, n_startup_trials=8)
            asked = self.study.ask()
            config = self._space.build(functools.partial(study.ask_value, asked), self._sweep.epochs)
            plan = self._compile(config)
            if plan.key in self._seen:
                self.study.tell(asked, state=optuna.trial.TrialState.FAIL)  # which the sampler ignores
            else:
                self._asked[number] = asked
            yield plan
        yield from super()._candidates(number)

    def started(self, trial: Trial) -> None:
        if trial.trial not in self._asked:
            self.study.enqueue_trial(trial.tuned_config)
            self._asked[trial.trial] = self.study.ask(
                study.frozen_trial(trial, self._space.tuned).distributions
            )

    def ended(self, trial: Trial) -> None:
        asked = self._asked.pop(trial.trial)
        told = study.frozen_trial(trial, self._space.tuned)
        for step, value in told.intermediate_values.items():
            asked.report(value, step)
        is_complete = told.state == optuna.trial.TrialState.COMPLETE
        self.study.tell(asked, told.value if is_complete else None, told.state)
