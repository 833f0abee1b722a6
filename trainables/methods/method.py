"""The two ways to train a trial. The type of a config decides which one it gets."""

import functools
from typing import TYPE_CHECKING, Any, Protocol

from thawtune.spaces.config import Config, ProbeConfig, TunedConfig
from thawtune.spaces.plan import Plan
from thawtune.trainables.messages.job import Assignment
from thawtune.trainables.methods.cost import Cost, Timings
from thawtune.trainables.methods.probe.cost import KernelProbeCost, LinearProbeCost
from thawtune.trainables.methods.tune.cost import TuneCost
from thawtune.trainables.patches import importing_libraries

if TYPE_CHECKING:  # the driver asks only for costs, and so need not import torch
    from thawtune.trainables.methods.context import WorkerContext
    from thawtune.trainables.methods.learner import Learner


class Method(Protocol):
    def cost(self, timings: Timings) -> Cost:
        """Return what estimates the trial's time."""

    def learner(self, context: "WorkerContext", assignment: Assignment) -> "Learner":
        """Return what trains the trial on a worker."""


class Probe:
    def __init__(self, plan: Plan, config: ProbeConfig) -> None:
        self._plan = plan
        self._config = config

    def cost(self, timings: Timings) -> Cost:
        kind = KernelProbeCost if self._config.has_kernel_head else LinearProbeCost
        return kind(timings, self._plan, self._config)

    def learner(self, context: "WorkerContext", assignment: Assignment) -> "Learner":
        from thawtune.trainables.methods.probe.kernel_learner import KernelLearner
        from thawtune.trainables.methods.probe.linear_learner import LinearLearner

        kind = KernelLearner if self._config.has_kernel_head else LinearLearner
        return kind(context, self._config, assignment)


@functools.cache
def _tune_learner_class(runs_user_code: bool) -> Any:
    """Import Composer on first use. That takes seconds, and a worker that only probes never needs it."""
    with importing_libraries():
        from thawtune.trainables.methods.tune.lean_import import import_composer_for_images

        if not runs_user_code:  # which may want any part of Composer
            import_composer_for_images()
        from thawtune.trainables.methods.tune.learner import TuneLearner

    return TuneLearner


class Tune:
    def __init__(self, plan: Plan, config: TunedConfig) -> None:
        self._plan = plan
        self._config = config

    def cost(self, timings: Timings) -> Cost:
        return TuneCost(timings, self._plan, self._config)

    def learner(self, context: "WorkerContext", assignment: Assignment) -> "Learner":
        learner_class = _tune_learner_class(context.job.sweep.runs_user_code)
        return learner_class(context, self._plan, self._config, assignment)


_METHODS: dict[type[Config], Any] = {ProbeConfig: Probe, TunedConfig: Tune}


def method_of(plan: Plan) -> Method:
    return _METHODS[type(plan.config)](plan, plan.config)
