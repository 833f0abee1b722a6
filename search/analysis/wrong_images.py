"""A trial's wrong validation images, from its stored scores."""

from typing import Any

from thawtune.search.store.records import SweepRecord, Trial
from thawtune.search.store.run_folder import RunFolder
from thawtune.search.store.stored_scores import read_scores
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
    names = validation_list(folder, record).names
    return [
        {"path": folder.resolve_moved_path(names[sample], record)} | description
        for sample, description in record.problem.mistakes(scores)
    ]
