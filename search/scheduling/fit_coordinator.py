"""Runs a fit: trials from the planner while the time lasts, then the refit, then the test split."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

from thawtune.search.progress import Progress
from thawtune.search.scheduling.coordinator import ATTEMPTS, SPENT, Coordinator, Judge, Task
from thawtune.search.scheduling.planner import Planner
from thawtune.search.scheduling.proposers import Proposer
from thawtune.search.scheduling.time_budget import TimeBudget, refit_epochs
from thawtune.search.scheduling.timeouts import Step
from thawtune.search.scheduling.trial_queue import TrialQueue
from thawtune.search.store.epoch_store import EpochStore
from thawtune.search.store.recorder import Recorder
from thawtune.search.store.records import Epoch, Goal, Refit, Trial, ranked
from thawtune.search.store.stop_requests import ASKED
from thawtune.spaces.errors import StorageError
from thawtune.spaces.fit_space import searched_space
from thawtune.spaces.plan import Plan
from thawtune.spaces.units import duration_text
from thawtune.trainables.io.checkpoint_names import owner_name
from thawtune.trainables.messages.job import Assignment, Failure, Job, Purpose, Report

LAST_STEPS = "the refit or the test score is still to come"


class FitQueue(TrialQueue):
    def __init__(self, job: Job, goal: Goal, timetable: TimeBudget, earlier: Sequence[Trial]) -> None:
        super().__init__(job, goal, Proposer(job, ()), None, earlier)
        self.timetable = timetable
        self.planner = Planner(job, goal, timetable)
        self._space = searched_space(job.sweep, job.models)

    def planned(self, trials: Sequence[Trial]) -> tuple[Trial, Plan] | None:
        if (move := self.planner.next(trials)) is None:
            return None
        trial, plan = self._numbered(move.plan, None)
        tuned = tuple(dict.fromkeys(("model", "image_size", *trial.tuned)))
        return trial.changed(role=move.role, recipe=move.recipe, tuned=tuned), plan


class FitCoordinator(Coordinator):
    def __init__(
        self,
        trials: FitQueue,
        judge: Judge,
        recorder: Recorder,
        store: EpochStore,
        progress: Progress,
        searches: bool,
    ) -> None:
        """Without `searches`, it only finishes what comes after the search."""
        super().__init__(trials, judge, recorder, store, progress, trials.timetable.end)
        self._fit = trials
        self._time = trials.timetable
        self._planner = trials.planner
        self._searches = searches
        self._threads = trials.timetable.compute.spare_threads
        self._stalled_at: object = None  # the state in which the planner last had nothing
        self._closing: list[str] = []  # the last steps that have been begun
        self._unfinished = False
        self._reckon()

    def _trials(self) -> list[Trial]:
        trials = self._recorder.trials | {t.trial.trial: t.trial for t in self.active if t.purpose == "train"}
        return [trials[number] for number in sorted(trials)]

    def _reckon(self) -> None:
        self._time.costs.learn(trials := self._trials())
        self._leaders = ranked(trials)[:1]
        self._reserve = self._time.left - self._time.for_searching(self._leaders)

    @property
    def out_of_time(self) -> bool:
        return bool(self._leaders) and self._time.left <= self._reserve

    @property
    def is_overdue(self) -> bool:
        if self.phase == "searching":
            return bool(self._leaders) and self._time.left <= self._reserve - self._time.grace
        # A plain resume is how the user asks for these steps, however long they take.
        return self._searches and self._time.left <= -self._time.grace

    def _expected(self, task: Task) -> float:
        return 2 * self._time.costs.total(task.plan) if self._searches else math.inf

    def _lacks_time(self, task: Task) -> bool:
        self._reckon()
        stage = task.plan.stages[task.trial.epochs]
        room = self._time.left - self._reserve + self._time.grace / 2
        return self._time.costs.epoch(task.plan.config, stage) > room

    def _why_stop(self, trial: Trial) -> str | None:
        return self._planner.why_stop(trial, self._trials())

    def _waiting_task(self) -> Task | None:
        if self.phase == "scoring":
            return None if self.active else self._closing_task()
        if not self.active:
            self._reckon()
        if self.why_ending or (self._leaders and not self._searches):
            return None
        if self._queue:
            return self._queue.popleft()
        state = {task.trial.trial for task in self.active}, [trial.trial for trial in self._leaders]
        if self.active and state == self._stalled_at:  # Tune asks many times a second
            return None
        new = self._fit.planned(self._trials())
        self._stalled_at = None if new else state
        return new and Task(*new)

    def _scoring_tasks(self) -> list[Task]:
        trials = self._recorder.trials.values()
        for trial in [trial for trial in trials if trial.status == "running"]:  # they were given up
            stopped = trial.changed(status="interrupted", reason=SPENT)
            self._recorder.commit(stopped)
            self.progress.changed(stopped)
        self._recorder.checkpoints.bring_needed(list(trials))
        self._reckon()
        return []

    def _begins(self, step: str, seconds: float, what: str) -> bool:
        if step in self._closing or self.stops.for_sweep:
            return False
        self._closing.append(step)
        if self._searches and seconds > self._time.left + self._time.grace:
            self.progress.note(f"No time is left to {what}, which takes about {duration_text(seconds)}.")
            return False
        return True

    def _refit_of(self, winner: Trial) -> Refit | None:
        refit = self._recorder.refit
        return refit if refit is not None and refit.is_of(winner) else None

    def _closing_task(self) -> Task | None:
        """In turn: the refit, the winner's own weights if they are gone, and the test split."""
        if not self._leaders:
            return None
        winner = self._recorder.trials[self._leaders[0].trial]
        is_whole = self._recorder.checkpoints.is_whole
        plan = self._time.costs.plan_of(winner)
        refit = self._refit_of(winner)
        has_refit = refit is not None and refit.is_done and is_whole(refit.checkpoint)
        testing = self._time.test_seconds(plan.config)
        has_test = "test" in self.job.catalog.splits
        if self._sweep.search.refit and not has_refit and (task := self._refit_task(winner, plan, testing)):
            return task
        scored = refit if has_refit and refit is not None else winner
        is_due = has_test and not scored.test
        if not is_whole(winner.best.checkpoint) and self._begins("weights", 0, "recompute the winner"):
            return Task(winner, plan, "restore")
        self._unfinished = is_due or (self._sweep.search.refit and not has_refit)
        if is_due and self._begins("test", testing, "score the test split"):
            return Task(winner, plan, "score" if scored is winner else "score refit")
        return None

    def _refit_task(self, winner: Trial, plan: Plan, testing: float) -> Task | None:
        epochs = refit_epochs(winner)
        costs = self._time.costs
        refit = self._refit_of(winner)
        if refit is None or refit.is_done or not refit.checkpoints:
            wider = self._time.refit_plan(plan, epochs, self._time.left - testing).config.train_limit
            images = costs.images("train", wider) + costs.images("val", None)
            chosen = {
                "trial": winner.trial,
                "source": winner.best.checkpoint,
                "microbatch": winner.microbatch,
            }
            refit = Refit.model_validate(chosen | {"epochs": epochs, "train_limit": wider, "images": images})
        plan = self.job.plan(plan.config.model_copy(update={"train_limit": refit.train_limit}))
        seconds = self._time.refit_seconds(plan, refit.epochs) * (1 - len(refit.checkpoints) / refit.epochs)
        if not self._begins("refit", seconds, "refit the winner"):
            return None
        self._recorder.commit_refit(refit)
        self.progress.say(
            f"Refitting {winner.name} on {refit.images:,} images, in about {duration_text(seconds)}."
        )
        return Task(winner, plan, "refit")

    def assign(self, task: Task) -> Assignment:
        if task.purpose in ("refit", "score refit") and (refit := self._recorder.refit) is not None:
            purpose: Purpose = "train" if task.purpose == "refit" else "score"
            config = task.plan.config.model_copy(update={"train_limit": refit.train_limit}).flat()
            larger = refit.images / self._time.costs.images("train", self._time.train_limit)
            task.step = Step(larger * (1 + len(refit.checkpoints)), purpose == "score")
            owner = owner_name(self.job.sweep_id, None)
            return Assignment(
                config, refit.checkpoints, (), refit.microbatch, purpose, True, self._threads, owner=owner
            )
        assignment = super().assign(task)
        if task.purpose == "train":
            first = next(trial for trial in self._trials() if trial.status not in ("failed", "diverged"))
            mirrors = first is task.trial and not self._sweep.full_space.has("augment")
            return dataclasses.replace(assignment, mirrors=mirrors)
        if task.purpose == "restore":  # with the threads of the first time
            return assignment
        return dataclasses.replace(assignment, threads=self._threads)

    def received(self, task: Task, outcome: Report | Epoch | Failure) -> bool:
        if task.purpose not in ("refit", "score refit"):
            known = self._planner.flips_harm(self._recorder.trials.values())
            goes_on = super().received(task, outcome)
            refit = self._recorder.refit
            if isinstance(outcome, Report) and refit is not None and refit.source in outcome.replaced:
                self._recorder.commit_refit(
                    refit.model_copy(update={"source": outcome.replaced[refit.source][0]})
                )
            if known is None and (harm := self._planner.flips_harm([task.trial])) is not None:
                self.progress.say(f"Mirrored images {'do not suit' if harm else 'suit'} this data.")
            self._reckon()
            return goes_on
        refit = self._recorder.refit
        assert refit is not None
        self.stops.listen()
        if isinstance(outcome, Failure):
            goes_on = self._may_retry_refit(task, refit, outcome)
        else:
            assert isinstance(outcome, Report)
            self._recorder.checkpoints.add(outcome.files)
            self._note(outcome)
            done: dict[str, Any] = {
                "checkpoints": (*refit.checkpoints, outcome.checkpoint),
                "precision": outcome.precision,
                "seconds": refit.seconds + outcome.seconds,
            }
            refit = refit.model_copy(update=done if task.purpose == "refit" else {"test": outcome.metrics})
            self._recorder.commit_refit(refit)
            goes_on = not refit.is_done
        goes_on &= not self.stops.for_sweep
        if not goes_on:
            self.active.discard(task)
        return goes_on

    def _may_retry_refit(self, task: Task, refit: Refit, failure: Failure) -> bool:
        microbatch = refit.microbatch or -(-task.plan.config.batch_size // self._sweep.resources.workers)
        attempt = (-1 - len(refit.checkpoints), failure.kind)  # apart from the trials' counts
        self._failures[attempt] += 1
        if failure.kind == "storage":
            self.error = StorageError(failure.message)
        elif failure.kind == "killed":
            return self._may_retry_after_a_kill(task)
        elif failure.kind == "memory" and microbatch > 1:
            self._recorder.commit_refit(refit.model_copy(update={"microbatch": microbatch // 2}))
            return True
        elif self._failures[attempt] < ATTEMPTS.get(failure.kind, 1):
            return True
        else:
            step = "The refit" if task.purpose == "refit" else "Scoring the test split"
            self.progress.note(f"{step} failed: {failure.message}")
        return False

    def _why_unfinished(self) -> str:
        if self.stops.for_sweep and self.phase == "searching":
            return ASKED if self._searches else LAST_STEPS
        return LAST_STEPS * self._unfinished if self._leaders else "no trial has succeeded"
