"""Decides what runs next and what becomes of each outcome. It knows nothing of Ray."""

import time
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass

from thawtune.search.scheduling.rungs import Point, Rungs, losses_compare
from thawtune.search.scheduling.trial_queue import TrialQueue
from thawtune.search.store.checkpoint_store import KEPT_TRIALS, Forks, finalists
from thawtune.search.store.epoch_store import EpochStore
from thawtune.search.store.recorder import Recorder
from thawtune.search.store.records import Epoch, Goal, Status, Trial, now, ranked
from thawtune.search.views.progress import Progress
from thawtune.spaces.errors import InputError, StorageError, SweepError
from thawtune.spaces.plan import Plan
from thawtune.trainables.data.catalog import check_skipped, describe_skipped
from thawtune.trainables.runtime.job import Assignment, Failure, Job, Report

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


class Coordinator:
    def __init__(
        self,
        job: Job,
        goal: Goal,
        grid: list[Plan] | None,
        recorder: Recorder,
        store: EpochStore,
        progress: Progress,
    ) -> None:
        self._job, self._goal, self._recorder, self._store, self._progress = (
            job,
            goal,
            recorder,
            store,
            progress,
        )
        sweep, earlier = job.sweep, list(recorder.trials.values())
        self._sweep = sweep
        # If nothing worked, the user has presumably mended the cause before resuming.
        retried = [] if ranked(earlier) else [trial for trial in earlier if trial.status == "failed"]
        self._tolerated = len(retried) + FAILURES_ALIKE
        for trial in retried:
            recorder.commit(trial.changed(status="interrupted", reason="", traceback="", finished_at=None))
        earlier = list(recorder.trials.values())
        searched = [trial for trial in earlier if trial.recipe is None]
        self._rungs = Rungs(
            sweep.search, sweep.epochs, losses_compare(sweep) and goal.metric == "val_accuracy"
        )
        for trial in searched:
            for epochs in range(1, trial.epochs + 1):
                self._judge(trial, epochs)
        self._new_trials = TrialQueue(job, goal, grid, earlier)
        self._forks = Forks(grid if grid and sweep.cache else ())
        recorder.forks = self._forks.wanted
        for trial in searched if grid else ():
            plan = self._new_trials.compile(trial.full_config)
            self._forks.started(plan)
            self._forks.reached(plan, trial)
        self._queue = deque(Task(t, self._new_trials.compile(t.full_config)) for t in earlier if t.is_open)
        if len(searched) > sweep.search.trial_limit:
            progress.note(f"The sweep has {len(searched)} trials already. --trials is the number in all.")
        self._failures: Counter[tuple[int, str]] = Counter()
        self._unreadable: dict[str, str] = {}
        self._finishing = self._withdrawn = False
        budget = sweep.search.time_budget
        self._deadline = float("inf") if budget is None else time.monotonic() + budget
        self.active: list[Task] = []
        self.error: BaseException | None = None  # once set, the sweep stops
        progress.begin(earlier, len(earlier) + self._new_trials.left, self._deadline)

    @property
    def out_of_time(self) -> bool:
        return time.monotonic() >= self._deadline

    @property
    def has_work_left(self) -> bool:
        unstarted = self._new_trials.left > 0 or self._withdrawn
        return unstarted or any(trial.is_open for trial in self._recorder.trials.values())

    def tick(self) -> None:
        self._recorder.refresh()
        self._progress.tick()

    def next_task(self) -> Task | None:
        """None when there is nothing to start now. With no active task either, the sweep is over."""
        while self.error is None:
            task = self._waiting_task()
            if task is None and (self.active or self._finishing):
                break
            if task is None:
                self._finishing, self._queue = True, deque(self._finishing_tasks())
            elif task.finish or self._take_finished_epochs(task):
                self._recorder.checkpoints.bring_start(task.trial)
                task.started = False
                self.active.append(task)
                return task
        return None

    def _waiting_task(self) -> Task | None:
        if self.out_of_time and not self._finishing:
            return None
        if self._queue:
            return self._queue.popleft()
        if self._finishing or (new := self._new_trials.next()) is None:
            return None
        task = Task(*new)
        self._forks.started(task.plan)
        return task

    def _finishing_tasks(self) -> list[Task]:
        """Scores the test split, now that the choice is made, and recomputes best weights that are gone."""
        trials, checkpoints = list(self._recorder.trials.values()), self._recorder.checkpoints
        checkpoints.bring_needed(trials)
        tested = finalists(trials) if "test" in self._job.catalog.splits else []
        chosen = [trial for trial in tested if not trial.test]
        chosen += [t for t in ranked(trials)[:KEPT_TRIALS] if not checkpoints.is_whole(t.best.checkpoint)]
        return [
            Task(t, self._new_trials.compile(t.full_config), finish=True)
            for t in {t.trial: t for t in chosen}.values()
        ]

    def _take_finished_epochs(self, task: Task) -> bool:
        """Reports the epochs that other trials have trained. Returns whether there is more to train."""
        if task.trial.recipe is None:
            self._new_trials.proposer.started(task.trial)
        trial = task.trial = task.trial.changed(status="running", reason="")
        while task.trial.is_open and (epoch := self._store.find(task.trial, task.plan)):
            own = task.plan.shown(task.trial.epochs) | {
                "finished_at": time.time(),
                "reused": True,
                "recomputed": 0,
            }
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
        curve = [
            Point(self._goal.merit(value), epoch.metrics["val_loss"], epoch.trainable_layers)
            for value, epoch in zip(trial.values, trial.history[:epochs], strict=False)
        ]
        return self._rungs.judge(curve)

    def _end(self, task: Task, status: Status, reason: str = "", traceback: str = "") -> None:
        task.trial = task.trial.changed(status=status, reason=reason, traceback=traceback, finished_at=now())
        if task.trial.recipe is None:
            self._new_trials.proposer.ended(task.trial)

    def _commit(self, task: Task) -> None:
        self._recorder.commit(task.trial)
        self._progress.changed(task.trial)

    def reported(self, task: Task, report: Report) -> bool:
        """Returns whether the task goes on."""
        self._recorder.checkpoints.add(report.files)
        self._note(report)
        if task.finish:
            self._recorder.commit(task.trial.changed(test=task.trial.test or report.metrics))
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
        epoch = Epoch(
            key=self._store.key_of(task.trial, task.plan, report),
            reused=False,
            finished_at=time.time(),
            **task.plan.shown(task.trial.epochs),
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
                    f"{trial.name.capitalize()} lost its worker in epoch {trial.epochs} and goes on."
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
        ended = [trial for trial in self._recorder.trials.values() if not trial.is_open or trial.history]
        kinds = {(trial.status, trial.reason.partition(":")[0]) for trial in ended}
        if last.status == "failed" and len(ended) >= self._tolerated and len(kinds) == 1:
            self.error = SweepError(f"The first {len(ended)} trials all failed alike. {last.cause}")

    def close(self) -> None:
        """Records that the trials still under way were interrupted."""
        reason = "the time budget is spent" if self.error is None else "the sweep was stopped"
        for trial in list(self._recorder.trials.values()):
            if trial.status == "running":
                self._recorder.commit(trial.changed(status="interrupted", reason=reason))
        self._recorder.checkpoints.drop_strays(list(self._recorder.trials.values()))
        if self.error is not None:
            self._recorder.publish("stopped", str(self.error).partition("\n")[0] or "it was interrupted")
        elif self.has_work_left:
            self._recorder.publish("stopped", reason)
        else:
            self._recorder.publish(
                "finished", "every distinct plan of the space was tried" if self._new_trials.exhausted else ""
            )
