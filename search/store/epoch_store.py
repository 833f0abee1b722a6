"""Finished epochs by their key, so that trials whose plans start alike train them once."""

import time
from collections.abc import Iterable, Iterator

from thawtune.search.store.records import Epoch, Trial
from thawtune.spaces.plan import Plan, digest
from thawtune.trainables.cache.cache_budget import stored_rows
from thawtune.trainables.messages.job import Job, Report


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
        """Return a hash of everything that decides a trial's first epoch, apart from its stage."""
        job = self._job
        sweep = job.sweep
        info = job.model_info(plan.config)
        input_spec = sweep.input_spec(plan.config)
        data = (job.catalog.key, info.view(input_spec.backbone.resize_mode), input_spec.augmentation)
        architecture = info.architecture and info.architecture.config
        model = (plan.start, info.digest, info.mean, info.std, info.bgr, info.epsilon, architecture)
        cache = None
        if sweep.cache:  # which cuts are cached may change the last bits of a result
            cuts = [cut.module for cut in job.cuts(info, input_spec.limit)]
            cache = (job.cache_budget(info), cuts, stored_rows(sweep, job.catalog, input_spec.limit))
        sweep_id = job.sweep_id if sweep.runs_user_code else None  # such code may be edited between sweeps
        return digest(data, model, sweep.seed, sweep.resources.workers, cache, sweep_id, *self._sources(plan))

    def _sources(self, plan: Plan) -> Iterator[object]:
        """Yield what else the trial depends on: added images, its length, and other models."""
        job = self._job
        if job.catalog.added is not None and (plan.config.train_limit or 0) > len(
            job.catalog.splits["train"]
        ):
            yield job.catalog.added.key
        if job.sweep.depends_on_length:
            yield len(plan.stages)
        if job.earlier is not None:
            yield job.earlier.digest
        if plan.config.is_distilled and job.teacher is not None:
            yield job.teacher.digest, job.teacher.image_size, job.unlabelled and job.unlabelled.key

    def _key(self, trial: Trial, plan: Plan, numerics: str) -> str:
        before = trial.history[-1].key if trial.history else self._origin(plan)
        values = plan.config.factory_values() if self._keys_read else {}
        read = {key: values.get(key) for key in self._keys_read}
        return digest(before, plan.stages[trial.epochs].key, numerics, trial.microbatch, read)

    def ahead(self, trial: Trial, plan: Plan) -> Iterator[Epoch]:
        """Yield the trial's next epochs, as far as they have been trained before."""
        while self._job.sweep.cache and trial.epochs < len(plan.stages):
            keys = (self._key(trial, plan, numerics) for numerics in self._numerics)
            if (found := next((self._epochs[key] for key in keys if key in self._epochs), None)) is None:
                return
            own = plan.summary(trial.epochs) | {"reused": True, "recomputed": 0, "finished_at": time.time()}
            trial = trial.changed(history=(*trial.history, found.model_copy(update=own)))
            yield trial.history[-1]

    def add(self, trial: Trial, plan: Plan, report: Report) -> Epoch:
        """Store and return the epoch that a worker has just trained for the trial."""
        self._numerics.setdefault(report.numerics)
        self._keys_read.update(report.keys_read)
        epoch = Epoch(key=self._key(trial, plan, report.numerics), finished_at=time.time(), **vars(report))
        self._epochs.setdefault(epoch.key, epoch)
        return epoch
