"""The trials of `fit`: what the planner chooses, for as long as the final steps still have their time."""

import math
from typing import Literal

from thawtune.search.engine.phase import SweepState, TrialSource
from thawtune.search.engine.tasks import Task
from thawtune.search.progress import Progress
from thawtune.search.store.records import ENDED_EARLY, Goal, Trial, ranked
from thawtune.search.store.stop_requests import ASKED
from thawtune.search.strategies.fit.standings import Planner
from thawtune.search.strategies.fit.time_budget import TimeBudget
from thawtune.search.strategies.fit.winner import WinnerChooser
from thawtune.search.strategies.sweep.search import TrialFactory
from thawtune.spaces.fit_space import searched_space
from thawtune.spaces.plan import Plan
from thawtune.trainables.io.storage import shell_path

LAST_STEPS = "the refit or the test score is still to come"


class FitSource(TrialSource):
    """Takes trials from the planner."""

    total = None

    def __init__(
        self, state: SweepState, goal: Goal, time_budget: TimeBudget, progress: Progress, searches: bool
    ) -> None:
        """Without `searches`, the search has ended before, and only the final steps are run."""
        super().__init__(state)
        job = state.job
        self.deadline = time_budget.end
        self._time = time_budget
        self._progress = progress
        self._searches = searches
        self._planner = Planner(job, goal, time_budget)
        space = searched_space(job.sweep, [sized.image_size for sized in job.models])
        self._factory = TrialFactory(space, goal, state.trials())
        self._stalled_at: object = None  # the active trials and the leader, when the planner last had nothing
        self._judge = WinnerChooser(job, goal, time_budget.refit_images)
        self._knows_flips = self._planner.flips_harm(state.trials()) is not None
        self.update()

    def update(self) -> None:
        if self._searches:
            self._place_finalists()
        trials = self.state.trials()
        self._time.costs.learn(trials)
        leaders = ranked(trials)[:1]
        self._leader = leaders[0].trial if leaders else None
        self._reserve = self._time.reserve_for(leaders)

    def _place_finalists(self) -> None:
        """Record which trials the evidence puts first and second."""
        trials = {trial.trial: trial for trial in self.state.trials()}
        finalists = self._judge.finalists(trials.values())
        places: dict[int, int | None] = {trial.trial: place for place, trial in enumerate(finalists)}
        for number, trial in trials.items():
            if trial.place is not None:
                places.setdefault(number, None)
        for number, place in places.items():
            if trials[number].place != place:
                self.state.recorder.commit(trials[number].changed(place=place))
        if finalists:
            self._progress.show_leader(finalists[0], shell_path(self.state.job.folder.location))

    def may_start(self) -> bool:
        if not self.state.active:
            self.update()
        if self._leader is None:  # however short the time, there has to be a result
            return True
        return self._searches and not self.is_out_of_time()

    def next(self) -> tuple[Trial, Plan] | None:
        situation = ({task.trial.trial for task in self.state.active}, self._leader)
        if self.state.active and situation == self._stalled_at:  # Tune asks many times a second
            return None
        proposal = self._planner.next(self.state.trials())
        if proposal is None:
            self._stalled_at = situation
            return None
        self._stalled_at = None
        trial = self._factory.new(proposal.plan, None)
        special = [key for key in ("distil", "keep_head") if key in trial.config]
        tuned = tuple(dict.fromkeys(("model", "image_size", *trial.tuned, *special)))
        return trial.changed(role=proposal.role, recipe=proposal.recipe, tuned=tuned), proposal.plan

    def is_out_of_time(self) -> bool:
        return self._leader is not None and self._time.left <= self._reserve

    def is_overdue(self) -> bool:
        if self.state.phase == "searching":
            return self._leader is not None and self._time.left <= self._reserve - self._time.grace
        if not self._searches:  # a plain resume asks for the final steps, however long they take
            return False
        is_refitting = any(task.purpose == "refit" for task in self.state.active)
        return self._time.is_overrun(self.state.recorder.refit if is_refitting else None)

    def seconds_allowed(self, plan: Plan) -> float:
        return 2 * self._time.costs.total(plan) if self._searches else math.inf

    def has_time_for_epoch(self, task: Task) -> bool:
        self.update()
        stage = task.plan.stages[task.trial.epochs]
        available = self._time.left - self._reserve
        if self._reserve < 2 * self._time.grace:  # longer final steps may need the grace themselves
            available += self._time.grace / 2
        return self._time.costs.epoch(task.plan.config, stage) <= available

    def checks_flips(self, trial: Trial) -> bool:
        job = self.state.job
        if job.sweep.full_space.has("augment") or not job.catalog.problem.allows_augmentation:
            return False
        first = next(other for other in self.state.trials() if other.status not in ("failed", "diverged"))
        return first.trial == trial.trial

    def after_epoch(self, trial: Trial, plan: Plan) -> str | None:
        self._announce_flips(trial)
        return self._planner.why_stop(trial, self.state.trials())

    def _announce_flips(self, trial: Trial) -> None:
        harm = self._planner.flips_harm([trial])
        if self._knows_flips or harm is None:
            return
        self._knows_flips = True
        if harm:
            self._progress.say("Horizontal flips are off: they hurt accuracy on this data.")
        else:
            self._progress.say("Horizontal flips are on: they do not hurt accuracy on this data.")

    def ending(self, has_final_work: bool) -> tuple[Literal["finished", "stopped"], str]:
        if self.state.recorder.stops.for_sweep and self.state.phase == "searching":
            return "stopped", ASKED if self._searches else LAST_STEPS
        if self._leader is None:
            return "stopped", "no trial has succeeded"
        if has_final_work:
            return "stopped", LAST_STEPS
        is_early = (
            self._planner.tuning_gains_nothing(self.state.trials()) and self._time.left > self._time.grace
        )
        return "finished", ENDED_EARLY if is_early else ""
