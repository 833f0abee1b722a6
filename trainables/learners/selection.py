"""Chooses the learner for a plan."""

import functools
import gc
from typing import Any

from thawtune.spaces.plan import Plan
from thawtune.trainables.learners.context import WorkerContext
from thawtune.trainables.learners.learner import Learner
from thawtune.trainables.learners.probe_learner import ProbeLearner
from thawtune.trainables.messages.job import Assignment


@functools.cache
def _composer_learner_class() -> Any:
    """Import Composer on first use. That takes seconds, and a worker that only probes never needs it."""
    from thawtune.trainables.learners.composer_learner import ComposerLearner

    # Garbage is collected after every trial. It need not search the imported modules each time.
    gc.freeze()
    return ComposerLearner


def new_learner(context: WorkerContext, plan: Plan, assignment: Assignment) -> Learner:
    input_spec = context.job.sweep.input_spec(plan.config)._replace(with_val=assignment.with_val)
    if plan.config.probe:
        return ProbeLearner(context, plan, input_spec, assignment.microbatch, assignment.checks_flips)
    return _composer_learner_class()(context, plan, input_spec, assignment.microbatch)
