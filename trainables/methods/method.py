"""Chooses the learner for a plan."""

import functools
from typing import Any

from thawtune.spaces.plan import Plan
from thawtune.trainables.messages.job import Assignment
from thawtune.trainables.methods.context import WorkerContext
from thawtune.trainables.methods.learner import Learner
from thawtune.trainables.methods.probe.kernel_learner import KernelLearner
from thawtune.trainables.methods.probe.linear_learner import LinearLearner
from thawtune.trainables.patches import importing_libraries


@functools.cache
def _composer_learner_class() -> Any:
    """Import Composer on first use. That takes seconds, and a worker that only probes never needs it."""
    with importing_libraries():
        from thawtune.trainables.methods.tune.learner import TuneLearner

    return TuneLearner


def new_learner(context: WorkerContext, plan: Plan, assignment: Assignment) -> Learner:
    input_spec = context.job.sweep.input_spec(plan.config)._replace(with_val=assignment.with_val)
    if plan.config.has_kernel_head:
        return KernelLearner(context, plan, input_spec, assignment.microbatch, assignment.checks_flips)
    if plan.config.probe:
        return LinearLearner(context, plan, input_spec, assignment.microbatch)
    return _composer_learner_class()(context, plan, input_spec, assignment.microbatch)
