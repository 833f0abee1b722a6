"""Runs the real coordinator and a strategy's real phases, on made-up scores and a simulated machine."""

import contextlib
import dataclasses
import itertools
import tempfile
from types import SimpleNamespace
from typing import NamedTuple
from unittest import mock

import numpy as np
from records import GOAL

from thawtune.search.engine.coordinator import Coordinator
from thawtune.search.engine.state import SweepState
from thawtune.search.progress import Progress
from thawtune.search.store.epoch_store import EpochStore
from thawtune.search.store.ranking import ranked
from thawtune.search.store.records import Refit
from thawtune.search.strategies.cost_model import CostModel
from thawtune.search.strategies.fit.policy import FitPolicy
from thawtune.search.strategies.fit.time_budget import TimeBudget
from thawtune.search.strategies.portfolio.policy import PortfolioPolicy
from thawtune.spaces.config import Config
from thawtune.trainables.backend.compute import Compute
from thawtune.trainables.data.loaders.split import Split
from thawtune.trainables.io.checkpoint_names import checkpoint_file
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.messages.job import Report
from thawtune.trainables.methods.cost import Timings
from thawtune.trainables.problems.class_scores import ClassScores

COMPUTE = Compute("cpu", workers=1, threads=1)
VAL_IMAGES = 300


def with_work(prepared, multiply_adds):
    """Give the models the arithmetic of real ones: `multiply_adds` has each whole model's at 64 pixels."""
    whole = {sized: sum(info.multiply_adds) for sized, info in prepared.models.items()}
    for sized, info in prepared.models.items():
        factor = multiply_adds[sized.model] * (sized.image_size / 64) ** 2 / whole[sized.whole]
        scaled = tuple(int(count * factor) for count in info.multiply_adds)
        prepared.models[sized] = info.model_copy(update={"multiply_adds": scaled})
    prepared.sweep = prepared.sweep.model_copy(update={"weights": "pretrained"})
    return prepared


class Machine:
    """Times that share no code with the cost model, so that a wrong estimate shows."""

    def __init__(self, job, speed):
        self.job = job
        self.speed = speed  # multiply-adds a second
        self.cached = set()

    def image_seconds(self, config):
        return sum(self.job.model_info(config).multiply_adds) / self.speed

    def _caching_seconds(self, config, counts, tables):
        seconds = 0
        for split, kind in tables:
            table = (self.job.sized_model(config), split, counts[split], kind)
            if table not in self.cached or (kind == "taps" and counts[split] > 3000):
                self.cached.add(table)
                seconds += counts[split] * self.image_seconds(config)
        return seconds

    def _kernel_head_seconds(self, config, counts, is_refit):
        images = counts["train"] + counts["val"] * is_refit
        solving = 1 + (80 * min(images, 1500) ** 3 + images * min(images, 3000) * 2e4) / self.speed
        return solving + self._caching_seconds(config, counts, [("train", "taps"), ("val", "taps")])

    def epoch_seconds(self, config, stage, is_refit):
        counts = {split: len(images) for split, images in self.job.catalog.splits.items()}
        counts["train"] = min(counts["train"], config.train_limit or counts["train"])
        if config.has_kernel_head:
            return self._kernel_head_seconds(config, counts, is_refit)
        views = self.job.sweep.input_spec(config).augmentation.views
        tables = [("val", 0), *(("train", view) for view in range(views))]
        info = self.job.model_info(config)
        trained = dict(stage.training.layers)
        first = min(index for index, layer in enumerate(info.layers.layers) if layer.name in trained)
        cuts = info.cuts if self.job.sweep.cache else ()
        cut = max((cut.layers_before for cut in cuts if cut.layers_before <= first), default=0)
        after_cut = sum(info.multiply_adds[cut:])
        forward = after_cut if views else sum(info.multiply_adds)
        backward = 2 * sum(info.multiply_adds[first:])
        train = counts["train"] + counts["val"] * is_refit
        work = train * (forward + backward) + counts["val"] * after_cut * (not is_refit)
        return 0.2 + work / self.speed + self._caching_seconds(config, counts, tables)


class RecordsInMemory:
    """As much of a recorder as the coordinator uses. No checkpoint is ever lost."""

    def __init__(self, trials=()):
        self.trials = {trial.trial: trial for trial in trials}
        self.refit = None
        self.retried = []
        self.ending = None
        self.stops = mock.Mock(for_sweep=False, for_trial=lambda trial: False)
        self.checkpoints = mock.Mock(bring_start=lambda checkpoints, trains_on: 0)
        self.pending = mock.MagicMock()
        self.take_arrivals = self.wait_for_files = self.forget_pending = self.drop_strays = mock.Mock()

    def commit(self, trial):
        self.trials[trial.trial] = trial

    def commit_refit(self, refit):
        self.refit = refit

    def publish(self, state, message=""):
        self.ending = (state, message)


def with_images(job, train_images, folder, side=300, **search):
    def split(name, count):
        entries = [SimpleNamespace(group="", digest="")] * count
        zeros = np.zeros(count, dtype=int)
        return Split(entries, np.arange(count), zeros, zeros, job.catalog.splits[name].view)

    splits = {"train": split("train", train_images), "val": split("val", VAL_IMAGES)}
    return dataclasses.replace(
        job,
        sweep=job.sweep.model_copy(update={"search": job.sweep.search.model_copy(update=search)}),
        catalog=dataclasses.replace(job.catalog, splits=splits, usual_side=side),
        folder=Folder(folder),
    )


def made_up_scores(job, images, accuracy, seed):
    """Return logits with this accuracy. Models mostly agree on which images are hard."""
    difficulty = np.linspace(0, 1, images) + np.random.default_rng(seed).normal(0, 0.1, images)
    ranks = difficulty.argsort().argsort()
    logits = np.zeros((images, len(job.catalog.classes)))
    logits[:, 0] = 10 * (accuracy - (ranks + 0.5) / images)
    return ClassScores.of(np.arange(images), np.zeros(images, dtype=int), logits)


class Outcome(NamedTuple):
    trials: list
    seconds_left: float
    ending: tuple[str, str]
    refit: Refit | None
    busy: float  # the share of the workers' time in which they worked

    @property
    def winner(self):
        return ranked(self.trials)[0]

    @property
    def trunks(self):
        return [trial for trial in self.trials if trial.is_trunk]

    @property
    def branches(self):
        return [trial for trial in self.trials if trial.branch]


class Simulation:
    """`score` gives the accuracy that a config approaches. `score.gap` may give a tuned trial's gap to it."""

    def __init__(self, job, score, speed, workers, lost):
        self.job = job
        self.now = 0.0
        self.serial = 0.25  # the share of a step that more threads do not speed up
        self.compute = dataclasses.replace(
            COMPUTE, workers=workers, spare_threads=workers if workers > 1 else None
        )
        self._score = score
        self._machine = Machine(job, speed)
        self._lost = lost
        self._names = itertools.count()
        self._worked = 0.0

    def _metrics(self, plan, epoch, assignment):
        accuracy = self._score(plan.config)
        if not plan.config.has_kernel_head:
            accuracy -= getattr(self._score, "gap", lambda epochs: 0.02 / epochs)(epoch + 1)
        metrics = {"val_accuracy": accuracy, "val_loss": 1 - accuracy}
        if "symmetries" in assignment.checks and epoch == len(plan.stages) - 1:
            for change in ("mirror", "turn"):
                metrics |= {f"{change}_lost": self._lost.get(change, 0.0), f"{change}_won": 0.0}
        return metrics

    def _write_scores(self, checkpoint, plan, accuracy):
        """Store what the choice of a winner reads. A probe has also scored training images, each held out."""
        parts = {"val": VAL_IMAGES} | ({"folds": 2 * VAL_IMAGES} if plan.config.has_kernel_head else {})
        for part, images in parts.items():
            scores = made_up_scores(self.job, images, accuracy, seed=int(plan.start, 16))
            scores.write(self.job.folder, checkpoint_file(checkpoint, part))

    def _step(self, plan, assignment, epoch):
        """Return when the epoch ends, and its report."""
        seconds = self._machine.epoch_seconds(plan.config, plan.stages[epoch], assignment.with_val)
        if assignment.threads:
            seconds *= self.serial + (1 - self.serial) / assignment.threads
        seconds += 1.0 * (epoch == len(assignment.checkpoints))
        checkpoint = f"{self.now}-{next(self._names)}"
        metrics = self._metrics(plan, epoch, assignment)
        if self.job.sweep.search.strategy == "fit" and not assignment.with_val:
            self._write_scores(checkpoint, plan, metrics["val_accuracy"])
        speed = 1 / self._machine.image_seconds(plan.config)
        fields = {"train_loss": 1.0, "precision": "fp32", "reshaped": False, "files": {}} | plan.summary(
            epoch
        )
        self._worked += seconds
        report = Report(
            checkpoint=checkpoint, metrics=metrics, images_per_second=speed, seconds=seconds, **fields
        )
        return self.now + seconds, report

    def _first_step(self, coordinator, task):
        assignment = coordinator.assign(task)
        plan = self.job.plan(Config.from_flat(assignment.config))
        epoch = len(assignment.checkpoints)
        return (*self._step(plan, assignment, epoch), plan, assignment, epoch)

    def _run_tasks(self, coordinator):
        steps = {}  # by task: when its epoch ends, the report, and how it goes on
        while True:
            while len(steps) < self.compute.workers and (task := coordinator.next_task()):
                steps[task] = self._first_step(coordinator, task)
            if not steps:
                return
            task = min(steps, key=lambda task: steps[task][0])
            self.now, report, plan, assignment, epoch = steps.pop(task)
            if not coordinator.received(task, report):
                continue
            if task.has_new_plan:
                steps[task] = self._first_step(coordinator, task)
            else:
                steps[task] = (*self._step(plan, assignment, epoch + 1), plan, assignment, epoch + 1)

    def run(self, make_policy, earlier=()):
        budget = self.job.sweep.search.time_budget or 0
        recorder = RecordsInMemory(earlier)
        reserve = SimpleNamespace(provide=lambda limit: limit, catalog=self.job.catalog)
        state = SweepState(
            self.job, GOAL, recorder, reserve, Progress(GOAL, self.job.sweep.epochs, quiet=True)
        )
        store = EpochStore(self.job, [""])
        store.learn(earlier)
        with contextlib.ExitStack() as stack:
            for clock in ("time.monotonic", "time.time"):
                stack.enter_context(mock.patch(clock, lambda: self.now))
            coordinator = Coordinator(state, make_policy(state), store)
            self._run_tasks(coordinator)
            coordinator.close()
        busy = self._worked / max(self.now * self.compute.workers, 1e-9)
        return Outcome(state.records().trials, budget - self.now, recorder.ending, recorder.refit, busy)


def simulate_fit(job, score, budget, images=600, lost=None, speed=45e9, workers=1, serial=0.25, **search):
    """`lost` has the share of the validation images that a `mirror` or a `turn` costs."""
    with tempfile.TemporaryDirectory() as folder:
        job = with_images(job, images, folder, time_budget=budget, **search)
        simulation = Simulation(job, score, speed, workers, lost or {})
        simulation.serial = serial
        time_budget = TimeBudget(job, simulation.compute, budget, clock=lambda: simulation.now)
        return simulation.run(lambda state: FitPolicy(state, time_budget, searches=True))


def simulate_run(job, score, budget, images=600, lost=None, speed=45e9, workers=2, earlier=(), **search):
    """`score` is for the tuned trials. `score.probe` may give the kernel probe's accuracy."""

    def any_score(config):
        return getattr(score, "probe", 0.6) if config.has_kernel_head else score(config)

    job = with_images(job, images, ".", time_budget=budget, **search)
    simulation = Simulation(job, any_score, speed, workers, lost or {})
    costs = CostModel(Timings(job, simulation.compute))
    return simulation.run(lambda state: PortfolioPolicy(state, costs, searches=True), earlier)
