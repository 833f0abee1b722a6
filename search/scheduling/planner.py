"""Chooses a fit's next trial from the records and the time left, so that a resume needs nothing more."""

import math
import random
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from thawtune.search.scheduling.fit_configs import DEEP, LAST_BLOCKS, FitConfigs
from thawtune.search.scheduling.rungs import Point, Rungs
from thawtune.search.scheduling.time_budget import TimeBudget
from thawtune.search.store.records import Goal, Role, Trial, ranked
from thawtune.spaces.config import Config
from thawtune.spaces.plan import Plan
from thawtune.trainables.messages.job import FLIP_CHECK_IMAGES, Job

# The most that one trial may take, as a share of the budget.
_PROBE_SHARE = 0.3
_AUGMENTED_SHARE = 0.25
_NEAR = 1.5
_AS_GOOD = 1.1  # times the leader's error
_DRAWS = 40


class Proposal(NamedTuple):
    plan: Plan
    role: Role
    recipe: str | None = None


def _error(trial: Trial) -> float:
    value = trial.best.metrics[trial.goal.metric]
    return 1 - value if trial.goal.maximise else value


def _within(trial: Trial, leader: Trial, factor: float, images: int) -> bool:
    """Whether its error is at most `factor` times the leader's, give or take the sampling error."""
    error = _error(leader)
    return _error(trial) <= factor * error + math.sqrt(max(error, 1 / images) / images)


def flips_harm(trials: Iterable[Trial], images: int) -> bool | None:
    """Whether mirroring cost the first probe more than chance would, by a sign test. None if unknown."""
    for trial in trials:
        if trial.history and "mirror_lost" in (metrics := trial.history[0].metrics):
            lost, won = (metrics[key] * images for key in ("mirror_lost", "mirror_won"))
            return lost - won > max(2.5 * math.sqrt(lost + won), 0.03 * images)
    return None


class Planner:
    def __init__(self, job: Job, goal: Goal, timetable: TimeBudget) -> None:
        self._job = job
        self._goal = goal
        self._timetable = timetable
        self._costs = timetable.costs
        self._val = len(job.catalog.splits["val"])
        self._ladders: dict[str, list[str]] = {}  # each model's backbones, and the models, cheapest first
        for backbone, info in sorted(job.models.items(), key=lambda item: sum(item[1].multiply_adds)):
            self._ladders.setdefault(info.name, []).append(backbone)
        self._cheapest = next(iter(self._ladders.values()))[0]
        self._fit_choices: list[str | None] = job.sweep.full_space.extremes("fit")

    def flips_harm(self, trials: Iterable[Trial]) -> bool | None:
        return flips_harm(trials, min(self._val, FLIP_CHECK_IMAGES))

    def _first_probes(self, trials: Iterable[Trial]) -> list[Trial]:
        return [t for t in trials if t.role == "probe" and self._config(t).backbone == self._cheapest]

    def _has_left_the_first_probes(self) -> bool:
        return len(self._first_probes(self._trials)) < len(self._trials)

    def chosen_fit(self, trials: Iterable[Trial]) -> str | None:
        """Of the space's ways to make an image square, that whose probe of the cheapest model lost least."""
        probes = ranked(self._first_probes(trials))
        best = min(probes, key=lambda trial: trial.best.metrics["val_loss"], default=None)
        return self._fit_choices[0] if best is None else self._config(best).fit

    def next(self, trials: Sequence[Trial]) -> Proposal | None:
        """None if nothing that is worth trying fits into the time, or its choice waits for a result."""
        self._costs.learn(trials)
        self._trials = trials
        limit = self._timetable.train_limit
        fit = self.chosen_fit(trials)
        self._configs = FitConfigs(self._job, self._goal.metric, limit, not self.flips_harm(trials), fit)
        # With more time there may be more images, on which all has to be tried again.
        self._peers = [trial for trial in trials if self._config(trial).train_limit == limit]
        self._peers = [trial for trial in self._peers if self._config(trial).fit == fit]
        self._order = ranked(self._peers)
        self._seen = {self._costs.plan_of(trial).key for trial in trials}
        running = [trial for trial in trials if trial.status == "running"]
        self._searching = self._timetable.for_searching([*ranked(trials)[:1], *running])
        first = [self._probe(ladder[0]) for ladder in self._ladders.values()]
        first = [move for move in first if move.plan.key not in self._seen]
        if first and not running and not ranked(trials):
            return first[0]  # however short the time, there has to be a result
        if len(self._fit_choices) > 1 and not self._has_left_the_first_probes():
            for other in self._fit_choices:
                move = Proposal(self._job.plan(self._configs.probe(self._cheapest, other)), "probe")
                if self._fits(move.plan):
                    return move
            if running:  # all that follows depends on their scores
                return None
        moves = [move for move in (*self._probes(), *self._recipes()) if self._fits(move.plan)]
        return min(moves, key=self._turn, default=None) or self._searched()

    def _turn(self, move: Proposal) -> tuple[int, float]:
        """First what the two cheapest models are owed, then the leading model's moves; the cheapest first."""
        config = move.plan.config
        firsts = [ladder[0] for ladder in self._ladders.values()]
        is_owed = config.backbone in firsts[: 2 if move.role == "probe" else 1]
        leaders = list(dict.fromkeys(self._config(trial).model for trial in self._order))
        place = leaders.index(config.model) if config.model in leaders else 0
        # A probe also leaves the frozen output that a recipe needs, and tells which size deserves one.
        return -1 if is_owed else place, self._costs.total(move.plan) * (0.7 if config.probe else 1)

    def _config(self, trial: Trial) -> Config:
        return self._costs.plan_of(trial).config

    def _fits(self, plan: Plan, share: float = 1.0) -> bool:
        most = min(self._searching, share * self._timetable.budget)
        return plan.key not in self._seen and self._timetable.allows(plan, most)

    def _probe(self, backbone: str) -> Proposal:
        return Proposal(self._job.plan(self._configs.probe(backbone)), "probe")

    def _probed(self, model: str) -> list[str]:
        """The model's backbones that have a probe, best first: by loss, which is less noisy than a count."""
        probes = [t for t in self._order if t.role == "probe" and self._config(t).model == model]
        return [self._config(t).backbone for t in sorted(probes, key=lambda t: t.best.metrics["val_loss"])]

    def _is_near_the_lead(self, trials: Iterable[Trial]) -> bool:
        return any(_within(trial, self._order[0], _NEAR, self._val) for trial in trials)

    def _is_in_the_race(self, model: str) -> bool:
        return self._is_near_the_lead(trial for trial in self._order if self._config(trial).model == model)

    def _probes(self) -> Iterator[Proposal]:
        """The two cheapest models; a larger size while sizes gain; a larger model while probes tell."""
        are_pinned = self._job.sweep.full_space.has("image_size")  # and so are there to be tried
        for place, (model, ladder) in enumerate(self._ladders.items()):
            if probed := self._probed(model):
                step = max(map(ladder.index, probed)) + 1
                is_wanted = are_pinned or (probed[0] == ladder[step - 1] and self._is_in_the_race(model))
            else:
                step = 0
                is_wanted = self._is_near_the_lead(t for t in self._order if t.role == "probe")
            if step == 0 and place < 2:
                yield self._probe(ladder[0])
            elif is_wanted and step < len(ladder):
                move = self._probe(ladder[step])
                yield from [move] * self._fits(move.plan, _PROBE_SHARE)

    def _recipes(self) -> Iterator[Proposal]:
        """Probes mislead far from the pretraining data, so the cheapest model is tuned whatever its rank."""
        probes = [trial for trial in self._order if trial.role == "probe"]
        awaits_mirror = self.flips_harm(self._trials) is None and any(t.is_open for t in self._trials[:1])
        if self._job.sweep.full_space.has("probe") or not probes or awaits_mirror:
            return
        for place, (model, ladder) in enumerate(self._ladders.items()):
            if probed := self._probed(model):
                is_near = self._is_in_the_race(model)
                is_owed = place == 0 or (place == 1 and self._config(probes[0]).model == model)
                for backbone in dict.fromkeys(ladder[:1] * (is_owed or is_near) + probed[:1] * is_near):
                    yield from filter(None, [self._next_recipe(backbone)])

    def _next_recipe(self, backbone: str) -> Proposal | None:
        """With BatchNorm, the last blocks are tuned only where the deep recipe takes too long."""
        tried = {trial.recipe for trial in self._peers if self._config(trial).backbone == backbone}
        names = [LAST_BLOCKS, DEEP]
        if self._job.models[backbone].layers.has_batch_norm:
            names = [] if DEEP in tried else [DEEP, LAST_BLOCKS]
        return next(filter(None, (self._recipe(backbone, name) for name in names if name not in tried)), None)

    def _recipe(self, backbone: str, name: str) -> Proposal | None:
        is_pinned = self._job.sweep.full_space.has("augment") and name != DEEP
        for plan in map(self._job.plan, self._configs.recipes(backbone, name)):
            is_plain = plan.config.augment == "none" and name != DEEP
            if self._fits(plan, 1 if is_plain or is_pinned else _AUGMENTED_SHARE):
                return Proposal(plan, "recipe", name)
        return None

    def _searched(self) -> Proposal | None:
        """A change to the best tuned trial, or at times to that of a backbone which is as good."""
        searched = [trial for trial in self._trials if trial.role == "searched"]
        tuned = [trial for trial in self._order if trial.role != "probe" and trial.status != "running"]
        if not tuned or len(searched) >= self._job.sweep.search.trial_limit:
            return None
        best = list({self._config(trial).backbone: trial for trial in reversed(tuned)}.values())
        best = [trial for trial in ranked(best) if _within(trial, tuned[0], _AS_GOOD, self._val)]
        # Failing those, the last seconds go to the next best and then to the cheapest.
        rest = [trial for trial in tuned if trial not in best][:1]
        rest.append(min(tuned, key=lambda trial: self._costs.forward(self._config(trial).backbone)))
        rng = random.Random(f"{self._job.sweep.seed} {len(self._trials)}")
        if len(best) > 1 and len(searched) % 3 == 2:
            best.insert(0, best.pop(rng.randrange(1, len(best))))
        for parent in [self._config(trial) for trial in (*best, *rest)]:
            is_first = not any(self._config(trial).backbone == parent.backbone for trial in searched)
            for draw in range(_DRAWS):
                config = self._configs.changed(parent, rng, is_first and draw < 6)
                if config is not None and self._fits(plan := self._job.plan(config)):
                    return Proposal(plan, "searched")
        return None

    def why_stop(self, trial: Trial, trials: Sequence[Trial]) -> str | None:
        """After an epoch of `trial`. Trials of one backbone and length meet at the default rungs."""
        config = self._config(trial)
        search = self._job.sweep.search
        length = config.length(self._job.sweep.epochs)
        if search.pruner == "none" or trial.epochs >= length:
            return None
        for probe in ranked(other for other in trials if other.role == "probe")[:1]:
            if trial.epochs >= max(2, length / 3) and not _within(trial, probe, _NEAR, self._val):
                return f"far behind the best probe after {trial.epochs} of {length} epochs"
        if trial.role != "searched":
            return None
        rungs = Rungs(search, length)
        reason = None
        others = [other for other in trials if other.trial != trial.trial and other.epochs >= trial.epochs]
        for peer in (*others, trial):
            if (self._config(peer).backbone, self._config(peer).train_epochs) == (config.backbone, length):
                points = zip(map(self._goal.merit, peer.values), peer.history, strict=True)
                curve = [Point(merit, e.metrics["val_loss"], e.trainable_layers) for merit, e in points]
                reason = rungs.judge(curve[: trial.epochs])
        return reason
