"""Reads what a checkpoint made of each image."""

from dataclasses import replace

import numpy as np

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


def with_groups(scores: Scores | None, groups: np.ndarray | None) -> Scores | None:
    """`groups` has a number for each sample id."""
    return scores if scores is None or groups is None else replace(scores, groups=groups[scores.ids])


def read_scores(folder: Folder, trial: Trial, part: Part) -> Scores | None:
    """Return the scores of a trial's best epoch, or None if they are gone."""
    return with_groups(checkpoint_scores(folder, trial.best.checkpoint, part), stored_groups(folder, part))
