"""Decides what runs next and what becomes of each outcome. It knows nothing of Ray."""

import itertools
import time
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, Protocol

from thawtune.search.progress import Progress
from thawtune.search.scheduling.timeouts import Step, StepTimeouts
from thawtune.search.scheduling.trial_queue import TrialQueue
from thawtune.search.store.checkpoint_store import KEPT_TRIALS, finalists
from thawtune.search.store.epoch_store import EpochStore
from thawtune.search.store.recorder import Recorder
from thawtune.search.store.records import Epoch, Phase, Status, Trial, now, ranked
from thawtune.search.store.stop_requests import ASKED
from thawtune.spaces.errors import InputError, OutOfMemoryError, StorageError, SweepError
from thawtune.spaces.plan import Plan
from thawtune.spaces.sweep import MAX_TRIALS
from thawtune.trainables.data.catalog import check_skipped, describe_skipped
from thawtune.trainables.io.checkpoint_names import owner_name
from thawtune.trainables.messages.job import Assignment, Failure, Purpose, Report

# How often a trial may fail in a row, without finishing an epoch in between.
ATTEMPTS = {"error": 2, "lost": 5}
FAILURES_ALIKE = 5
_KILLS_ALONE = 2  # of a trial that has the memory to itself, before it is given up
SPENT = "the time budget is spent"


@dataclass(eq=False)
class Task:
    trial: Trial
    plan: Plan
    purpose: Purpose | Literal["refit", "score refit"] = "train"  # a refit is of `trial`
    lacks_memory: bool = False
    step: Step = field(default_factory=Step)  # its next


class Judge(Protocol):
    """Hears of the searched trials. After each epoch it returns why the trial stops, if it does."""

    def judge(self, trial: Trial) -> str | None: ...
    def ended(self, trial: Trial) -> None: ...


class Coordinator:
    def __init__(
        self,
        trials: TrialQueue,
        judge: Judge,
        recorder: Recorder,
        store: EpochStore,
        progress: Progress,
        deadline: float | None = None,
    ) -> None:
        self.job = job = trials.job
        self._sweep = job.sweep
        self._new_trials = trials
        self._judge = judge
        self._recorder = recorder
        self._store = store
        self.progress = progress
        earlier = list(recorder.trials.values())
        budget = job.sweep.search.time_budget
        self._queue = deque(Task(trial, job.plan(trial.full_config)) for trial in earlier if trial.is_open)
        self._tolerated = len(recorder.retried) + FAILURES_ALIKE
        self._failures: Counter[tuple[int, str]] = Counter()
        self._unreadable: dict[str, str] = {}
        self.phase: Phase = "searching"
        self.stops = recorder.stops
        self._deadline = deadline or (float("inf") if budget is None else time.monotonic() + budget)
        self._patience = StepTimeouts(job, self._deadline, earlier)
        self.reports_reuse = False  # whether reused epochs pass through a worker, for Tune to see them
        self.active: set[Task] = set()
        self.max_running = MAX_TRIALS  # it is lowered when memory runs out
        self._kills = 0  # of tasks that ran alone, since the last finished step
        self.error: BaseException | None = None  # once set, the sweep stops
        progress.begin(
            earlier, None if job.sweep.search.is_fit else len(earlier) + trials.left, self._deadline
        )

    @property
    def out_of_time(self) -> bool:
        return time.monotonic() >= self._deadline

    @property
    def why_ending(self) -> str:
        """Why no further epoch of a trial may begin, if none may."""
        return ASKED if self.stops.for_sweep else SPENT * self.out_of_time

    @property
    def is_overdue(self) -> bool:
        """Whether the epochs under way are to be given up."""
        return False

    def verdict_on(self, task: Task, seconds: float) -> Failure | None:
        """Why a step that has taken so long is given up, if it is."""
        is_asked = self.stops.for_sweep or task.purpose == "train"
        if is_asked and self._patience.is_unusual(min(seconds, self.stops.waited(task.trial))):
            return Failure("overdue", f"its epoch had not ended long after {ASKED}")
        if self._patience.is_unusual(seconds) and self._sweep.search.epoch_timeout is None:
            self.progress.note(
                f"{task.trial.name.capitalize()} has been in one epoch for a long time. If trials hang, "
                "set search.epoch_timeout."
            )
        expected = self._expected(task) if time.monotonic() > self._deadline else 0.0  # of no use before
        return self._patience.verdict(task.step, seconds, expected)

    def _expected(self, task: Task) -> float:
        """The seconds that a step is known to deserve, whatever the budget."""
        return 0.0

    def tick(self) -> None:
        self.stops.listen_if_due()
        self._recorder.refresh()
        self.progress.tick()

    def next_task(self) -> Task | None:
        """None when there is nothing to start now. With no active task either, the sweep is over."""
        while self.error is None:
            task = self._waiting_task()
            if task is None and not self.active:
                self._recorder.wait_for_files(lambda: self.error is not None)
            if task is None and (self.active or self.phase == "scoring" or self.stops.for_sweep):
                break
            if task is None:
                self.phase = "scoring"
                self._queue = deque(self._scoring_tasks())
            elif task.purpose != "train" or self._reopen(task):
                self.active.add(task)
                return task
        return None

    def _waiting_task(self) -> Task | None:
        if self.stops.for_sweep or (self.phase == "searching" and self.out_of_time):
            return None
        if self._queue:
            return self._queue.popleft()
        new = self._new_trials.next(may_wait=bool(self.active)) if self.phase == "searching" else None
        return new and Task(*new)

    def _scoring_tasks(self) -> list[Task]:
        """Scores the test split, now that the choice is made, and recomputes best weights that are gone."""
        trials = list(self._recorder.trials.values())
        checkpoints = self._recorder.checkpoints
        checkpoints.bring_needed(trials)
        lost = [t for t in ranked(trials)[:KEPT_TRIALS] if not checkpoints.is_whole(t.best.checkpoint)]
        tested = {t.trial for t in finalists(trials) if "test" in self.job.catalog.splits}
        chosen = {t.trial: t for t in [*(t for t in trials if t.trial in tested and not t.test), *lost]}
        return [
            Task(trial, self.job.plan(trial.full_config), "score" if number in tested else "restore")
            for number, trial in chosen.items()
        ]

    def _known_epochs(self, trial: Trial, plan: Plan) -> Iterator[Epoch]:
        self._recorder.take_arrivals()
        pending = self._recorder.pending
        return itertools.takewhile(lambda e: e.checkpoint not in pending, self._store.ahead(trial, plan))

    def _reopen(self, task: Task) -> bool:
        """Takes the epochs that other trials have trained. Returns whether there is more to do."""
        trial = task.trial = task.trial.changed(status="running", reason="")
        if trial.role == "searched":
            self._new_trials.proposer.started(trial)
        if self.stops.for_trial(trial):
            self.end(task, "pruned", ASKED)
        for epoch in () if self.reports_reuse else self._known_epochs(trial, task.plan):
            if task.trial.is_open:
                self._append(task, epoch)
        if task.trial is not trial:
            self._commit(task)
        return task.trial.is_open

    def assign(self, task: Task) -> Assignment:
        """For the worker that takes up the task now."""
        trial = task.trial
        reused = tuple[Epoch, ...]()
        if task.purpose != "train":
            history = trial.history[: (trial.best_epoch or 0) + 1]
        else:
            self._commit(task)
            history = trial.history + (reused := tuple(self._known_epochs(trial, task.plan)))
        checkpoints = tuple(epoch.checkpoint for epoch in history)
        lost = self._recorder.checkpoints.bring_start(checkpoints, task.purpose == "train")
        task.step = Step(max(1, lost + (task.purpose == "train")), task.purpose == "score")
        if task.lacks_memory:  # the microbatches that these had may not fit any more
            history = tuple(epoch.model_copy(update={"microbatch": trial.microbatch}) for epoch in history)
        purpose: Purpose = "score" if task.purpose in ("refit", "score refit") else task.purpose
        owner = owner_name(self.job.sweep_id, trial.trial)
        return Assignment(
            trial.drawn,
            checkpoints,
            reused,
            trial.microbatch,
            purpose,
            owner=owner,
            recorded=history,
            writes_behind=bool(self.job.allocation.gpus),  # a CPU has no time to spare for it
        )

    def received(self, task: Task, outcome: Report | Epoch | Failure) -> bool:
        """Returns whether the task goes on. After a failure, it then has to be assigned again."""
        self.stops.listen()
        if isinstance(outcome, Report):
            self._recorder.checkpoints.add(outcome.files)
            self._recorder.pending.expect(outcome.pending)
            self._note(outcome)
            self._enter_replaced(task, outcome)
            if task.purpose == "train" and (metric := task.trial.goal.metric) not in outcome.metrics:
                outcome = Failure("diverged", f"{metric} is not one finite number")
        if isinstance(outcome, Failure):
            goes_on = self._may_retry(task, outcome) and (task.purpose != "train" or not self.why_ending)
        elif task.purpose != "train":
            goes_on = False
            trial = task.trial
            best = trial.best.model_copy(update={"recomputed": trial.best.recomputed + outcome.recomputed})
            history = tuple(best if epoch is trial.best else epoch for epoch in trial.history)
            self._recorder.commit(trial.changed(test=trial.test or outcome.metrics, history=history))
        else:
            epoch = outcome if isinstance(outcome, Epoch) else self._store.add(task.trial, task.plan, outcome)
            task.step = task.step if isinstance(outcome, Epoch) else Step(is_first=False)
            self._append(task, epoch)
            for kind in ATTEMPTS:
                del self._failures[task.trial.trial, kind]
            if task.trial.is_open and (self.stops.for_sweep or self._lacks_time(task)):
                task.trial = task.trial.changed(status="interrupted", reason=self.why_ending or SPENT)
            self._commit(task)
            goes_on = task.trial.status == "running"
        if not goes_on:
            self.active.discard(task)
        return goes_on

    def _enter_replaced(self, task: Task, report: Report) -> None:
        """An epoch keeps the figures by which it was chosen. Beside them stand those of its new weights."""
        if not report.replaced:
            return
        history = []
        for epoch in task.trial.history:
            name, metrics = report.replaced.get(epoch.checkpoint, (epoch.checkpoint, epoch.rescored))
            history.append(epoch.model_copy(update={"checkpoint": name, "rescored": metrics}))
        test = {} if task.trial.best.checkpoint in report.replaced else task.trial.test
        task.trial = task.trial.changed(history=tuple(history), test=test)
        self.progress.note(
            f"Lost epochs of {task.trial.name} were computed again, with other scores than before."
        )

    def _lacks_time(self, task: Task) -> bool:
        """For the task's next epoch."""
        return self.out_of_time

    def _why_stop(self, trial: Trial) -> str | None:
        return self._judge.judge(trial) if trial.role == "searched" else None

    def _append(self, task: Task, epoch: Epoch) -> None:
        before = task.trial.best_epoch
        trial = task.trial = task.trial.changed(history=(*task.trial.history, epoch))
        if trial.best_epoch != before:
            task.trial = trial.changed(test={})
        self._new_trials.forks.reached(task.plan, trial)
        if trial.role == "searched":
            self._new_trials.proposer.reported(trial)
        reason = self._why_stop(trial) or ASKED * self.stops.for_trial(trial)
        if task.trial.is_open and trial.epochs == len(task.plan.stages):
            self.end(task, "completed")
        elif task.trial.is_open and reason:
            self.end(task, "pruned", reason)

    def end(self, task: Task, status: Status, reason: str = "", traceback: str = "") -> None:
        task.trial = task.trial.changed(status=status, reason=reason, traceback=traceback, finished_at=now())
        self.active.discard(task)
        self._commit(task)
        if task.trial.role == "searched":
            self._new_trials.proposer.ended(task.trial)
            self._judge.ended(task.trial)

    def _commit(self, task: Task) -> None:
        if self._recorder.trials.get(task.trial.trial) is not task.trial:
            self._recorder.commit(task.trial)
            self.progress.changed(task.trial)

    def _note(self, report: Report) -> None:
        self._kills = 0
        self._patience.longest = max(self._patience.longest, report.seconds)
        for note in report.notes:
            self.progress.note(note)
        if new := {name: why for name, why in report.unreadable.items() if name not in self._unreadable}:
            self._unreadable |= new
            count = len(self._unreadable)
            catalog = self.job.catalog
            self.progress.note(f"Skipping unreadable samples, {count} so far: {describe_skipped(new)}.")
            total = sum(map(len, catalog.splits.values())) + len(catalog.skipped)
            try:
                check_skipped(catalog.skipped | self._unreadable, total, self._sweep.data.max_skipped)
            except InputError as error:
                self.error = error

    def _may_retry(self, task: Task, failure: Failure) -> bool:
        trial = task.trial
        kind = failure.kind
        note = self.progress.note
        microbatch = trial.microbatch or -(-task.plan.config.batch_size // self._sweep.resources.workers)
        self._failures[trial.trial, kind] += 1
        if kind == "storage":
            self.error = StorageError(failure.message)
        elif task.purpose == "train" and kind != "diverged" and self.stops.for_trial(trial):
            self.end(task, "pruned", ASKED)
        elif kind == "killed":
            return self._may_retry_after_a_kill(task)
        elif kind == "memory" and microbatch > 1:
            task.trial = trial.changed(microbatch=microbatch // 2)
            task.lacks_memory = True
            note(f"Out of memory: {trial.name} goes on with microbatches of {microbatch // 2}.")
            return True
        elif self._failures[trial.trial, kind] < ATTEMPTS.get(kind, 1):
            if kind == "lost":
                note(
                    f"{trial.name.capitalize()} lost its worker in epoch {trial.epochs} and goes on "
                    f"({failure.message})."
                )
            return True
        elif task.purpose != "train":
            note(f"The best epoch of {trial.name} could not be scored again: {failure.message}")
        elif kind == "overdue":
            note(f"{trial.name.capitalize()} was stopped: {failure.message}.")
            task.trial = trial.changed(status="interrupted", reason=failure.message)
            self._commit(task)
        else:
            self.end(task, "diverged" if kind == "diverged" else "failed", failure.message, failure.traceback)
            ended = [trial for trial in self._recorder.trials.values() if not trial.is_open or trial.history]
            kinds = {(trial.status, trial.reason.partition(":")[0]) for trial in ended}
            if kind != "diverged" and len(ended) >= self._tolerated and len(kinds) == 1:
                self.error = SweepError(f"The first {len(ended)} trials all failed alike. {task.trial.cause}")
        return False

    def _may_retry_after_a_kill(self, task: Task) -> bool:
        """For want of memory. Fewer trials then run at once, and one that does not fit alone fails."""
        at_once = min(len(self.active), self.max_running)
        if at_once > 1:
            self.max_running = at_once // 2
            self.progress.note(f"Out of memory: trials go on, {self.max_running} at a time.")
            return True
        self._kills += 1
        if self._kills % _KILLS_ALONE:
            return True
        others = [
            trial for trial in ranked(self._recorder.trials.values()) if trial.trial != task.trial.trial
        ]
        if task.purpose == "train" and others and self._kills == _KILLS_ALONE:
            self.end(task, "failed", "the machine ran out of memory")
        else:
            self.error = OutOfMemoryError("The machine ran out of memory, even with one trial at a time.")
        return False

    def _why_unfinished(self) -> str:
        trials = self._recorder.trials
        has_more = self._new_trials.has_more(trials) or any(trial.is_open for trial in trials.values())
        if self.stops.for_sweep and (has_more or self._scoring_tasks()):
            return ASKED
        return SPENT * has_more

    def close(self) -> None:
        """Records that the trials still under way were interrupted."""
        reason = (self.why_ending or SPENT) if self.error is None else "the sweep was stopped"
        self._recorder.forget_pending()
        trials = self._recorder.trials
        for trial in [trial for trial in trials.values() if trial.status == "running"]:
            self._recorder.commit(trial.changed(status="interrupted", reason=reason))
        self._recorder.drop_strays(trials.values())
        self.stops.clear(trials)
        if self.error is not None:
            self._recorder.publish("stopped", str(self.error).partition("\n")[0] or "it was interrupted")
        elif why := self._why_unfinished():
            self._recorder.publish("stopped", why)
        else:
            self._recorder.publish("finished", self._new_trials.why_exhausted)
