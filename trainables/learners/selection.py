"""Chooses the learner for a plan."""

import functools
from typing import Any

from thawtune.spaces.plan import Plan
from thawtune.trainables.learners.context import WorkerContext
from thawtune.trainables.learners.kernel_learner import KernelLearner
from thawtune.trainables.learners.learner import Learner
from thawtune.trainables.learners.probe_learner import ProbeLearner
from thawtune.trainables.messages.job import Assignment
from thawtune.trainables.patches import importing_libraries


@functools.cache
def _composer_learner_class() -> Any:
    """Import Composer on first use. That takes seconds, and a worker that only probes never needs it."""
    with importing_libraries():
        from thawtune.trainables.learners.composer_learner import ComposerLearner

    return ComposerLearner


def new_learner(context: WorkerContext, plan: Plan, assignment: Assignment) -> Learner:
    input_spec = context.job.sweep.input_spec(plan.config)._replace(with_val=assignment.with_val)
    if plan.config.has_kernel_head:
        return KernelLearner(context, plan, input_spec, assignment.microbatch, assignment.checks_flips)
    if plan.config.probe:
        return ProbeLearner(context, plan, input_spec, assignment.microbatch)
    return _composer_learner_class()(context, plan, input_spec, assignment.microbatch)
