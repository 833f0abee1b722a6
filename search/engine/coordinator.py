"""Decides what runs next and what becomes of each outcome. It knows nothing of Ray."""

import itertools
import time
from collections import deque
from collections.abc import Iterator

from thawtune.search.engine.phase import Pause, Phase, Resume, Start, Stop
from thawtune.search.engine.policy import SPENT, Policy
from thawtune.search.engine.retries import RetryDecision, RetryPolicy
from thawtune.search.engine.state import SweepState
from thawtune.search.engine.tasks import FinalTask, Task, TrainingTask
from thawtune.search.engine.timeouts import Step, StepTimeouts
from thawtune.search.store.epoch_store import EpochStore
from thawtune.search.store.records import Activity, Epoch, Status, Trial, now
from thawtune.search.store.stop_requests import ASKED
from thawtune.spaces.errors import InputError, OutOfMemoryError, StorageError, SweepError
from thawtune.trainables.data.catalog import check_skipped, describe_skipped
from thawtune.trainables.messages.job import Assignment, Failure, Report

_FAILURES_ALIKE = 5  # a sweep stops if its first trials all fail for one reason


class Coordinator:
    """Runs the trials that a policy's phases ask for, and then the phases' final tasks."""

    def __init__(self, state: SweepState, policy: Policy, store: EpochStore) -> None:
        self._state = state
        self._policy = policy
        self._limit = policy.limit
        self._store = store
        self._recorder = state.recorder
        self.job = state.job
        self.active = state.active
        self.progress = state.progress
        self.stops = self._recorder.stops
        self.retries = RetryPolicy(state)
        self.reports_reuse = False  # whether reused epochs pass through a worker, so that Tune sees them
        self.error: BaseException | None = None  # once set, the sweep stops

        self._final_tasks: deque[Task] = deque()
        self._phases_left = deque(policy.phases)  # that have yet to be asked for their final tasks
        self._final_phase = Phase()  # whose final tasks are under way
        self._waits_for: set[Task] | None = None  # the active tasks, while the phases have nothing to start
        self._update()
        earlier = list(self._recorder.trials.values())
        self._timeouts = StepTimeouts(self.job, self._limit.deadline, earlier)
        self._tolerated_failures = len(self._recorder.retried) + _FAILURES_ALIKE
        self._unreadable: dict[str, str] = {}
        self.progress.begin(earlier, policy.total, self._limit.deadline)

    @property
    def activity(self) -> Activity:
        return self._state.activity

    @property
    def why_ending(self) -> str:
        """Why no trial may begin another epoch, or "" if trials may go on."""
        if self.stops.for_sweep:
            return ASKED
        return SPENT if self._limit.is_spent() else ""

    @property
    def is_overdue(self) -> bool:
        """Whether the epochs under way are to be given up."""
        return self._limit.is_overdue()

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
        if time.monotonic() > self._limit.deadline:
            allowed = self._limit.seconds_allowed(task.plan)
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

    def _update(self) -> None:
        self._waits_for = None
        self._policy.update(self._state.records)

    def _waiting_task(self) -> Task | None:
        if self.stops.for_sweep:
            return None
        if self.activity == "searching":
            return self._next_trial()
        return self._final_tasks.popleft() if self._final_tasks else None

    def _next_trial(self) -> TrainingTask | None:
        if not self.active:
            self._update()
        # Tune asks many times a second, and the phases would answer as before.
        if self._waits_for == self.active or not self._limit.allows_trials():
            return None
        action = self._policy.next(self._state.records())
        if isinstance(action, Start):
            return TrainingTask(self._state.new_trial(action), action.plan)
        if isinstance(action, Resume):
            self._recorder.wait_for_files(lambda: self.error is not None, of=action.trial)
            trial = self._recorder.trials[action.trial]
            return TrainingTask(trial, self.job.plan(trial.full_config))
        self._waits_for = set(self.active)
        return None

    def _advance(self) -> bool:
        """Go on to the next phase's final tasks, once no task is active. Return whether there was a phase."""
        if self.active:
            return False
        self._recorder.wait_for_files(lambda: self.error is not None)
        if self.stops.for_sweep or self.error is not None:
            return False
        if self.activity == "searching":
            self._end_search()
        while self._phases_left:
            self._final_phase = self._phases_left.popleft()
            if self._final_phase.has_final_work():
                self._final_tasks.extend(self._final_phase.final_tasks())
                self._estimate_the_end()
                return True
        return False

    def _estimate_the_end(self) -> None:
        """Once the search is over, the time left is what the final tasks take, whatever the budget."""
        estimates = [phase.final_seconds() for phase in (self._final_phase, *self._phases_left)]
        if None not in estimates:
            self.progress.expect_end_in(sum(seconds or 0.0 for seconds in estimates))

    def _end_search(self) -> None:
        self._state.activity = "scoring"
        for trial in self._interrupt_running(SPENT):
            self.progress.changed(trial)
        self._recorder.checkpoints.bring_needed(list(self._recorder.trials.values()))
        self._update()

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
        for phase in self._policy.phases:
            phase.started(opened)
        if self.stops.for_trial(opened):
            self.end(task, "pruned", ASKED)
        if not self.reports_reuse:
            for epoch in self._known_epochs(task):
                if task.trial.status != "running":
                    break
                self._append(task, epoch)
        if task.trial is not opened:
            self._commit(task)
        return task.trial.status == "running"

    def assign(self, task: Task) -> Assignment:
        """Return the instructions for the worker that takes up the task now."""
        if isinstance(task, TrainingTask):
            self._commit(task)
            task.reused = tuple(self._known_epochs(task))
            records = self._state.records()
            task.checks = frozenset().union(
                *(phase.checks(task.trial, records) for phase in self._policy.phases)
            )
        task.has_new_plan = False
        return task.assignment(self.job, self._recorder)

    def received(self, task: Task, outcome: Report | Epoch | Failure) -> bool:
        """Record the outcome of a step, and return whether the task goes on.

        After a failure, or with a new plan, a task that goes on has to be assigned again.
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
        self._update()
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
        if task.trial.status == "running" and not self._may_begin_epoch(task):
            task.trial = task.trial.changed(status="interrupted", reason=self.why_ending or SPENT)
        self._commit(task)
        return task.trial.status == "running"

    def _may_begin_epoch(self, task: Task) -> bool:
        if self.stops.for_sweep:
            return False
        self._update()
        return self._limit.allows_epoch(task.trial, task.plan)

    def _append(self, task: Task, epoch: Epoch) -> None:
        best_before = task.trial.best_epoch
        trial = task.trial.changed(history=(*task.trial.history, epoch))
        if trial.best_epoch != best_before:
            trial = trial.changed(test={})
        task.trial = trial
        decision = self._policy.after_epoch(trial, task.plan, self._state.records())
        if not task.trial.is_open:  # the user's scheduler has ended it through Tune
            return
        if trial.epochs == len(task.plan.stages):
            self.end(task, "completed")
        elif isinstance(decision, Stop):
            self.end(task, "pruned", decision.reason)
        elif self.stops.for_trial(trial):
            self.end(task, "pruned", ASKED)
        elif isinstance(decision, Pause):
            task.trial = trial.changed(status="paused", reason=decision.reason)

    def end(self, task: Task, status: Status, reason: str = "", traceback: str = "") -> None:
        """Record the final status of a trial."""
        task.trial = task.trial.changed(status=status, reason=reason, traceback=traceback, finished_at=now())
        self.active.discard(task)
        self._commit(task)
        for phase in self._policy.phases:
            phase.ended(task.trial)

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
        if decision is RetryDecision.RETRY:
            return not self.why_ending if is_trial else not self.stops.for_sweep
        if decision is RetryDecision.STOP_SWEEP:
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
        if self.activity == "searching":
            self._update()
        recorder.publish(*self._policy.ending())
