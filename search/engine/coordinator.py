"""Decides what runs next and what becomes of each outcome. It knows nothing of Ray."""

import itertools
import time
from collections import deque
from collections.abc import Iterator, Sequence

from thawtune.search.engine.phase import SPENT, TrialSource
from thawtune.search.engine.retries import Decision, RetryPolicy
from thawtune.search.engine.tasks import FinalTask, Task, TrainingTask
from thawtune.search.engine.timeouts import Step, StepTimeouts
from thawtune.search.progress import Progress
from thawtune.search.store.epoch_store import EpochStore
from thawtune.search.store.records import Epoch, Phase, Status, Trial, now
from thawtune.search.store.stop_requests import ASKED
from thawtune.search.strategies.fit.refit import FinalStep
from thawtune.spaces.errors import InputError, OutOfMemoryError, StorageError, SweepError
from thawtune.trainables.data.catalog import check_skipped, describe_skipped
from thawtune.trainables.messages.job import Assignment, Failure, Report

_FAILURES_ALIKE = 5  # a sweep stops if its first trials all fail for one reason


class Coordinator:
    """Runs the trials of a source, and then the final steps. `run` and `fit` differ only in those two."""

    def __init__(
        self, source: TrialSource, final_steps: Sequence[FinalStep], store: EpochStore, progress: Progress
    ) -> None:
        self._source = source
        self._final_steps = final_steps
        self._steps_left = deque(final_steps)
        self._step: FinalStep | None = None  # that is under way
        self._store = store
        self._state = source.state
        self._recorder = source.state.recorder
        self.job = source.state.job
        self.active = source.state.active
        self.progress = progress
        self.stops = self._recorder.stops
        self.retries = RetryPolicy(source.state, progress)
        self.reports_reuse = False  # whether reused epochs pass through a worker, so that Tune sees them
        self.error: BaseException | None = None  # once set, the sweep stops

        earlier = list(self._recorder.trials.values())
        self._queue: deque[Task] = deque(
            TrainingTask(trial, self.job.plan(trial.full_config)) for trial in earlier if trial.is_open
        )
        self._timeouts = StepTimeouts(self.job, source.deadline, earlier)
        self._tolerated_failures = len(self._recorder.retried) + _FAILURES_ALIKE
        self._unreadable: dict[str, str] = {}
        progress.begin(earlier, source.total, source.deadline)

    @property
    def phase(self) -> Phase:
        return self._state.phase

    @property
    def why_ending(self) -> str:
        """Why no trial may begin another epoch, or "" if they may."""
        if self.stops.for_sweep:
            return ASKED
        return SPENT if self._source.is_out_of_time() else ""

    @property
    def is_overdue(self) -> bool:
        """Whether the epochs under way are to be given up."""
        return self._source.is_overdue()

    def verdict_on(self, task: Task, seconds: float) -> Failure | None:
        """Return the failure of a step that has taken too long, or None if it may go on."""
        can_be_stopped = self.stops.for_sweep or isinstance(task, TrainingTask)
        if can_be_stopped and self._timeouts.is_unusual(min(seconds, self.stops.waited(task.trial))):
            return Failure("overdue", f"its epoch had not ended long after {ASKED}")
        if self._timeouts.is_unusual(seconds) and self.job.sweep.search.epoch_timeout is None:
            self.progress.note(
                f"{task.name.capitalize()} has been in one epoch for a long time. If trials hang, "
                "set search.epoch_timeout."
            )
        allowed = 0.0
        if time.monotonic() > self._source.deadline:
            allowed = self._source.seconds_allowed(task.plan)
        return self._timeouts.verdict(task.step, seconds, allowed)

    def tick(self) -> None:
        self.stops.listen_if_due()
        self._recorder.refresh()
        self.progress.tick()

    def publish(self) -> None:
        """Bring the views up to date at once."""
        self._recorder.publish("running")

    def next_task(self) -> Task | None:
        """Return a task to start now, if there is one. With no active task either, the sweep is over."""
        while self.error is None:
            task = self._waiting_task()
            if task is None:
                if not self._advance():
                    break
            elif not isinstance(task, TrainingTask) or self._open(task):
                self.active.add(task)
                return task
        return None

    def _waiting_task(self) -> Task | None:
        if self.stops.for_sweep:
            return None
        if self.phase == "searching" and not self._source.may_start():
            return None
        if self._queue:
            return self._queue.popleft()
        new = self._source.next() if self.phase == "searching" else None
        return None if new is None else TrainingTask(*new)

    def _advance(self) -> bool:
        """Go on to the next final step, once no task is active. Return whether there was one."""
        if self.active:
            return False
        self._recorder.wait_for_files(lambda: self.error is not None)
        if self.stops.for_sweep or self.error is not None:
            return False
        if self.phase == "searching":
            self._end_search()
        if not self._steps_left:
            return False
        self._step = self._steps_left.popleft()
        if self._step.is_due():
            self._queue.extend(self._step.tasks())
        self._estimate_the_end()
        return True

    def _estimate_the_end(self) -> None:
        """Once the search is over, the time left is what the final steps take, whatever the budget."""
        assert self._step is not None
        estimates = [step.seconds_left() for step in (self._step, *self._steps_left)]
        if None not in estimates:
            self.progress.expect_end_in(sum(seconds or 0.0 for seconds in estimates))

    def _end_search(self) -> None:
        self._state.phase = "scoring"
        self._queue.clear()
        for trial in self._interrupt_running(SPENT):
            self.progress.changed(trial)
        self._recorder.checkpoints.bring_needed(list(self._recorder.trials.values()))
        self._source.update()

    def _interrupt_running(self, reason: str) -> list[Trial]:
        running = [trial for trial in self._recorder.trials.values() if trial.status == "running"]
        interrupted = [trial.changed(status="interrupted", reason=reason) for trial in running]
        for trial in interrupted:
            self._recorder.commit(trial)
        return interrupted

    def _known_epochs(self, task: Task) -> Iterator[Epoch]:
        """Return the task's next epochs, as far as other trials have trained them."""
        self._recorder.take_arrivals()
        pending = self._recorder.pending
        known = self._store.ahead(task.trial, task.plan)
        return itertools.takewhile(lambda epoch: epoch.checkpoint not in pending, known)

    def _open(self, task: TrainingTask) -> bool:
        """Start a trial with the epochs that are known. Return whether it still needs a worker."""
        opened = task.trial.changed(status="running", reason="", place=None)
        task.trial = opened
        self._source.started(task)
        if self.stops.for_trial(opened):
            self.end(task, "pruned", ASKED)
        if not self.reports_reuse:
            for epoch in self._known_epochs(task):
                if not task.trial.is_open:
                    break
                self._append(task, epoch)
        if task.trial is not opened:
            self._commit(task)
        return task.trial.is_open

    def assign(self, task: Task) -> Assignment:
        """Return the instructions for the worker that takes up the task now."""
        if isinstance(task, TrainingTask):
            self._commit(task)
            task.reused = tuple(self._known_epochs(task))
            task.checks_flips = self._source.checks_flips(task.trial)
        return task.assignment(self.job, self._recorder)

    def received(self, task: Task, outcome: Report | Epoch | Failure) -> bool:
        """Record the outcome of a step, and return whether the task goes on.

        After a failure, a task that goes on has to be assigned again.
        """
        self.stops.listen_before_an_epoch()
        if isinstance(outcome, Report):
            self._take_report(task, outcome)
            metric = task.trial.goal.metric
            if isinstance(task, TrainingTask) and metric not in outcome.metrics:
                outcome = Failure("diverged", f"{metric} is not one finite number")

        if isinstance(outcome, Failure):
            goes_on = self._handle_failure(task, outcome)
        elif isinstance(task, FinalTask):
            assert isinstance(outcome, Report)
            goes_on = task.record(outcome, self._recorder) and not self.stops.for_sweep
            self._estimate_the_end()
        else:
            goes_on = self._record_epoch(task, outcome)
        if not goes_on:
            self.active.discard(task)
        self._source.update()
        return goes_on

    def _take_report(self, task: Task, report: Report) -> None:
        self._recorder.checkpoints.add(report.files)
        self._recorder.pending.expect(report.pending)
        self.retries.succeeded(task)
        self._timeouts.longest = max(self._timeouts.longest, report.seconds)
        for note in report.notes:
            self.progress.note(note)
        self._note_unreadable(report.unreadable)
        if report.replaced:
            self._replace_checkpoints(task, report)

    def _note_unreadable(self, unreadable: dict[str, str]) -> None:
        new = {name: why for name, why in unreadable.items() if name not in self._unreadable}
        if not new:
            return
        self._unreadable |= new
        count = len(self._unreadable)
        self.progress.note(f"Skipping unreadable samples, {count} so far: {describe_skipped(new)}.")
        catalog = self.job.catalog
        total = sum(map(len, catalog.splits.values())) + len(catalog.skipped)
        try:
            check_skipped(catalog.skipped | self._unreadable, total, self.job.sweep.data.max_skipped)
        except InputError as error:
            self.error = error

    def _replace_checkpoints(self, task: Task, report: Report) -> None:
        """Point epochs at their recomputed weights. They keep the metrics by which they were chosen."""
        history = []
        for epoch in task.trial.history:
            name, metrics = report.replaced.get(epoch.checkpoint, (epoch.checkpoint, epoch.rescored))
            history.append(epoch.model_copy(update={"checkpoint": name, "rescored": metrics}))
        test = {} if task.trial.best.checkpoint in report.replaced else task.trial.test
        task.trial = task.trial.changed(history=tuple(history), test=test)
        refit = self._recorder.refit
        if refit is not None and refit.source in report.replaced:
            source, _ = report.replaced[refit.source]
            self._recorder.commit_refit(refit.model_copy(update={"source": source}))
        self.progress.note(
            f"Lost epochs of {task.trial.name} were computed again, with other scores than before."
        )

    def _record_epoch(self, task: Task, outcome: Report | Epoch) -> bool:
        """Add a trained or a reused epoch to its trial. Return whether the trial goes on."""
        if isinstance(outcome, Epoch):
            self._append(task, outcome)
        else:
            task.step = Step(is_first=False)
            self._append(task, self._store.add(task.trial, task.plan, outcome))
        if task.trial.is_open and (self.stops.for_sweep or not self._source.has_time_for_epoch(task)):
            task.trial = task.trial.changed(status="interrupted", reason=self.why_ending or SPENT)
        self._commit(task)
        return task.trial.status == "running"

    def _append(self, task: Task, epoch: Epoch) -> None:
        best_before = task.trial.best_epoch
        trial = task.trial.changed(history=(*task.trial.history, epoch))
        if trial.best_epoch != best_before:
            trial = trial.changed(test={})
        task.trial = trial
        reason = self._source.after_epoch(trial, task.plan)
        if not task.trial.is_open:  # the user's scheduler has ended it through Tune
            return
        if trial.epochs == len(task.plan.stages):
            self.end(task, "completed")
        elif reason:
            self.end(task, "pruned", reason)
        elif self.stops.for_trial(trial):
            self.end(task, "pruned", ASKED)

    def end(self, task: Task, status: Status, reason: str = "", traceback: str = "") -> None:
        """Record the final status of a trial."""
        task.trial = task.trial.changed(status=status, reason=reason, traceback=traceback, finished_at=now())
        self.active.discard(task)
        self._commit(task)
        self._source.ended(task.trial)

    def _commit(self, task: Task) -> None:
        if self._recorder.trials.get(task.trial.trial) is not task.trial:
            self._recorder.commit(task.trial)
            self.progress.changed(task.trial)

    def _handle_failure(self, task: Task, failure: Failure) -> bool:
        """Return whether the task is tried again."""
        is_trial = isinstance(task, TrainingTask)
        if failure.kind == "storage":
            self.error = StorageError(failure.message)
            return False
        if is_trial and failure.kind != "diverged" and self.stops.for_trial(task.trial):
            self.end(task, "pruned", ASKED)
            return False
        decision = self.retries.decide(task, failure)
        if decision is Decision.RETRY:
            return not self.why_ending if is_trial else not self.stops.for_sweep
        if decision is Decision.STOP_SWEEP:
            self.error = OutOfMemoryError("The machine ran out of memory, even with one trial at a time.")
        else:
            self._give_up(task, failure)
        return False

    def _give_up(self, task: Task, failure: Failure) -> None:
        if isinstance(task, FinalTask):
            self.progress.note(task.failure_note(failure))
        elif failure.kind == "overdue":
            self.progress.note(f"{task.name.capitalize()} was stopped: {failure.message}.")
            task.trial = task.trial.changed(status="interrupted", reason=failure.message)
            self._commit(task)
        elif failure.kind == "killed":
            self.end(task, "failed", "the machine ran out of memory")
        elif failure.kind == "diverged":
            self.end(task, "diverged", failure.message, failure.traceback)
        else:
            self.end(task, "failed", failure.message, failure.traceback)
            self._stop_if_all_fail_alike(task.trial)

    def _stop_if_all_fail_alike(self, failed: Trial) -> None:
        tried = [trial for trial in self._recorder.trials.values() if not trial.is_open or trial.history]
        outcomes = {(trial.status, trial.reason.partition(":")[0]) for trial in tried}
        if len(tried) >= self._tolerated_failures and len(outcomes) == 1:
            self.error = SweepError(
                f"The first {len(tried)} trials all failed with the same error. {failed.cause}"
            )

    def close(self) -> None:
        """Record that the trials still under way were interrupted, and how the sweep has ended."""
        recorder = self._recorder
        reason = (self.why_ending or SPENT) if self.error is None else "the sweep was stopped"
        recorder.forget_pending()
        self._interrupt_running(reason)
        recorder.drop_strays(recorder.trials.values())
        self.stops.clear(recorder.trials)
        if self.error is not None:
            recorder.publish("stopped", str(self.error).partition("\n")[0] or "it was interrupted")
            return
        if self.phase == "searching":
            self._source.update()
        has_final_work = any(step.is_due() for step in self._final_steps)
        recorder.publish(*self._source.ending(has_final_work))
