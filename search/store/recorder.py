"""The driver's hold on the trials: commits each change, then refreshes the views and the checkpoints."""

import contextlib
import time
from collections.abc import Callable, Iterable, Sequence
from typing import Literal

from thawtune.search.store.checkpoint_store import CheckpointStore, checkpoint_budget
from thawtune.search.store.lease import Lease
from thawtune.search.store.pending_writes import OverlappedWrites, PendingCheckpoints
from thawtune.search.store.ranking import ranked
from thawtune.search.store.records import Pace, Refit, Summary, Trial
from thawtune.search.store.run_folder import EVENTS, RunFolder
from thawtune.search.store.stop_requests import StopRequests
from thawtune.search.store.tensorboard_events import write_events
from thawtune.spaces.errors import StorageError
from thawtune.trainables.io.checkpoint_names import owner_name
from thawtune.trainables.io.storage import Folder, is_remote
from thawtune.trainables.messages.job import Job

# A file that has not arrived after this time counts as lost.
WRITING_SECONDS = 120.0
_MAX_REMOTE_PAUSE = 5.0


class Recorder:
    def __init__(self, folder: RunFolder, lease: Lease, job: Job, older: Sequence[Folder]) -> None:
        self._folder = folder
        self._lease = lease
        self._job = job
        self.checkpoints = CheckpointStore(folder.files, checkpoint_budget(job, 1), job.sweep.epochs, older)
        self.pending = PendingCheckpoints(folder.files)
        self._overlapped = OverlappedWrites() if is_remote(folder.location) else None
        self._events = Folder(folder.files / EVENTS)
        recorded, rebuilt = folder.recorded_and_rebuilt()
        earlier = sorted(recorded + rebuilt, key=lambda trial: trial.trial)
        self.trials = {trial.trial: trial for trial in earlier}
        self._stored = dict(self.trials)  # as the folder has them, which is without the awaited epochs
        self.rebuilt = [trial.trial for trial in rebuilt]
        self.forks: Callable[[], Iterable[str]] = list
        self.pace: Callable[[], Pace] | None = None
        self.stops = StopRequests(folder.files, lease.name)
        self._stale = True
        self._due = 0.0
        self.refit = folder.refit()
        self.checkpoints.refit = self.refit
        self.drop_strays(recorded)  # a summary may lag, so it tells nothing about later files
        for trial in rebuilt:
            folder.commit_trial(trial)
        # If nothing worked, the user has presumably mended the cause before resuming.
        self.retried = [] if ranked(earlier) else [trial for trial in earlier if trial.status == "failed"]
        for trial in self.retried:
            self.commit(trial.changed(status="interrupted", reason="", traceback="", finished_at=None))

    def drop_strays(self, of: Iterable[Trial]) -> None:
        self.finish_writes()
        numbers: list[int | None] = [trial.trial for trial in of]
        if self.refit is not None:
            numbers.append(None)  # the refit has no number
        owners = {owner_name(self._job.sweep_id, number) for number in numbers}
        self.checkpoints.drop_strays(list(self.trials.values()), owners)

    def commit(self, trial: Trial) -> None:
        storable = self.pending.storable(trial)
        if storable is trial or storable != self._stored.get(trial.trial):
            self._store(storable)
        self.trials[trial.trial] = trial

    def _store(self, trial: Trial) -> None:
        before = self._stored.get(trial.trial)
        if self._overlapped is None:
            self._write(trial, before)
        else:
            self._overlapped.begin(trial.trial, lambda: self._write(trial, before), is_new=before is None)
        self._stored[trial.trial] = trial
        self._stale = True

    def _write(self, trial: Trial, before: Trial | None) -> None:
        self._lease.check()
        logged = 0 if before is None else before.epochs
        if before is None and trial.history:  # no view may know of a trial that has no record
            self._folder.commit_trial(
                trial.changed(history=(), status="running", reason="", finished_at=None)
            )
        if trial.epochs > logged:  # first, so that after a crash the same file is written again
            write_events(self._events, trial, logged)
        self._folder.commit_trial(trial)

    def finish_writes(self) -> None:
        """Wait until all commits are in the run folder. Nothing that rests on them may be written before."""
        if self._overlapped is not None:
            self._overlapped.finish()

    def wait_for_writes(self) -> None:
        """Let no write land after the driver has ended, whatever has gone wrong."""
        with contextlib.suppress(StorageError):
            self.finish_writes()

    def _held_back(self) -> list[Trial]:
        return [trial for number, trial in self.trials.items() if trial is not self._stored[number]]

    def take_arrivals(self, now: bool = False) -> None:
        """Store the epochs whose files have become whole."""
        if files := self.pending.arrivals(now):
            self.checkpoints.add(files)
            for trial in self._held_back():
                self.commit(trial)

    def wait_for_files(self, is_stopped: Callable[[], bool], of: int | None = None) -> None:
        """Wait for the files of one trial, or of all trials that have left their worker normally.

        The worker of a trial that has failed may be gone.
        """
        self.take_arrivals(now=True)
        awaited = ("completed", "pruned", "interrupted", "paused")
        while any(trial.status in awaited and of in (None, trial.trial) for trial in self._held_back()):
            if is_stopped() or self.pending.seconds > WRITING_SECONDS:
                return
            time.sleep(0.01)
            self.take_arrivals()

    def forget_pending(self) -> None:
        """Drop the epochs whose files are missing.

        Once the workers have stopped, those files will not come.
        """
        self.take_arrivals(now=True)
        self.trials.update(self._stored)

    def commit_refit(self, refit: Refit) -> None:
        self.finish_writes()
        self._lease.check()
        self._folder.commit_refit(refit)
        self.refit = refit
        self.checkpoints.refit = refit
        self._stale = True

    def refresh(self) -> None:
        self.take_arrivals()
        if self._stale and time.monotonic() >= self._due:
            self.publish("running")

    def publish(self, state: Literal["running", "finished", "stopped"], message: str = "") -> None:
        self.finish_writes()
        self._lease.check()
        trials = [self._stored[number] for number in sorted(self._stored)]
        self.checkpoints.bring_needed(trials)
        began = time.thread_time()
        began_waiting = time.monotonic()
        if self.pace is not None:
            self._folder.write_pace(self.pace())
        self._folder.write_views(Summary(state=state, message=message, trials=trials))
        self._stale = False
        workers = sum(trial.status == "running" for trial in trials)
        self.checkpoints.budget = max(self.checkpoints.budget, checkpoint_budget(self._job, workers))
        # Only now, so that the summary never names a winner whose weights are gone.
        self.checkpoints.tidy(trials, self.forks())
        # Both grow with the sweep, and get a twentieth of the driver's time at most.
        pause = max(0.5, 20 * (time.thread_time() - began))
        if self._overlapped is not None:  # its requests get a tenth, so long as the views stay fresh
            pause = max(pause, min(_MAX_REMOTE_PAUSE, 10 * (time.monotonic() - began_waiting)))
        self._due = time.monotonic() + pause
