"""Reads what a checkpoint made of each image."""

from dataclasses import replace

from thawtune.search.store.image_list import stored_groups
from thawtune.search.store.records import Trial
from thawtune.spaces.errors import DamagedFileError
from thawtune.trainables.io.checkpoint_names import Part, checkpoint_file
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.problems.registry import read_scores_file
from thawtune.trainables.problems.scores import Scores


def scores_in(folder: Folder, name: str) -> Scores | None:
    try:
        return read_scores_file(folder, name)
    except (FileNotFoundError, DamagedFileError):
        return None


def checkpoint_scores(folder: Folder, checkpoint: str, part: Part) -> Scores | None:
    return scores_in(folder, checkpoint_file(checkpoint, part))


def read_scores(folder: Folder, trial: Trial, part: Part) -> Scores | None:
    """Return the scores of a trial's best epoch, or None if they are gone."""
    scores = checkpoint_scores(folder, trial.best.checkpoint, part)
    if scores is None or (groups := stored_groups(folder, part)) is None:
        return scores
    return replace(scores, groups=groups[scores.ids])
