"""A trial's wrong validation images, from its stored scores."""

from typing import TYPE_CHECKING, Any

import numpy as np

from thawtune.search.analysis.verdict import read_scores
from thawtune.search.store.records import Trial
from thawtune.search.store.validation_list import ValidationList
from thawtune.spaces.errors import SweepError

if TYPE_CHECKING:
    from thawtune.search.analysis.results import Results


def validation_list(results: "Results") -> ValidationList:
    """A run folder of an older release has none, and needs its data for one."""
    if (stored := ValidationList.read(results.folder.files)) is not None:
        return stored
    from thawtune.search.setup.resume import reopen_data

    return ValidationList.of(reopen_data(results.folder, results.record, decodes=False)[2].splits["val"])


def wrong_images(results: "Results", trial: Trial) -> list[dict[str, Any]]:
    if (scores := read_scores(results.folder.files, trial, "val")) is None:
        raise SweepError(
            f"The validation scores of {trial.name} are gone or damaged. See budgets.checkpoints."
        )
    wrong = scores.take(np.flatnonzero(~scores.right))
    classes = results.classes
    names = validation_list(results).names
    sure = None if wrong.ranked is None else wrong.confidence(len(classes))
    order = np.lexsort([-wrong.loss] + ([] if sure is None else [-sure]))
    return [
        {
            "path": results.folder.resolve_moved_path(names[wrong.ids[place]], results.record),
            "label": classes[wrong.labels[place]],
            "predicted": classes[wrong.predicted[place]],
            "probability": None if sure is None else float(sure[place]),
            "label_probability": float(np.exp(-wrong.loss[place])),
        }
        for place in order
    ]
