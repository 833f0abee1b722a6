"""The names of a checkpoint's files. Each file is deleted separately when it is no longer needed."""

from typing import Literal

CHECKPOINTS = "checkpoints"
# weights: what was scored, where it differs from the start. state: the rest that training needs to go on.
# val, test: what the weights made of each image. folds: the same for a probe's labelled images, each from a
# solution that has not seen it. plain: the held-out scores of the plain classifier beside a kernel head.
# known: a summary of the features that a kernel head reads, by which unknown images are told.
Part = Literal["weights", "state", "val", "test", "folds", "plain", "known"]


def checkpoint_file(checkpoint: str, part: Part) -> str:
    return f"{CHECKPOINTS}/{checkpoint}.{part}.safetensors"


def owner_name(sweep_id: str, trial: int | None) -> str:
    """Return the prefix of the names of a trial's checkpoints. `None` stands for the refit."""
    return f"{sweep_id[:8]}-{'refit' if trial is None else format(trial, '05')}"


def checkpoint_of(file: str) -> str:
    return file.partition("/")[2].partition(".")[0]
