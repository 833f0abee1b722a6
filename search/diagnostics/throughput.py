"""Tells whether the data or the model limits a sweep's trials, by timing each alone and both together."""

import dataclasses
import itertools
import tempfile
import time
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from composer import Callback, Logger, State

from thawtune.search.reports.text.summary_text import format_table
from thawtune.search.setup.preparation import prepare
from thawtune.spaces.config import TunedConfig
from thawtune.spaces.sweep import Sweep
from thawtune.trainables.algorithms.no_op import no_op
from thawtune.trainables.backend.hardware import Allocation, this_machine
from thawtune.trainables.data.loaders.loader import Feed, Inputs
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.messages.job import Assignment, Job
from thawtune.trainables.methods.context import WorkerContext
from thawtune.trainables.methods.tune.learner import TuneLearner

SECONDS = 3.0
_WARM_UP_BATCHES = 2
# The loader is worth speeding up if it takes at least this share of a step.
_DATA_SHARE = 0.3
_DATA_ADVICE = {
    "shards": "Shards this large are decoded every epoch. Raise resources.cpus, or pack for FFCV.",
    "beton": "Raise resources.cpus, or train from a folder, which is decoded only once.",
    "decoded": "Use augment: flip, a lighter transform or more CPUs; put THAWTUNE_CACHE on an SSD.",
}


class _Enough(Exception):
    pass


class _Stopwatch(Callback):
    """Times whole epochs, or as much of one as fits, leaving out validation.

    As a callback it has Composer read each step's loss, so a GPU has finished when it looks at the clock.
    """

    def __init__(self, seconds: float) -> None:
        self._limit = seconds
        self._batches = 0
        self._last = 0.0
        self.images = 0
        self.seconds = 0.0

    def epoch_start(self, state: State, logger: Logger) -> None:
        self._last = time.perf_counter()

    def batch_end(self, state: State, logger: Logger) -> None:
        now = time.perf_counter()
        self._batches = self._batches + 1
        if self._batches > _WARM_UP_BATCHES:
            self.images = self.images + len(state.batch[1])
            self.seconds = self.seconds + now - self._last
        self._last = now
        if self.seconds >= self._limit:
            raise _Enough


def _repeating(feed: Feed) -> Feed:
    """Return a feed that serves the first batch again and again, at no cost."""
    first: list[Inputs] = []

    def repeat(batches: Sequence[np.ndarray], draws: np.ndarray | None) -> Iterator[Inputs]:
        first[:] = first or itertools.islice(feed(batches[:1], draws), 1)
        return iter(first * len(batches))

    return repeat


def images_per_second(job: Job, config: TunedConfig, loader: bool, model: bool, seconds: float) -> float:
    context = WorkerContext(job)
    stopwatch = _Stopwatch(seconds)
    torch.set_num_threads(context.numerics.threads)
    context.factories = {key: made for key, made in context.factories.items() if key != "loggers"}
    context.factories |= {"callbacks": lambda config: [stopwatch]} | ({} if model else {"algorithms": no_op})
    learner = TuneLearner(context, job.plan(config), config, Assignment(config=config.flat()))
    learner.trainer.state.evaluators.clear()
    if not loader:
        learner.train_loader.feed = _repeating(learner.train_loader.feed)
    try:
        for epoch in range(job.sweep.epochs):
            learner.train_loader.shuffle(job.sweep.seed, epoch)
            learner.epoch_runner.fit_epoch()
    except _Enough:
        pass
    finally:
        learner.close()
    return stopwatch.images / stopwatch.seconds


def profiling_job(sweep: Sweep, code_folder: str, scratch: str) -> tuple[Job, TunedConfig]:
    """Return a job for one local worker with everything trainable, which is the slowest kind of epoch."""
    one = sweep.resources.model_copy(update={"workers": 1})
    sweep = sweep.model_copy(update={"cache": False, "resources": one})
    prepared = prepare(sweep, code_folder)
    folder = Folder(scratch)
    prepared.store_inputs(folder)
    job = prepared.job("profile", folder, Allocation.of(sweep.resources, [this_machine()]))
    typical = sweep.full_space.typical(sweep.epochs)
    # A rate too small to diverge at, and epochs enough for any stopwatch.
    config = typical.changed(
        probe=False, unfreeze_from_epoch=-1, head_epoch=None, batch_multiplier=1, lr=1e-6, train_epochs=None
    )
    assert isinstance(config, TunedConfig)
    endless = job.sweep.model_copy(update={"epochs": 1000})
    return dataclasses.replace(job, sweep=endless), config


def profile_sweep(sweep: Sweep, code_folder: str) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as scratch:
        job, config = profiling_job(sweep, code_folder, scratch)
        numerics = WorkerContext(job).numerics
        numerics.tune_process()
        parts = {"loader": (True, False), "model": (False, True), "both": (True, True)}
        rates = {name: images_per_second(job, config, *used, SECONDS) for name, used in parts.items()}
    share = (1 / rates["loader"]) / (1 / rates["loader"] + 1 / rates["model"])
    is_decoded = job.catalog.decodes_once(job.sweep.backbone(config).image_size)
    advice = _DATA_ADVICE["decoded" if is_decoded else job.catalog.reader]
    if share < _DATA_SHARE:
        faster = "use a GPU" if numerics.device == "cpu" else "raise batch_size"
        advice = f"Lower data.image_size, choose a smaller model, unfreeze fewer layers, or {faster}."
    return {
        "images_per_second": rates,
        "bottleneck": "data" if share > 0.5 else "model" if share < _DATA_SHARE else "both",
        "data_share": share,
        "advice": advice,
        "setup": f"{config.model}, {numerics.precision} on {numerics.device}, threads: {numerics.threads}",
    }


def profile_text(values: dict[str, Any]) -> str:
    names = {"loader": "loader alone", "model": "model alone", "both": "both"}
    rows = [(f"  {names[name]}", f"{rate:,.0f}") for name, rate in values["images_per_second"].items()]
    limit = {"data": "The data limits", "model": "The model limits", "both": "Data and model both limit"}
    title = f"Training images a second, with every layer trainable ({values['setup']}):"
    finding = f"{limit[values['bottleneck']]} these trials: loading is {values['data_share']:.0%} of a step."
    return "\n".join([title, *format_table(rows), finding, values["advice"]])
