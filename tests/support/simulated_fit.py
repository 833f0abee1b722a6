"""Runs a fit's real phases on made-up scores and a simulated machine."""

import dataclasses
import tempfile
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from records import GOAL, trial_with

from thawtune.search.engine.state import SweepState
from thawtune.search.progress import Progress
from thawtune.search.store.records import ranked
from thawtune.search.strategies.fit.phases.schedule_search import tuning_gains_nothing
from thawtune.search.strategies.fit.policy import FitPolicy
from thawtune.search.strategies.fit.standings import Standings
from thawtune.search.strategies.fit.time_budget import TimeBudget
from thawtune.trainables.backend.compute import Compute
from thawtune.trainables.data.loaders.split import Split
from thawtune.trainables.io.checkpoint_names import checkpoint_file
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.problems.class_scores import ClassScores

COMPUTE = Compute("cpu", workers=1, threads=1)
VAL_IMAGES = 300


class Machine:
    """A clock that shares no code with the cost model, so that a wrong estimate shows."""

    def __init__(self, job, speed):
        self.job = job
        self.speed = speed  # multiply-adds a second
        self.now = 0.0
        self.cached = set()

    def image_seconds(self, config):
        return sum(self.job.model_info(config).multiply_adds) / self.speed

    def epoch_seconds(self, config, stage, train, val):
        info = self.job.model_info(config)
        trained = dict(stage.training.layers)
        first = min(index for index, layer in enumerate(info.layers.layers) if layer.name in trained)
        cut = max((cut.layers_before for cut in info.cuts if cut.layers_before <= first), default=0)
        after_cut = sum(info.multiply_adds[cut:])
        is_cached = not str(config.augment).startswith("strong")
        forward = after_cut if is_cached else sum(info.multiply_adds)
        backward = 2 * sum(info.multiply_adds[first:])
        return 0.2 + (train * (forward + backward) + val * after_cut) / self.speed

    def solve_kernel_head(self, config, counts, is_refit):
        images = counts["train"] + counts["val"] * is_refit
        seconds = 1 + (80 * min(images, 1500) ** 3 + images * min(images, 3000) * 2e4) / self.speed
        for split in ("train", "val"):
            table = (config.model, config.image_size, split, counts[split], "taps")
            if table not in self.cached or counts[split] > 3000:
                self.cached.add(table)
                seconds += counts[split] * self.image_seconds(config)
        self.now += seconds
        return seconds

    def run(self, plan, is_refit=False):
        """Move the clock past a trial, and return the seconds of each of its epochs."""
        config = plan.config
        counts = {split: len(images) for split, images in self.job.catalog.splits.items()}
        counts["train"] = min(counts["train"], config.train_limit or counts["train"])
        self.now += 1.5
        if config.has_kernel_head:
            return [self.solve_kernel_head(config, counts, is_refit)]
        flipped = ["train", "val"] if is_refit else ["train"]
        tables = [("train", False), ("val", False)]
        if config.augment == "flip":
            tables += [(split, True) for split in flipped]
        for split, is_flipped in tables:
            table = (config.model, config.image_size, split, counts[split], is_flipped)
            if table not in self.cached:
                self.cached.add(table)
                self.now += counts[split] * self.image_seconds(config)
        train = counts["train"] + counts["val"] if is_refit else counts["train"]
        val = 0 if is_refit else counts["val"]
        epochs = [self.epoch_seconds(config, stage, train, val) for stage in plan.stages]
        self.now += sum(epochs)
        return epochs


class RecordsInMemory:
    def __init__(self):
        self.trials = {}

    def commit(self, trial):
        self.trials[trial.trial] = trial


def with_images(job, train_images, budget, folder):
    def split(name, count):
        entries = [SimpleNamespace(group="")] * count
        zeros = np.zeros(count, dtype=int)
        return Split(entries, np.arange(count), zeros, zeros, job.catalog.splits[name].view)

    splits = {"train": split("train", train_images), "val": split("val", VAL_IMAGES)}
    search = job.sweep.search.model_copy(update={"time_budget": budget})
    return dataclasses.replace(
        job,
        sweep=job.sweep.model_copy(update={"search": search}),
        catalog=dataclasses.replace(job.catalog, splits=splits),
        folder=Folder(folder),
    )


def made_up_scores(job, images, accuracy, seed):
    """Return logits with this accuracy. Models mostly agree on which images are hard."""
    difficulty = np.linspace(0, 1, images) + np.random.default_rng(seed).normal(0, 0.1, images)
    ranks = difficulty.argsort().argsort()
    logits = np.zeros((images, len(job.catalog.classes)))
    logits[:, 0] = 10 * (accuracy - (ranks + 0.5) / images)
    return ClassScores.of(np.arange(images), np.zeros(images, dtype=int), logits)


def write_scores(job, trial, accuracy):
    """Store what the choice of a winner reads. A probe has also scored training images, each held out."""
    parts = {"val": VAL_IMAGES, "folds": 2 * VAL_IMAGES} if trial.role == "probe" else {"val": VAL_IMAGES}
    for part, images in parts.items():
        scores = made_up_scores(job, images, accuracy, seed=trial.trial)
        scores.write(job.folder, checkpoint_file(trial.best.checkpoint, part))


def trained(machine, trial, plan, accuracy, mirror_lost):
    """Return the trial as the machine completes it."""
    seconds = machine.run(plan)
    metrics = {"val_loss": 1 - accuracy, "mirror_lost": mirror_lost, "mirror_won": 0.0}
    epochs = trial_with(trial.trial, [accuracy] * len(seconds)).history
    history = []
    for epoch, epoch_seconds in zip(epochs, seconds, strict=True):
        timed = {"seconds": epoch_seconds, "images_per_second": 1 / machine.image_seconds(plan.config)}
        history.append(epoch.model_copy(update=timed | {"metrics": epoch.metrics | metrics}))
    trial = trial.changed(status="completed", history=tuple(history))
    write_scores(machine.job, trial, accuracy)
    return trial


class Outcome(NamedTuple):
    trials: list
    seconds_left: float  # after the refit
    tuning_gains_nothing: bool

    @property
    def winner(self):
        return next(trial for trial in self.trials if trial.place == 0)


def simulate(job, score, budget, images=600, mirror_lost=0.0, speed=45e9):
    """`score` gives a config's accuracy."""
    with tempfile.TemporaryDirectory() as folder:
        job = with_images(job, images, budget, folder)
        machine = Machine(job, speed)
        time_budget = TimeBudget(job, COMPUTE, budget, clock=lambda: machine.now)
        state = SweepState(job, GOAL, RecordsInMemory(), None, Progress(GOAL, job.sweep.epochs, quiet=True))
        policy = FitPolicy(state, time_budget, searches=True)
        while start := policy.next(state.records()):
            accuracy = score(start.plan.config)
            state.recorder.commit(trained(machine, state.new_trial(start), start.plan, accuracy, mirror_lost))
            policy.update(state.records)
    records = state.records()
    winner = job.plan(ranked(records.trials)[0].full_config)
    machine.run(time_budget.refit_plan(winner, None, time_budget.left), is_refit=True)
    return Outcome(
        records.trials, time_budget.left, tuning_gains_nothing(Standings(GOAL, time_budget, records))
    )
