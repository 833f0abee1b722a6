"""Finished epochs by their key, so that trials whose plans start alike train them once."""

from collections.abc import Iterable

from thawtune.search.store.records import Epoch, Trial
from thawtune.spaces.plan import Plan, digest
from thawtune.trainables.runtime.job import Job, Report


class EpochStore:
    def __init__(self, job: Job, numerics: Iterable[str]) -> None:
        self._job = job
        self._numerics = dict.fromkeys(numerics)  # those that this sweep's workers have
        self._keys_read: set[str] = set()  # by factories, which makes them part of every stage
        self._epochs: dict[str, Epoch] = {}

    def learn(self, trials: Iterable[Trial]) -> None:
        for trial in trials:
            for epoch in trial.history:
                self._epochs.setdefault(epoch.key, epoch)

    def _origin(self, plan: Plan) -> str:
        job, sweep, info = self._job, self._job.sweep, self._job.models[plan.config.model]
        data = (job.catalog.key, sweep.data.image_size, sweep.data.augment)
        # Which cuts are cached may change the last bits of a result.
        cache = (int(sweep.budgets.frozen_output) // len(sweep.model), [cut.module for cut in info.cuts])
        own = job.sweep_id if sweep.runs_user_code else None  # such code may be edited between sweeps
        model = (plan.start, info.digest, info.mean, info.std)
        return digest(data, model, sweep.seed, sweep.resources.workers, sweep.cache and cache, own)

    def _key(self, trial: Trial, plan: Plan, numerics: str) -> str:
        before = trial.history[-1].key if trial.history else self._origin(plan)
        read = {key: trial.drawn[key] for key in self._keys_read}
        return digest(before, plan.stages[trial.epochs].key, numerics, trial.microbatch, read)

    def find(self, trial: Trial, plan: Plan) -> Epoch | None:
        """The trial's next epoch, if it has been trained before."""
        if not self._job.sweep.cache:
            return None
        keys = (self._key(trial, plan, numerics) for numerics in self._numerics)
        return next((self._epochs[key] for key in keys if key in self._epochs), None)

    def key_of(self, trial: Trial, plan: Plan, report: Report) -> str:
        """The key of the epoch that a worker has just trained for the trial."""
        self._numerics.setdefault(report.numerics)
        self._keys_read.update(report.keys_read)
        return self._key(trial, plan, report.numerics)

    def add(self, epoch: Epoch) -> None:
        self._epochs.setdefault(epoch.key, epoch)
