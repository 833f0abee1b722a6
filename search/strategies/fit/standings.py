"""Chooses a fit's next trial from the records and the time left, so that a resume needs nothing more."""

import math
import random
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from thawtune.search.store.records import Goal, Role, Trial, ranked
from thawtune.search.strategies.fit.configs import DEEP, EARLIER_SCHEDULE, LAST_BLOCKS, FitConfigs
from thawtune.search.strategies.fit.time_budget import TimeBudget
from thawtune.search.strategies.rungs import Point, Rungs
from thawtune.spaces.backbone import SizedModel
from thawtune.spaces.config import Config
from thawtune.spaces.plan import Plan
from thawtune.trainables.messages.job import FLIP_CHECK_IMAGES, Job

# The most that one trial may take, as a share of the budget.
_PROBE_SHARE = 0.6
_AUGMENTED_SHARE = 0.5
_NEAR = 1.5
_AS_GOOD = 1.1  # times the leader's error
_DRAWS = 40
_CROPS = (3, 2, 1)  # of each training image, that a teacher labels. More gain nothing.


class Proposal(NamedTuple):
    plan: Plan
    role: Role
    recipe: str | None = None


def _error(trial: Trial) -> float:
    value = trial.best.metrics[trial.goal.metric]
    return 1 - value if trial.goal.maximise else value


def _within(trial: Trial, leader: Trial, factor: float, images: int) -> bool:
    """Return whether the trial's error is at most `factor` times the leader's, plus the sampling error."""
    error = _error(leader)
    if leader.goal.metric in ("val_mae", "val_rmse"):  # which are in the user's units
        return _error(trial) <= factor * error + error / math.sqrt(images)
    return _error(trial) <= factor * error + math.sqrt(max(error, 1 / images) / images)


def _probe_loss(trial: Trial) -> float:
    """Return the loss on all labelled images, each held out. An earlier release's probe has no such loss."""
    metrics = trial.best.metrics
    return metrics.get("held_out_loss", metrics["val_loss"])


def _best_of(trials: Iterable[Trial], are_probes: bool) -> Trial | None:
    return next((trial for trial in ranked(trials) if (trial.role == "probe") == are_probes), None)


def flips_harm(trials: Iterable[Trial], images: int) -> bool | None:
    """Return whether flips cost the first probe more than chance would, by a sign test. None if unknown."""
    for trial in trials:
        if trial.history and "mirror_lost" in (metrics := trial.history[0].metrics):
            lost, won = (metrics[key] * images for key in ("mirror_lost", "mirror_won"))
            return lost - won > max(2.5 * math.sqrt(lost + won), 0.03 * images)
    return None


class Planner:
    def __init__(self, job: Job, goal: Goal, time_budget: TimeBudget) -> None:
        self._job = job
        self._goal = goal
        self._time_budget = time_budget
        self._costs = time_budget.costs
        self._val = len(job.catalog.splits["val"])
        # The models are in order of cost, and so are each model's sizes.
        self._sizes: dict[str, list[SizedModel]] = {}
        for info in sorted(job.models.values(), key=lambda info: sum(info.multiply_adds)):
            self._sizes.setdefault(info.name, []).append(info.sized_model)
        self._cheapest = next(iter(self._sizes.values()))[0]
        self._fit_choices: list[str | None] = job.sweep.full_space.extremes("fit")

    def flips_harm(self, trials: Iterable[Trial]) -> bool | None:
        """Return whether horizontal flips hurt accuracy, or None if that is not known yet."""
        return flips_harm(trials, min(self._val, FLIP_CHECK_IMAGES))

    def _first_probes(self, trials: Iterable[Trial]) -> list[Trial]:
        return [t for t in trials if self._is_scout(t) and self._model(t) == self._cheapest]

    def _is_scout(self, trial: Trial) -> bool:
        return trial.role == "probe" and not self._config(trial).is_distilled

    def _has_left_the_first_probes(self) -> bool:
        return len(self._first_probes(self._trials)) < len(self._trials)

    def chosen_fit(self, trials: Iterable[Trial]) -> str | None:
        """Return the resize mode whose probe of the cheapest model has the lowest loss."""
        probes = ranked(self._first_probes(trials))
        best = min(probes, key=_probe_loss, default=None)
        return self._fit_choices[0] if best is None else self._config(best).fit

    def next(self, trials: Sequence[Trial]) -> Proposal | None:
        """Return the next trial.

        None means that nothing useful fits the time, or that a result is awaited.
        """
        self._costs.learn(trials)
        self._trials = trials
        limit = self._time_budget.train_limit
        fit = self.chosen_fit(trials)
        self._configs = FitConfigs(self._job, self._goal.metric, limit, not self.flips_harm(trials), fit)
        # With more time there may be more images, on which all has to be tried again.
        self._peers = [trial for trial in trials if self._config(trial).train_limit == limit]
        self._peers = [trial for trial in self._peers if self._config(trial).fit == fit]
        self._ranked_peers = ranked(self._peers)
        self._seen = {self._costs.plan_of(trial).key for trial in trials}
        running = [trial for trial in trials if trial.status == "running"]
        self._search_seconds = self._time_budget.left - self._time_budget.reserve_for(
            [*ranked(trials)[:1], *running]
        )
        first = [self._probe(sizes[0]) for sizes in self._sizes.values()]
        first = [proposal for proposal in first if proposal.plan.key not in self._seen]
        inherited = [
            proposal for proposal in self._from_earlier_model() if proposal.plan.key not in self._seen
        ]
        first = inherited + first
        if first and not running and not ranked(trials):
            return first[0]  # however short the time, there has to be a result
        for proposal in inherited:
            if self._fits(proposal.plan):
                return proposal
        if len(self._fit_choices) > 1 and not self._has_left_the_first_probes():
            for other in self._fit_choices:
                proposal = Proposal(self._job.plan(self._configs.probe(self._cheapest, other)), "probe")
                if self._fits(proposal.plan):
                    return proposal
            if running:  # all that follows depends on their scores
                return None
        return self._best_next(running)

    def _best_next(self, running: Sequence[Trial]) -> Proposal | None:
        probes = [proposal for proposal in self._probes() if self._fits(proposal.plan)]
        if self._job.teacher is not None:
            # Tuning waits, since the time that it sets aside for its refit would leave none for the teacher.
            if probes or any(map(self._is_scout, running)):
                return min(probes, key=self._priority, default=None)
            if (distilled := self._distilled(self._job.teacher.sized_model)) is not None:
                return distilled
        proposals = probes + [proposal for proposal in self._recipes() if self._fits(proposal.plan)]
        return min(proposals, key=self._priority, default=None) or self._searched()

    def _priority(self, proposal: Proposal) -> tuple[int, bool, float]:
        """Return a sort key: the cheapest models' first trials, then the leading model, probes, low cost."""
        config = proposal.plan.config
        firsts = [sizes[0] for sizes in self._sizes.values()]
        sized = self._job.sized_model(config)
        is_probe = proposal.role == "probe"
        is_required = sized in firsts[:2] if is_probe else sized == firsts[0]
        leaders = list(dict.fromkeys(self._config(trial).model for trial in self._ranked_peers))
        place = leaders.index(config.model) if config.model in leaders else 0
        return -1 if is_required else place, not is_probe, self._costs.total(proposal.plan)

    def _config(self, trial: Trial) -> Config:
        return self._costs.plan_of(trial).config

    def _model(self, trial: Trial) -> SizedModel:
        return self._job.sized_model(self._config(trial))

    def _fits(self, plan: Plan, share: float = 1.0) -> bool:
        most = min(self._search_seconds, share * self._time_budget.budget)
        return plan.key not in self._seen and self._time_budget.allows(plan, most)

    def _probe(self, sized: SizedModel) -> Proposal:
        return Proposal(self._job.plan(self._configs.probe(sized)), "probe")

    def _probed(self, model: str) -> list[SizedModel]:
        """Return the model's sizes that have a kernel head, best first. Loss decides, as it is less noisy."""
        probes = [t for t in self._ranked_peers if self._config(t).has_kernel_head and self._is_scout(t)]
        probes = [t for t in probes if self._config(t).model == model]
        return [self._model(t) for t in sorted(probes, key=_probe_loss)]

    def _is_near_the_lead(self, trials: Iterable[Trial]) -> bool:
        return any(_within(trial, self._ranked_peers[0], _NEAR, self._val) for trial in trials)

    def _is_competitive(self, model: str) -> bool:
        return self._is_near_the_lead(
            trial for trial in self._ranked_peers if self._config(trial).model == model
        )

    def _probes(self) -> Iterator[Proposal]:
        """Yield probes of the two cheapest models, and of larger sizes and models while those gain."""
        are_pinned = self._job.sweep.full_space.has("image_size")  # and so are there to be tried
        for place, (model, sizes) in enumerate(self._sizes.items()):
            if probed := self._probed(model):
                step = max(map(sizes.index, probed)) + 1
                is_wanted = are_pinned or (probed[0] == sizes[step - 1] and self._is_competitive(model))
            else:
                step = 0
                is_wanted = self._is_near_the_lead(t for t in self._ranked_peers if t.role == "probe")
            if step == 0 and place < 2:
                yield self._probe(sizes[0])
            elif is_wanted and step < len(sizes):
                proposal = self._probe(sizes[step])
                if self._fits(proposal.plan, _PROBE_SHARE):
                    yield proposal

    def _from_earlier_model(self) -> Iterator[Proposal]:
        """Yield the trials that go on from an earlier model. They come before all others."""
        earlier = self._job.earlier
        if earlier is None or earlier.sized_model not in self._job.models:
            return
        fresh = self._configs.probe(earlier.sized_model)
        if earlier.keeps_head and earlier.has_kernel_head:
            yield Proposal(self._job.plan(fresh.model_copy(update={"keep_head": True})), "probe")
        yield Proposal(self._job.plan(fresh), "probe")
        if earlier.keeps_head and not earlier.has_kernel_head:
            yield Proposal(self._job.plan(fresh.model_copy(update={"probe": True})), "probe")
        is_tried = any(trial.recipe == EARLIER_SCHEDULE for trial in self._peers)
        if not is_tried and not self._job.sweep.full_space.has("probe"):
            for plan in map(self._job.plan, self._configs.earlier_schedules(earlier)):
                yield Proposal(plan, "recipe", EARLIER_SCHEDULE)

    def _distilled(self, teacher: SizedModel) -> Proposal | None:
        """Return the best probe of a model near the lead, taught on as many images as the time allows."""
        taught = {self._config(trial).model for trial in self._peers if self._config(trial).is_distilled}
        if any(self._config(trial).is_distilled for trial in self._peers if trial.status == "running"):
            return None  # the next one will find the teacher's features in the cache
        unlabelled = len(self._job.unlabelled or ())
        train = self._costs.images("train", self._time_budget.train_limit)
        counts = [unlabelled + crops * train for crops in _CROPS] + [
            unlabelled // 2**step for step in range(6)
        ]
        for model in dict.fromkeys(self._config(trial).model for trial in self._ranked_peers):
            students = [sized for sized in self._probed(model)[:1] if sized != teacher]
            if model in taught or not students or not self._is_competitive(model):
                continue
            for count in filter(None, counts):
                plan = self._job.plan(self._configs.probe(students[0]).model_copy(update={"distil": count}))
                if self._fits(plan, _PROBE_SHARE):
                    return Proposal(plan, "probe")
        return None

    def _recipes(self) -> Iterator[Proposal]:
        """Yield a recipe for each backbone whose probe is near the lead: at its first and its best size."""
        awaits_flip_check = self.flips_harm(self._trials) is None and any(t.is_open for t in self._trials[:1])
        if self._job.sweep.full_space.has("probe") or awaits_flip_check:
            return
        for model, sizes in self._sizes.items():
            for sized in dict.fromkeys([sizes[0], *self._probed(model)[:1]]):
                own = [trial for trial in self._ranked_peers if self._model(trial) == sized]
                is_best = bool(own) and own[0] is self._ranked_peers[0]
                is_due = (sized == sizes[0] or is_best) and self._is_near_the_lead(own)
                proposal = self._next_recipe(sized) if is_due else None
                if proposal is not None:
                    yield proposal

    def _next_recipe(self, sized: SizedModel) -> Proposal | None:
        """Return a recipe not yet tried. With BatchNorm, only the deep one can match a kernel head."""
        tried = {trial.recipe for trial in self._peers if self._model(trial) == sized}
        names = [DEEP] if self._job.models[sized].layers.has_batch_norm else [LAST_BLOCKS, DEEP]
        for name in names:
            proposal = None if name in tried else self._recipe(sized, name)
            if proposal is not None:
                return proposal
        return None

    def _recipe(self, sized: SizedModel, name: str) -> Proposal | None:
        is_pinned = self._job.sweep.full_space.has("augment") and name != DEEP
        for plan in map(self._job.plan, self._configs.recipes(sized, name)):
            is_plain = plan.config.augment == "none" and name != DEEP
            if self._fits(plan, 1 if is_plain or is_pinned else _AUGMENTED_SHARE):
                return Proposal(plan, "recipe", name)
        return None

    def tuning_gains_nothing(self, trials: Sequence[Trial]) -> bool:
        """Return whether the best tuned trial that has ended scores no better than the best probe.

        It is never so where the user has asked for a search, by a number of trials or a key to vary.
        """
        sweep = self._job.sweep
        varied = sweep.full_space.tuned.keys() - {"model", "image_size", "fit"}
        if sweep.search.trials is not None or varied:
            return False
        ended = [trial for trial in trials if trial.status != "running"]
        probe = _best_of(ended, are_probes=True)
        tuned = _best_of(ended, are_probes=False)
        if probe is None or tuned is None or tuned.place == 0:
            return False
        return _error(tuned) >= _error(probe)

    def _searched(self) -> Proposal | None:
        """Return a change to the best tuned trial, or sometimes to that of a model which is as good."""
        searched = [trial for trial in self._trials if trial.role == "searched"]
        tuned = [trial for trial in self._ranked_peers if trial.role != "probe" and trial.status != "running"]
        if not tuned or len(searched) >= self._job.sweep.search.trial_limit:
            return None
        if self.tuning_gains_nothing(self._trials):
            return None
        best = list({self._model(trial): trial for trial in reversed(tuned)}.values())
        best = [trial for trial in ranked(best) if _within(trial, tuned[0], _AS_GOOD, self._val)]
        # Failing those, the last seconds go to the next best and then to the cheapest.
        rest = [trial for trial in tuned if trial not in best][:1]
        rest.append(min(tuned, key=lambda trial: self._costs.forward(self._model(trial))))
        rng = random.Random(f"{self._job.sweep.seed} {len(self._trials)}")
        if len(best) > 1 and len(searched) % 3 == 2:
            best.insert(0, best.pop(rng.randrange(1, len(best))))
        for parent in [self._config(trial) for trial in (*best, *rest)]:
            is_first = not any(self._model(trial) == self._job.sized_model(parent) for trial in searched)
            for draw in range(_DRAWS):
                config = self._configs.changed(parent, rng, is_first and draw < 6)
                if config is not None and self._fits(plan := self._job.plan(config)):
                    return Proposal(plan, "searched")
        return None

    def _is_hopeless(self, trial: Trial, length: int, trials: Sequence[Trial]) -> bool:
        """Return whether the trial is far behind the best probe, and unlikely to catch up.

        Tuning gains most in its last epochs. So it gets more of them where its own backbone's probe is good.
        """
        best = _best_of(trials, are_probes=True)
        if best is None or trial.epochs < 2 or _within(trial, best, _NEAR, self._val):
            return False
        own = _best_of(
            (other for other in trials if self._model(other) == self._model(trial)), are_probes=True
        )
        is_promising = own is None or _within(own, best, _NEAR, self._val)
        return trial.epochs >= 2 * length / 3 or not is_promising

    def why_stop(self, trial: Trial, trials: Sequence[Trial]) -> str | None:
        """Return why a trial is pruned now, if it is. Trials of one model, size and length share rungs."""
        config = self._config(trial)
        search = self._job.sweep.search
        length = config.length(self._job.sweep.epochs)
        if search.pruner == "none" or trial.epochs >= length:
            return None
        if self._is_hopeless(trial, length, trials):
            return f"far behind the best probe after {trial.epochs} of {length} epochs"
        if trial.role != "searched":
            return None
        rungs = Rungs(search, length)
        reason = None
        others = [other for other in trials if other.trial != trial.trial and other.epochs >= trial.epochs]
        for peer in (*others, trial):
            if self._model(peer) == self._model(trial) and self._config(peer).train_epochs == length:
                points = zip(map(self._goal.merit, peer.values), peer.history, strict=True)
                curve = [Point(merit, e.metrics["val_loss"], e.trainable_layers) for merit, e in points]
                reason = rungs.judge(curve[: trial.epochs])
        return reason
