"""Where a fit stands at one moment: what it has tried, which trials lead, and what the time left allows."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence

from thawtune.search.engine.phase import Action, Phase, Start, TrialRecords
from thawtune.search.store.ranking import ranked, ranked_by_score
from thawtune.search.store.records import Goal, Trial
from thawtune.search.strategies.fit.configs import FitConfigs
from thawtune.search.strategies.fit.time_budget import TimeBudget
from thawtune.search.strategies.tuning.trunks import loss_settings
from thawtune.spaces.backbone import SizedModel
from thawtune.spaces.config import Config, Value
from thawtune.spaces.plan import Plan
from thawtune.spaces.scope import scope_of

# A trial is near the lead if its error is at most this many times the leader's.
NEAR_THE_LEAD = 1.5


def error_of(trial: Trial) -> float:
    value = trial.best.metrics[trial.goal.metric]
    return 1 - value if trial.goal.maximise else value


def probe_loss(trial: Trial) -> float:
    """Return the cross-validated loss on all labelled images. An earlier release's probe has no such loss."""
    metrics = trial.best.metrics
    return metrics.get("held_out_loss", metrics["val_loss"])


def best_probe(trials: Iterable[Trial]) -> Trial | None:
    return next((trial for trial in ranked(trials) if trial.role == "probe"), None)


def best_tuned(trials: Iterable[Trial]) -> Trial | None:
    return next((trial for trial in ranked(trials) if trial.role != "probe"), None)


class Standings:
    """Everything here follows from the records and the clock. It is computed when a phase first asks."""

    def __init__(self, goal: Goal, time_budget: TimeBudget, records: TrialRecords) -> None:
        self.job = time_budget.job
        self.goal = goal
        self.time_budget = time_budget
        self.costs = time_budget.costs
        self.pins = self.job.sweep.full_space
        self.records = records
        self.trials = records.trials
        self.running = [trial for trial in self.trials if trial.status == "running"]

    @functools.cached_property
    def sizes(self) -> dict[str, list[SizedModel]]:
        """Each whole model's sizes. The models and their sizes are in order of cost."""
        sizes: dict[str, list[SizedModel]] = {}
        for info in sorted(self.job.models.values(), key=lambda info: sum(info.multiply_adds)):
            if info.kept_depth == 1:
                sizes.setdefault(info.name, []).append(info.sized_model)
        return sizes

    @property
    def smallest_sizes(self) -> list[SizedModel]:
        """Each model at its smallest size, the cheapest first."""
        return [sizes[0] for sizes in self.sizes.values()]

    def config_of(self, trial: Trial) -> Config:
        return self.costs.plan_of(trial).config

    def model_of(self, trial: Trial) -> SizedModel:
        return self.job.sized_model(self.config_of(trial)).whole

    def is_plain_probe(self, trial: Trial) -> bool:
        return trial.role == "probe" and not self.config_of(trial).is_distilled

    @property
    def needs_result(self) -> bool:
        """Whether no trial has a score, and none is running. Then one starts however short the time is."""
        return not self.running and not ranked(self.trials)

    @functools.cached_property
    def cheapest_probes(self) -> list[Trial]:
        """The probes of the cheapest model at its smallest size. There is one for each resize mode."""
        probes = filter(self.is_plain_probe, self.trials)
        return [trial for trial in probes if self.model_of(trial) == self.smallest_sizes[0]]

    @functools.cached_property
    def resize_mode(self) -> str | None:
        """The resize mode whose probe of the cheapest model has the lowest loss."""
        best = min(ranked(self.cheapest_probes), key=probe_loss, default=None)
        return self.pins.extremes("fit")[0] if best is None else self.config_of(best).fit

    @functools.cached_property
    def shared_keys(self) -> dict[str, Value]:
        """The keys that all new trials have alike."""
        keys = loss_settings(self.job, self.goal.metric) | {"train_limit": self.time_budget.train_limit}
        return keys if self.resize_mode is None else keys | {"fit": self.resize_mode}

    @functools.cached_property
    def configs(self) -> FitConfigs:
        return FitConfigs(self.job, self.shared_keys)

    @functools.cached_property
    def comparable(self) -> list[Trial]:
        """The trials on the present images and resize mode. A resume with more time may add images."""
        wanted = (self.time_budget.train_limit, self.resize_mode)
        configs = {trial.trial: self.config_of(trial) for trial in self.trials}
        return [t for t in self.trials if (configs[t.trial].train_limit, configs[t.trial].fit) == wanted]

    @functools.cached_property
    def ranking(self) -> list[Trial]:
        """The comparable trials that have a score, best first."""
        if any(trial.place == 0 for trial in self.comparable):
            return ranked(self.comparable)
        return ranked_by_score(self.comparable)  # a runner-up must not lead

    @functools.cached_property
    def by_error(self) -> list[Trial]:
        """The same trials, the lowest error first. `ranking` puts a running trial behind the winner."""
        return sorted(self.ranking, key=error_of)

    @functools.cached_property
    def leading_models(self) -> list[str]:
        """The names of the models that have a score, best first."""
        return list(dict.fromkeys(self.config_of(trial).model for trial in self.ranking))

    def probed_sizes(self, model: str) -> list[SizedModel]:
        """Return the model's sizes that have a kernel head, best first. Loss decides, as it is less noisy."""
        probes = [t for t in self.ranking if self.config_of(t).has_kernel_head and self.is_plain_probe(t)]
        probes = [t for t in probes if self.config_of(t).model == model]
        return [self.model_of(t) for t in sorted(probes, key=probe_loss)]

    def is_within(self, trial: Trial, leader: Trial, factor: float) -> bool:
        return error_of(trial) <= self.allowed_error(leader, factor)

    def allowed_error(self, leader: Trial, factor: float) -> float:
        """Return `factor` times the leader's error, plus its sampling error."""
        images = len(self.job.catalog.splits["val"])
        error = error_of(leader)
        if self.goal.metric in ("val_mae", "val_rmse"):  # which are in the user's units
            return factor * error + error / math.sqrt(images)
        return factor * error + math.sqrt(max(error, 1 / images) / images)

    def is_competitive(self, model: str) -> bool:
        """Return whether one of the model's probes is near the lead."""
        probes = (trial for trial in self.ranking if trial.role == "probe")
        own = (trial for trial in probes if self.config_of(trial).model == model)
        return any(self.is_within(trial, self.by_error[0], NEAR_THE_LEAD) for trial in own)

    @functools.cached_property
    def _tried(self) -> set[str]:
        return {self.costs.plan_of(trial).key for trial in self.trials}

    def is_new(self, plan: Plan) -> bool:
        return plan.key not in self._tried

    @functools.cached_property
    def _search_seconds(self) -> float:
        running = [trial for trial in self.running if not trial.is_trunk]  # a trunk is paused if it is behind
        possible_winners = [*ranked(self.trials)[:1], *running]
        return self.time_budget.left - self.time_budget.reserve_for(possible_winners)

    def can_start(self, plan: Plan, budget_share: float = 1.0) -> bool:
        """Return whether the plan is new, and ends within both the time left and this share of the budget."""
        most = min(self._search_seconds, budget_share * self.time_budget.budget)
        return self.is_new(plan) and self.time_budget.allows(plan, most)

    def probe(self, sized: SizedModel, resize_mode: str | None = None) -> Start:
        return Start(self.job.plan(self.configs.probe(sized, resize_mode)), "probe")

    def cheapest(self, starts: Sequence[Start]) -> Start | None:
        return min(starts, key=lambda start: self.costs.of(start.plan).total(), default=None)

    def searched_keys(self, plan: Plan) -> tuple[str, ...]:
        """Return the keys that the views show for a trial of this plan."""
        space = scope_of(self.job.sweep).space(self.job.models)
        config = plan.active_config
        sources = [key for key in ("distil", "keep_head") if key in config]
        return tuple(dict.fromkeys(("model", "image_size", *space.searched_keys(config), *sources)))


StandingsOf = Callable[[TrialRecords], Standings]


class FitPhase(Phase):
    """A phase that decides from a fit's standings."""

    def __init__(self, standings_of: StandingsOf) -> None:
        self.standings_of = standings_of

    def choose(self, standings: Standings) -> Action | None:
        """Return what to do with a free worker, or None to leave that to the later phases."""
        return None

    def next(self, records: TrialRecords) -> Action | None:
        standings = self.standings_of(records)
        action = self.choose(standings)
        if isinstance(action, Start) and not action.tuned:
            return action._replace(tuned=standings.searched_keys(action.plan))
        return action
