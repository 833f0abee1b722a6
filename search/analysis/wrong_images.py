"""A trial's wrong validation images, from its stored scores."""

from typing import Any

import numpy as np

from thawtune.search.analysis.verdict import read_scores
from thawtune.search.store.records import SweepRecord, Trial
from thawtune.search.store.run_folder import RunFolder
from thawtune.search.store.validation_list import ValidationList
from thawtune.spaces.errors import SweepError


def validation_list(folder: RunFolder, record: SweepRecord) -> ValidationList:
    """Return the sweep's validation images. If the run folder has no list of them, the data is read."""
    stored = ValidationList.read(folder.files)
    if stored is not None:
        return stored
    from thawtune.search.setup.resume import reopen_data

    _, _, catalog = reopen_data(folder, record, decodes=False)
    return ValidationList.of(catalog.splits["val"])


def wrong_images(folder: RunFolder, record: SweepRecord, trial: Trial) -> list[dict[str, Any]]:
    scores = read_scores(folder.files, trial, "val")
    if scores is None:
        raise SweepError(
            f"The validation scores of {trial.name} are gone or damaged. See budgets.checkpoints."
        )
    wrong = scores.take(np.flatnonzero(~scores.right))
    classes = record.classes
    names = validation_list(folder, record).names
    confidence = None if wrong.ranked is None else wrong.confidence(len(classes))
    order = np.lexsort([-wrong.loss] + ([] if confidence is None else [-confidence]))
    return [
        {
            "path": folder.resolve_moved_path(names[wrong.ids[place]], record),
            "label": classes[wrong.labels[place]],
            "predicted": classes[wrong.predicted[place]],
            "probability": None if confidence is None else float(confidence[place]),
            "label_probability": float(np.exp(-wrong.loss[place])),
        }
        for place in order
    ]
