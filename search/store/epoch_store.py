"""Finished epochs by their key, so that trials whose plans start alike train them once."""

import time
from collections.abc import Iterable, Iterator
from typing import Any

from thawtune.search.store.records import Epoch, Trial
from thawtune.spaces.config import OPTIONAL_KEYS
from thawtune.spaces.data_version import DataVersion
from thawtune.spaces.plan import Plan, digest
from thawtune.spaces.resize import CENTRE_SQUARE
from thawtune.trainables.cache.cache_budget import share_of_budget, stored_rows
from thawtune.trainables.messages.job import Job, Report

_USUAL_EPSILON = 1e-5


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
        job = self._job
        sweep = self._job.sweep
        info = self._job.models[plan.config.backbone]
        input_spec = sweep.input_spec(plan.config)
        data = (job.catalog.key, input_spec.image_size, input_spec.augment)
        # Which cuts are cached may change the last bits of a result.
        share = share_of_budget(sweep, job.models, plan.config.backbone)
        cache: tuple[Any, ...] = (
            share,
            [cut.module for cut in job.cuts(plan.config.backbone, input_spec.limit)],
        )
        if any(map(sweep.full_space.has, OPTIONAL_KEYS)):
            cache += (stored_rows(sweep, job.catalog, input_spec.limit),)
        own = job.sweep_id if sweep.runs_user_code else None  # such code may be edited between sweeps
        model: tuple[Any, ...] = (plan.start, info.digest, info.mean, info.std)
        if info.architecture is not None:
            model += (info.architecture.config,)
        if info.framing != CENTRE_SQUARE or info.epsilon not in (None, _USUAL_EPSILON):
            model += (info.framing, info.epsilon)
        if job.catalog.decoding.rules >= DataVersion.V3:
            model += (input_spec.fit, info.bgr)
        return digest(data, model, sweep.seed, sweep.resources.workers, sweep.cache and cache, own)

    def _key(self, trial: Trial, plan: Plan, numerics: str) -> str:
        before = trial.history[-1].key if trial.history else self._origin(plan)
        read = {key: trial.drawn.get(key) for key in self._keys_read}
        return digest(before, plan.stages[trial.epochs].key, numerics, trial.microbatch, read)

    def ahead(self, trial: Trial, plan: Plan) -> Iterator[Epoch]:
        """The trial's next epochs, as far as they have been trained before."""
        while self._job.sweep.cache and trial.epochs < len(plan.stages):
            keys = (self._key(trial, plan, numerics) for numerics in self._numerics)
            if (found := next((self._epochs[key] for key in keys if key in self._epochs), None)) is None:
                return
            own = plan.shown(trial.epochs) | {"reused": True, "recomputed": 0, "finished_at": time.time()}
            trial = trial.changed(history=(*trial.history, found.model_copy(update=own)))
            yield trial.history[-1]

    def add(self, trial: Trial, plan: Plan, report: Report) -> Epoch:
        """The epoch that a worker has just trained for the trial."""
        self._numerics.setdefault(report.numerics)
        self._keys_read.update(report.keys_read)
        epoch = Epoch(key=self._key(trial, plan, report.numerics), finished_at=time.time(), **vars(report))
        self._epochs.setdefault(epoch.key, epoch)
        return epoch
