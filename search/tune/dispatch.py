"""The Searcher, Scheduler, Callback and Stopper through which a Tuner carries out a coordinator's tasks."""

import functools
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import ray
from ray import tune
from ray.tune.callback import CallbackList
from ray.tune.experiment import Trial as TuneTrial
from ray.tune.schedulers import FIFOScheduler, TrialScheduler
from ray.tune.search import Searcher

from thawtune.search.engine.coordinator import Coordinator
from thawtune.search.engine.tasks import Task
from thawtune.search.tune.memory import MemoryWatch
from thawtune.search.tune.scheduler_link import SchedulerLink
from thawtune.search.tune.user_parts import tune_id
from thawtune.search.tune.watchdog import Watchdog
from thawtune.trainables.backend.hardware import Allocation
from thawtune.trainables.cluster.ray_start import live_nodes
from thawtune.trainables.internals import ray_internals
from thawtune.trainables.messages.job import Failure
from thawtune.trainables.runtime.trainable import OUTCOME

# All that Ray knows of a process that has vanished.
_VANISHED = (
    "connection error code",
    "The actor died",
    "The actor is dead",
    "The actor never ran",
    "is unavailable",
)


@dataclass
class Dispatch:
    """Pairs Tune's trials with tasks. A task that has lost its worker goes on as a new trial to Tune."""

    coordinator: Coordinator
    link: SchedulerLink
    may_grow: bool
    ready: list[Task]  # active, but not with Tune
    allocation: Allocation  # of this Tuner's trials. A task that needs another waits for the next Tuner.
    tasks: dict[TuneTrial, Task] = field(default_factory=dict)
    memory: MemoryWatch = field(default_factory=MemoryWatch)
    _limit: int = 1
    _counted: float = -1.0

    def __post_init__(self) -> None:
        self.watchdog = Watchdog(self.coordinator, self.tasks, self.may_grow, self.memory)

    def suits(self, task: Task) -> bool:
        return (task.allocation or self.coordinator.job.allocation) == self.allocation

    @property
    def has_room(self) -> bool:
        job = self.coordinator.job
        if time.monotonic() - self._counted >= 2:
            self._counted = time.monotonic()
            places = self.allocation.trials_on(live_nodes())
            if not places:
                self.coordinator.progress.note(
                    f"Waiting for the cluster: a trial needs {self.allocation}, which no node has yet. "
                    "An autoscaler may bring one; otherwise press Ctrl-C and lower `resources`."
                )
            # Trials that wait for a place are what makes an autoscaler add nodes.
            cap = job.sweep.search.max_concurrent
            self._limit = (cap or places + 1 + places // 4) if self.may_grow else min(places, cap or places)
        limit = min(self._limit, self.coordinator.retries.max_running)
        return sum(trial.status != TuneTrial.PAUSED for trial in self.tasks) < max(1, limit)

    def assign(self, trial: TuneTrial) -> None:
        """Send a trial its assignment.

        An actor takes its calls in order, so this comes before the next step.
        """
        actor: Any = ray_internals.actor_of(trial)
        actor.assign.remote(self.coordinator.assign(self.tasks[trial]))
        self.watchdog.stepped(trial)


def _death(trial: TuneTrial, memory: MemoryWatch) -> Failure:
    """Read why a worker died from Tune's local file.

    `trial.get_error()` looks for a copy that comes later.
    """
    error = Path(trial.error_file).read_text(errors="replace").strip() if trial.error_file else ""
    if memory.explains(error):
        return Failure("killed", "the machine ran out of memory")
    last = error.rpartition("\n")[2].strip() or "Ray gives no cause"
    cause = last.partition("Worker exit detail: ")[2] or last
    if any(words in cause for words in _VANISHED):
        cause = "the process crashed or was killed, perhaps for lack of memory"
    return Failure("lost", f"its worker died: {cause[:300]}", error)


def _guarded(otherwise: Any = None) -> Callable[[Callable[..., Any]], Any]:
    """Make a method's error end the sweep cleanly. It is raised once Tune has stopped its actors."""

    def guard(method: Callable[..., Any]) -> Any:
        @functools.wraps(method)
        def guarded(part: "_Part", *arguments: Any, **named: Any) -> Any:
            try:
                return otherwise if part.coordinator.error is not None else method(part, *arguments, **named)
            except Exception as error:
                part.coordinator.error = error
                return otherwise

        return guarded

    return guard


class _Part:
    def __init__(self, dispatch: Dispatch, *arguments: Any) -> None:
        super().__init__(*arguments)
        self.dispatch = dispatch
        self.coordinator = dispatch.coordinator
        self.tasks = dispatch.tasks

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # Tune pickles its parts for snapshots that are never read


class TaskSearcher(_Part, Searcher):
    @_guarded(Searcher.FINISHED)
    def suggest(self, trial_id: str) -> Any:
        ready = self.dispatch.ready
        if not self.dispatch.has_room:
            return None
        if not ready and (task := self.coordinator.next_task()):
            ready.append(task)
        if ready and self.dispatch.suits(ready[-1]):
            return ready[-1].trial.drawn
        return None if self.tasks else Searcher.FINISHED

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        """Do nothing: the coordinator has told the proposer."""

    def save(self, checkpoint_path: str) -> None:
        """Do nothing: the run folder is the record."""


class TaskScheduler(_Part, FIFOScheduler):
    @_guarded()
    def on_trial_add(self, tune_controller: Any, trial: TuneTrial) -> None:
        task = self.dispatch.ready.pop()
        self.tasks[trial] = task
        trial.trial_id = tune_id(self.coordinator.job.sweep_id, task.trial.trial)
        trial.custom_trial_name = task.trial.name
        self.dispatch.link.controller = tune_controller
        ray_internals.skip_snapshots(trial)
        if task.purpose == "train" and task.trial.role == "searched":
            self.dispatch.link.add(task.trial, task.trial.epochs, trial)

    @_guarded(TrialScheduler.STOP)
    def on_trial_result(self, tune_controller: Any, trial: TuneTrial, result: dict[str, Any]) -> str:
        link = self.dispatch.link
        task = self.tasks[trial]
        outcome = result[OUTCOME]
        link.decision = TrialScheduler.CONTINUE
        self.dispatch.watchdog.stepped(trial)
        if not self.coordinator.received(task, outcome):
            return TrialScheduler.STOP
        if not self.dispatch.suits(task):
            self.dispatch.ready.append(task)
            return TrialScheduler.STOP
        if isinstance(outcome, Failure) or task.has_new_plan:  # it goes on with the same actor
            self.dispatch.assign(trial)
        if link.decision == TrialScheduler.PAUSE:
            tune_controller.pause_trial(trial, should_checkpoint=False)  # the run folder has the checkpoint
            return TrialScheduler.NOOP
        return link.decision

    @_guarded()
    def choose_trial_to_run(self, tune_controller: Any) -> Any:
        """Choose the trial that has waited longest for a place, or else a paused one.

        Left to itself, Tune gives a free actor to its newest trial, so that an older one may never start.
        """
        for trial in self.tasks:
            if trial.status == TuneTrial.PENDING and ray_internals.waits_for_resources(
                tune_controller, trial
            ):
                return trial
        any_paused = any(trial.status == TuneTrial.PAUSED for trial in self.tasks)
        if any_paused and self.dispatch.has_room and not self.coordinator.why_ending:
            return self.dispatch.link.scheduler.choose_trial_to_run(tune_controller)
        return None


class TaskCallback(_Part, CallbackList):
    """Passes the trials that train on to the user's callbacks, with what their records say."""

    def __init__(self, dispatch: Dispatch, callbacks: Sequence[tune.Callback]) -> None:
        super().__init__(dispatch, list(callbacks))
        self.shown: dict[TuneTrial, int] = {}  # with the epochs that each had at its last result

    def _pass_on(self, event: str, trial: TuneTrial, info: dict[str, Any]) -> None:
        if trial in self.shown:
            getattr(super(), event)(**info, trial=trial)

    @_guarded()
    def on_trial_start(self, trial: TuneTrial, **info: Any) -> None:
        self.dispatch.assign(trial)
        if self.tasks[trial].purpose == "train" and len(self):
            self.shown[trial] = self.tasks[trial].trial.epochs
        self._pass_on("on_trial_start", trial, info)

    @_guarded()
    def on_trial_result(self, trial: TuneTrial, result: dict[str, Any], **info: Any) -> None:
        del result[OUTCOME]
        task = self.tasks.get(trial)  # gone, if a scheduler has just stopped it through Tune's controller
        if task and trial in self.shown and (record := task.trial).epochs > self.shown[trial]:
            self.shown[trial] = record.epochs
            result.update(record.result(record.epochs))
            self._pass_on("on_trial_result", trial, info | {"result": result})

    @_guarded()
    def on_trial_complete(self, trial: TuneTrial, **info: Any) -> None:
        task = self.tasks.pop(trial)
        if task in self.coordinator.active and task.purpose == "train":  # stopped through Tune's controller
            self.coordinator.end(task, "pruned", self.dispatch.link.reason(task.trial))
        if task not in self.dispatch.ready:
            self.coordinator.active.discard(task)
        has_failed = task.trial.status in ("failed", "diverged")
        self._pass_on("on_trial_error" if has_failed else "on_trial_complete", trial, info)

    @_guarded()
    def on_trial_error(self, trial: TuneTrial, **info: Any) -> None:
        failure = self.dispatch.watchdog.killed.pop(trial, None) or _death(trial, self.dispatch.memory)
        if self.coordinator.received(task := self.tasks.pop(trial), failure):
            self.dispatch.ready.append(task)
        self._pass_on("on_trial_error", trial, info)

    def on_experiment_end(self, trials: Any = None, **info: Any) -> None:
        super().on_experiment_end(trials=list(self.shown), **info)


class TaskStopper(_Part, tune.Stopper):
    gave_up = False

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return False

    def stop_all(self) -> bool:
        is_over = bool(self._is_over())
        if self.coordinator.error is not None:
            self._kill_actors()
        return is_over

    def _kill_actors(self) -> None:
        """Tune would wait for their epochs."""
        for trial in self.tasks:
            if (actor := ray_internals.actor_of(trial)) is not None:
                ray.kill(actor)

    @_guarded(True)
    def _is_over(self) -> bool:
        self.coordinator.tick()
        self.dispatch.watchdog.check()
        if self.coordinator.is_overdue and self.tasks:
            self._kill_actors()
            self.gave_up = True
        elif self.coordinator.why_ending and self.tasks:
            # A trial that is paused, or still waits for a place, has no epoch to finish.
            is_stopped = self.coordinator.stops.for_sweep
            self.gave_up |= all(
                trial.status != TuneTrial.RUNNING and (is_stopped or task.purpose == "train")
                for trial, task in self.tasks.items()
            )
        return self.gave_up
