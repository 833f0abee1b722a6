"""Checks the scheduler, searcher and callbacks that a user passes, and gives them the sweep's settings."""

from collections.abc import Iterable
from typing import Any

from ray import tune
from ray.tune import schedulers
from ray.tune.search import Repeater, Searcher

from thawtune.search.store.records import Goal
from thawtune.search.tune.pruner import Pruner
from thawtune.spaces.domain import Choice, Domain
from thawtune.spaces.errors import InputError
from thawtune.spaces.sweep import Sweep
from thawtune.trainables.internals import ray_internals

_CHANGES_CONFIGS = "it changes a running trial's config, and a trial's plan is fixed when it starts"
_REFUSED = {
    schedulers.PopulationBasedTraining: _CHANGES_CONFIGS,
    schedulers.PopulationBasedTrainingReplay: _CHANGES_CONFIGS,
    schedulers.ResourceChangingScheduler: "all trials get the sweep's `resources`",
    schedulers.HyperBandScheduler: "its brackets cannot be rebuilt on a resume. Use ASHAScheduler",
    Repeater: "a config gives the same result every time",
}


def tune_id(sweep_id: str, number: int) -> str:
    return f"{sweep_id[:8]}_{number:05}"


def memory_of(part: object) -> dict[str, Any]:
    """Return what a part has been told. It stays with the object, which may be passed again to `resume`."""
    return vars(part).setdefault("_thawtune_memory", {})


def tune_domain(domain: Domain) -> Any:
    if isinstance(domain, Choice):
        return domain.values[0] if len(domain.values) == 1 else tune.choice(list(domain.values))
    if domain.whole:  # Tune leaves out the upper end
        return (tune.lograndint if domain.log else tune.randint)(int(domain.min), int(domain.max) + 1)
    return (tune.loguniform if domain.log else tune.uniform)(domain.min, domain.max)


def check_kind(argument: str, part: Any, kind: type) -> None:
    if not isinstance(part, kind):
        raise InputError(f"{argument}: give an instance of Ray Tune's {kind.__name__}; got {part!r}.")
    for refused, reason in _REFUSED.items():
        if isinstance(part, refused):
            raise InputError(f"{argument}: {type(part).__name__} cannot run in a sweep, as {reason}.")


def _missing(argument: str, part: Any, goal: Goal) -> tuple[str | None, str | None]:
    """Return the sweep's metric and mode where the part lacks them. Tune refuses to set them twice."""
    judged = part.goal if isinstance(part, Pruner) else None
    metric, mode = ray_internals.metric_and_mode(part)
    own = (judged.metric, judged.mode) if judged else (metric or goal.metric, mode or goal.mode)
    if own != (goal.metric, goal.mode):
        raise InputError(
            f"{argument}: it has metric {own[0]} and mode {own[1]}, but the sweep has {goal.metric} and "
            f"{goal.mode}. Make them agree, or change search.metric."
        )
    return None if metric else goal.metric, None if mode else goal.mode


def set_up_scheduler(scheduler: Any, goal: Goal) -> None:
    check_kind("scheduler", scheduler, schedulers.TrialScheduler)
    # Tune's schedulers would never stop a trial whose results lack it.
    if ray_internals.time_attribute(scheduler) not in (None, "training_iteration", "time_total_s"):
        raise InputError("scheduler: its time_attr must be training_iteration or time_total_s.")
    scheduler.set_search_properties(*_missing("scheduler", scheduler, goal))


def set_up_searcher(searcher: Any, sweep: Sweep, goal: Goal) -> None:
    check_kind("searcher", searcher, Searcher)
    inner = getattr(searcher, "searcher", searcher)  # under a ConcurrencyLimiter
    tuned = sweep.full_space.tuned
    check_kind("searcher", inner, Searcher)
    missing = _missing("searcher", inner, goal)
    if sweep.search.algorithm == "grid" or not tuned:
        raise InputError("searcher: the sweep is a grid or a single config, which leaves nothing to choose.")
    if memory_of(searcher).get("space") != tuned:
        if ray_internals.has_space(inner):
            raise InputError("searcher: it has a space already. Pass a new one without; it gets the sweep's.")
        searcher.set_search_properties(*missing, {key: tune_domain(domain) for key, domain in tuned.items()})
        memory_of(searcher)["space"] = tuned


def set_up_parts(sweep: Sweep, goal: Goal, scheduler: Any, searcher: Any, callbacks: Iterable[Any]) -> None:
    for callback in callbacks:
        check_kind("tune_callbacks", callback, tune.Callback)
    if scheduler is not None:
        set_up_scheduler(scheduler, goal)
    if searcher is not None:
        set_up_searcher(searcher, sweep, goal)
