"""Decides what runs next and what becomes of each outcome. It knows nothing of Ray."""

import time
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from thawtune.search.epoch_store import EpochStore
from thawtune.search.ledger import Ledger
from thawtune.search.progress import Progress
from thawtune.search.proposers import GridProposer, OptunaProposer, Proposer
from thawtune.search.records import Epoch, Goal, Status, Trial, now, ranked
from thawtune.search.rungs import Rungs
from thawtune.search.shelf import KEPT_TRIALS, Forks, finalists
from thawtune.spaces.config import Config
from thawtune.spaces.errors import InputError, StorageError, SweepError
from thawtune.spaces.plan import Plan, Stage, compile_plan
from thawtune.spaces.presets import recipes
from thawtune.trainables.data.catalog import check_skipped, describe_skipped
from thawtune.trainables.job import Assignment, Failure, Job, Report

# How often a trial may fail in a row, without finishing an epoch in between.
ATTEMPTS = {"error": 2, "lost": 5}
FAILURES_ALIKE = 5


@dataclass(eq=False)
class Task:
    trial: Trial
    plan: Plan
    finish: bool = False
    started: bool = False

    @property
    def assignment(self) -> Assignment:
        trial = self.trial
        history = trial.history[: (trial.best_epoch or 0) + 1] if self.finish else trial.history
        checkpoints = tuple(epoch.checkpoint for epoch in history)
        return Assignment(
            config=trial.drawn, checkpoints=checkpoints, microbatch=trial.microbatch, finish=self.finish
        )


def _shown(stage: Stage) -> dict[str, Any]:
    """What a record says of an epoch that may differ between trials that share it."""
    return {
        "trainable_layers": len(stage.trainable),
        "batch_size": stage.batch_size,
        "finished_at": time.time(),
    }


class Coordinator:
    def __init__(
        self,
        job: Job,
        goal: Goal,
        grid: list[Plan] | None,
        ledger: Ledger,
        store: EpochStore,
        progress: Progress,
    ) -> None:
        self._job, self._goal, self._ledger, self._store, self._progress = job, goal, ledger, store, progress
        sweep, earlier = job.sweep, list(ledger.trials.values())
        self._sweep, self._space = sweep, sweep.full_space
        # If nothing worked, the user has presumably mended the cause before resuming.
        retried = [] if ranked(earlier) else [trial for trial in earlier if trial.status == "failed"]
        self._tolerated = len(retried) + FAILURES_ALIKE
        for trial in retried:
            ledger.commit(trial.changed(status="interrupted", reason="", traceback="", finished_at=None))
        earlier = list(ledger.trials.values())
        searched = [trial for trial in earlier if trial.recipe is None]
        self._rungs = Rungs.of(sweep.search, sweep.epochs)
        for trial in searched:
            for epochs in range(1, trial.epochs + 1):
                self._judge(trial, epochs)
        self._proposer = self._new_proposer(searched, grid)
        self._forks = Forks(grid if grid and sweep.cache else ())
        ledger.forks = self._forks.wanted
        for trial in searched if grid else ():
            plan = self._compile(trial.full_config)
            self._forks.started(plan)
            self._forks.reached(plan, trial)
        self._queue = deque(Task(t, self._compile(t.full_config)) for t in earlier if t.is_open)
        wanted = recipes(self._space, sweep.epochs) if sweep.search.runs_recipes else {}
        self._recipes = deque(item for item in wanted.items() if item[0] not in {t.recipe for t in earlier})
        self._left = min(sweep.search.trial_limit, len(grid or ()) or sweep.search.trial_limit) - len(
            searched
        )
        if self._left < 0:
            progress.note(f"The sweep has {len(searched)} trials already. --trials is the number in all.")
        self._number = max(ledger.trials, default=-1) + 1
        self._failures: Counter[tuple[int, str]] = Counter()
        self._unreadable: dict[str, str] = {}
        self._finishing = self._withdrawn = False
        budget = sweep.search.time_budget
        self._deadline = float("inf") if budget is None else time.monotonic() + budget
        self.active: list[Task] = []
        self.error: BaseException | None = None  # once set, the sweep stops
        self.exhausted = False
        progress.begin(ledger.trials, len(earlier) + len(self._recipes) + max(0, self._left), self._deadline)

    def _compile(self, config: Config) -> Plan:
        return compile_plan(config, self._sweep.epochs, self._job.models[config.model].layers)

    def _new_proposer(self, searched: Sequence[Trial], grid: list[Plan] | None) -> Proposer:
        if grid is not None:
            return GridProposer(self._sweep, self._compile, searched, grid)
        if self._sweep.search.algorithm == "optuna":
            return OptunaProposer(self._sweep, self._compile, searched, self._goal)
        return Proposer(self._sweep, self._compile, searched)

    @property
    def out_of_time(self) -> bool:
        return time.monotonic() >= self._deadline

    @property
    def has_work_left(self) -> bool:
        unstarted = bool(self._recipes) or self._left > 0 or self._withdrawn
        return unstarted or any(trial.is_open for trial in self._ledger.trials.values())

    def tick(self) -> None:
        self._ledger.refresh()
        self._progress.tick()

    def next_task(self) -> Task | None:
        """None when there is nothing to start now. With no active task either, the sweep is over."""
        while self.error is None:
            if self._finishing:
                task = self._queue.popleft() if self._queue else None
            else:
                task = (
                    None if self.out_of_time else self._queue.popleft() if self._queue else self._new_task()
                )
            if task is None and (self.active or self._finishing):
                break
            if task is None:
                self._finishing, self._queue = True, deque(self._finishing_tasks())
            elif task.finish or self._take_finished_epochs(task):
                self._ledger.shelf.bring_start(task.trial)
                task.started = False
                self.active.append(task)
                return task
        return None

    def _new_task(self) -> Task | None:
        recipe, plan = None, None
        if self._recipes:
            recipe, config = self._recipes.popleft()
            plan = self._compile(config)
        elif self._left > 0:
            plan = self._proposer.propose(self._number)
            self.exhausted = plan is None
            self._left = 0 if plan is None else self._left - 1
        if plan is None:
            return None
        active = plan.config.active(self._sweep.epochs)
        # A key that was never drawn has its default, which may lie outside its domain.
        drawn = (
            key for key, domain in self._space.tuned.items() if key in active and domain.holds(active[key])
        )
        tuned = () if recipe else tuple(drawn)
        trial = Trial(
            trial=self._number,
            goal=self._goal,
            config=active,
            tuned=tuned,
            drawn=plan.config.flat(),
            recipe=recipe,
        )
        self._number += 1
        self._forks.started(plan)
        return Task(trial, plan)

    def _finishing_tasks(self) -> list[Task]:
        """Scores the test split, now that the choice is made, and recomputes best weights that are gone."""
        trials, shelf = list(self._ledger.trials.values()), self._ledger.shelf
        shelf.bring_needed(trials)
        tested = finalists(trials) if "test" in self._job.catalog.splits else []
        chosen = [trial for trial in tested if not trial.test]
        chosen += [t for t in ranked(trials)[:KEPT_TRIALS] if not shelf.is_whole(t.best.checkpoint)]
        return [
            Task(t, self._compile(t.full_config), finish=True) for t in {t.trial: t for t in chosen}.values()
        ]

    def _take_finished_epochs(self, task: Task) -> bool:
        """Reports the epochs that other trials have trained. Returns whether there is more to train."""
        if task.trial.recipe is None:
            self._proposer.started(task.trial)
        trial = task.trial = task.trial.changed(status="running", reason="")
        while task.trial.is_open and (epoch := self._store.find(task.trial, task.plan)):
            own = _shown(task.plan.stages[task.trial.epochs]) | {"reused": True}
            self._append(task, epoch.model_copy(update=own))
        if task.trial is not trial:
            self._commit(task)
        return task.trial.is_open

    def withdraw(self, tasks: Sequence[Task]) -> None:
        """Takes back tasks that never got a worker."""
        for task in tasks:
            self.active.remove(task)
        self._withdrawn = True

    def started(self, task: Task) -> None:
        task.started = True
        if not task.finish:
            self._commit(task)

    def _append(self, task: Task, epoch: Epoch) -> None:
        before = task.trial.best_epoch
        trial = task.trial = task.trial.changed(history=(*task.trial.history, epoch))
        if trial.best_epoch != before:
            task.trial = trial.changed(test={})
        self._forks.reached(task.plan, trial)
        if trial.epochs == self._sweep.epochs:
            self._end(task, "completed")
        elif trial.recipe is None and (reason := self._judge(trial, trial.epochs)):
            self._end(task, "pruned", reason)

    def _judge(self, trial: Trial, epochs: int) -> str | None:
        merit = self._goal.merit(trial.values[epochs - 1])
        return self._rungs.judge(epochs, merit, trial.history[0].trainable_layers)

    def _end(self, task: Task, status: Status, reason: str = "", traceback: str = "") -> None:
        task.trial = task.trial.changed(status=status, reason=reason, traceback=traceback, finished_at=now())
        if task.trial.recipe is None:
            self._proposer.ended(task.trial)

    def _commit(self, task: Task) -> None:
        self._ledger.commit(task.trial)
        self._progress.changed(task.trial)

    def reported(self, task: Task, report: Report) -> bool:
        """Returns whether the task goes on."""
        self._ledger.shelf.add(report.files)
        self._note(report)
        if task.finish:
            self._ledger.commit(task.trial.changed(test=task.trial.test or report.metrics))
        elif self._goal.metric not in report.metrics:
            self.failed(
                task, Failure(kind="diverged", message=f"{self._goal.metric} is not one finite number")
            )
            return False
        else:
            self._record_epoch(task, report)
            if task.trial.status == "running":
                return True
        self.active.remove(task)
        return False

    def _record_epoch(self, task: Task, report: Report) -> None:
        stage = task.plan.stages[task.trial.epochs]
        epoch = Epoch(
            key=self._store.key_of(task.trial, task.plan, report),
            lr=0.0 if stage.training is None else stage.training.lr.at(stage.epoch + 0.5),
            head=stage.head is not None,
            reused=False,
            **_shown(stage),
            **report.model_dump(include=set(Epoch.model_fields)),
        )
        self._store.add(epoch)
        self._append(task, epoch)
        for kind in ATTEMPTS:
            del self._failures[task.trial.trial, kind]
        if task.trial.is_open and self.out_of_time:
            task.trial = task.trial.changed(status="interrupted", reason="the time budget is spent")
        self._commit(task)

    def _note(self, report: Report) -> None:
        for note in report.notes:
            self._progress.note(note)
        if new := {name: why for name, why in report.unreadable.items() if name not in self._unreadable}:
            self._unreadable |= new
            self._progress.note(
                f"Skipping unreadable samples, {len(self._unreadable)} so far: {describe_skipped(new)}."
            )
            catalog = self._job.catalog
            total = sum(map(len, catalog.splits.values())) + len(catalog.skipped)
            try:
                check_skipped(catalog.skipped | self._unreadable, total, self._sweep.data.max_skipped)
            except InputError as error:
                self.error = error

    def failed(self, task: Task, failure: Failure) -> None:
        self.active.remove(task)
        trial, kind = task.trial, failure.kind
        microbatch = trial.microbatch or -(-task.plan.config.batch_size // self._sweep.resources.workers)
        self._failures[trial.trial, kind] += 1
        if kind == "storage":
            self.error = StorageError(failure.message)
        elif kind == "memory" and microbatch > 1:
            task.trial = trial.changed(microbatch=microbatch // 2)
            self._progress.note(
                f"Out of memory: {trial.name} goes on with microbatches of {microbatch // 2}."
            )
            self._queue.appendleft(task)
        elif self._failures[trial.trial, kind] < ATTEMPTS.get(kind, 1):
            if kind == "lost":
                self._progress.note(
                    f"{trial.name.capitalize()} lost its worker after {trial.epochs} epochs and goes on."
                )
            self._queue.appendleft(task)
        elif task.finish:
            self._progress.note(
                f"The best epoch of {trial.name} could not be scored again: {failure.message}"
            )
        else:
            self._end(
                task, "diverged" if kind == "diverged" else "failed", failure.message, failure.traceback
            )
            self._commit(task)
            self._stop_if_all_fail_alike(task.trial)

    def _stop_if_all_fail_alike(self, last: Trial) -> None:
        ended = [trial for trial in self._ledger.trials.values() if not trial.is_open or trial.history]
        kinds = {(trial.status, trial.reason.partition(":")[0]) for trial in ended}
        if last.status == "failed" and len(ended) >= self._tolerated and len(kinds) == 1:
            self.error = SweepError(f"The first {len(ended)} trials all failed alike. {last.cause}")

    def close(self) -> None:
        """Records that the trials still under way were interrupted."""
        reason = "the time budget is spent" if self.error is None else "the sweep was stopped"
        for trial in list(self._ledger.trials.values()):
            if trial.status == "running":
                self._ledger.commit(trial.changed(status="interrupted", reason=reason))
        self._ledger.shelf.drop_strays(list(self._ledger.trials.values()))
        if self.error is not None:
            self._ledger.publish("stopped", str(self.error).partition("\n")[0] or "it was interrupted")
        elif self.has_work_left:
            self._ledger.publish("stopped", reason)
        else:
            self._ledger.publish(
                "finished", "every distinct plan of the space was tried" if self.exhausted else ""
            )
