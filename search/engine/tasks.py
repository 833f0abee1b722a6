"""The units of work that the coordinator hands to workers."""

from abc import ABC, abstractmethod
from collections import Counter
from typing import Any, Literal, NamedTuple

from thawtune.search.engine.timeouts import Step
from thawtune.search.store.recorder import Recorder
from thawtune.search.store.records import Epoch, Refit, Trial
from thawtune.spaces.plan import Plan
from thawtune.trainables.backend.hardware import Allocation
from thawtune.trainables.data.loaders.split import Split
from thawtune.trainables.io.checkpoint_names import owner_name
from thawtune.trainables.messages.job import Assignment, Check, Failure, Job, Report


class Task(ABC):
    """Work for one worker. It lasts over several steps, and over retries."""

    purpose: Literal["train", "restore", "score", "refit", "score refit"]

    def __init__(self, trial: Trial, plan: Plan) -> None:
        self.trial = trial
        self.plan = plan
        self.step = Step()  # the next one
        self.failures: Counter[str] = Counter()  # by kind, since the last step that succeeded
        self.allocation: Allocation | None = None  # in place of the job's
        self.has_new_plan = False  # which its worker has yet to be assigned
        self._lacks_memory = False

    @property
    def name(self) -> str:
        return self.trial.name

    @property
    def epochs_done(self) -> int:
        return self.trial.epochs

    @property
    def microbatch(self) -> int | None:
        """The limit on a microbatch, after running out of memory."""
        return self.trial.microbatch

    def limit_microbatch(self, size: int) -> None:
        self.trial = self.trial.changed(microbatch=size)
        self._lacks_memory = True

    def _to_recompute_with(self, history: tuple[Epoch, ...]) -> tuple[Epoch, ...]:
        """Return the epochs as a worker should compute them again, if their files are lost."""
        if not self._lacks_memory:
            return history
        # The microbatch size that these epochs had may not fit in memory any more.
        return tuple(epoch.model_copy(update={"microbatch": self.microbatch}) for epoch in history)

    @abstractmethod
    def assignment(self, job: Job, recorder: Recorder) -> Assignment:
        """Return the instructions for the worker that takes up the task now."""


class TrainingTask(Task):
    """Trains a trial of the search until it ends."""

    def __init__(self, trial: Trial, plan: Plan) -> None:
        super().__init__(trial, plan)
        self.purpose = "train"
        self.reused: tuple[Epoch, ...] = ()  # next epochs that other trials have trained
        self.checks: frozenset[Check] = frozenset()

    def assignment(self, job: Job, recorder: Recorder) -> Assignment:
        history = self.trial.history + self.reused
        checkpoints = tuple(epoch.checkpoint for epoch in history)
        lost = recorder.checkpoints.bring_start(checkpoints, True)
        self.step = Step(lost + 1, False)
        return Assignment(
            config=self.trial.drawn,
            checkpoints=checkpoints,
            reused=self.reused,
            microbatch=self.microbatch,
            checks=self.checks,
            owner=owner_name(job.sweep_id, self.trial.trial),
            recorded=self._to_recompute_with(history),
            writes_behind=bool(job.allocation.gpus),  # a CPU has no time to spare for it
        )


class FinalTask(Task):
    """A task that runs after the search has ended."""

    @abstractmethod
    def record(self, report: Report, recorder: Recorder) -> bool:
        """Store the report of a step. Return whether the task has more steps."""

    @abstractmethod
    def failure_note(self, failure: Failure) -> str:
        """Return what the user is told when the task is given up."""


class BestEpochTask(FinalTask):
    """Recomputes the weights of a trial's best epoch if they are lost, and may score the test split."""

    def __init__(self, trial: Trial, plan: Plan, scores_test: bool, threads: int | None = None) -> None:
        super().__init__(trial, plan)
        self.purpose = "score" if scores_test else "restore"
        self._scores_test = scores_test
        self._threads = threads

    def assignment(self, job: Job, recorder: Recorder) -> Assignment:
        history = self.trial.history[: (self.trial.best_epoch or 0) + 1]
        checkpoints = tuple(epoch.checkpoint for epoch in history)
        lost = recorder.checkpoints.bring_start(checkpoints, False)
        self.step = Step(max(1, lost), self._scores_test)
        return Assignment(
            config=self.trial.drawn,
            checkpoints=checkpoints,
            microbatch=self.microbatch,
            purpose="score" if self._scores_test else "restore",
            threads=self._threads,
            owner=owner_name(job.sweep_id, self.trial.trial),
            recorded=self._to_recompute_with(history),
        )

    def record(self, report: Report, recorder: Recorder) -> bool:
        trial = self.trial
        best = trial.best.model_copy(update={"recomputed": trial.best.recomputed + report.recomputed})
        history = tuple(best if epoch is trial.best else epoch for epoch in trial.history)
        recorder.commit(trial.changed(test=trial.test or report.metrics, history=history))
        return False

    def failure_note(self, failure: Failure) -> str:
        return f"The best epoch of {self.trial.name} could not be scored again: {failure.message}"


class RefitTerms(NamedTuple):
    """What a refit gets from the driver that runs it."""

    epoch_size: float  # the length of one of its epochs, as a multiple of a trial's
    threads: int | None
    added: Split | None
    allocation: Allocation | None = None
    until: float | None = None


class RefitTask(FinalTask):
    """Trains the winner's plan on the training and validation images, or scores that on the test split."""

    def __init__(self, winner: Trial, plan: Plan, refit: Refit, terms: RefitTerms) -> None:
        super().__init__(winner, plan)
        self.purpose = "score refit" if refit.is_done else "refit"
        self.allocation = terms.allocation
        self._refit = refit
        self._terms = terms

    @property
    def name(self) -> str:
        return "the refit"

    @property
    def epochs_done(self) -> int:
        return len(self._refit.checkpoints)

    @property
    def microbatch(self) -> int | None:
        return self._refit.microbatch

    def limit_microbatch(self, size: int) -> None:
        self._refit = self._refit.model_copy(update={"microbatch": size})

    def assignment(self, job: Job, recorder: Recorder) -> Assignment:
        refit = self._refit
        if recorder.refit != refit:
            recorder.commit_refit(refit)
        self.step = Step(self._terms.epoch_size * (1 + self.epochs_done), refit.is_done)
        config = refit.config(self.plan.config)
        if refit.ddp_scale > 1:
            config = config.changed(batch_size=refit.ddp_scale * config.first_batch_size)
        inherited = tuple(epoch.checkpoint for epoch in self.trial.history[: refit.inherited])
        return Assignment(
            config=config.flat(),
            checkpoints=inherited + refit.checkpoints,
            inherited=refit.inherited,
            microbatch=refit.microbatch,
            purpose="score" if refit.is_done else "train",
            with_val=True,
            threads=self._terms.threads,
            owner=owner_name(job.sweep_id, None),
            added=self._terms.added,
            until=self._terms.until,
        )

    def record(self, report: Report, recorder: Recorder) -> bool:
        refit = self._refit
        changes: dict[str, Any]
        if refit.is_done:
            changes = {"test": report.metrics}
        else:
            changes = {
                "checkpoints": (*refit.checkpoints, report.checkpoint),
                "images": refit.images - report.left_out,
                "precision": report.precision,
                "kernel_head": report.kernel_head,
                "seconds": refit.seconds + report.seconds,
            }
        self._refit = refit.model_copy(update=changes)
        recorder.commit_refit(self._refit)
        return not self._refit.is_done

    def failure_note(self, failure: Failure) -> str:
        what = "The refit" if self.purpose == "refit" else "Scoring the test split"
        return f"{what} failed: {failure.message}"
