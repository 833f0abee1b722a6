"""The files of a checkpoint, which are dropped one by one as they lose their use."""

from typing import Literal

CHECKPOINTS = "checkpoints"
# weights: what was scored, where it differs from the start. state: the rest that training needs to go on.
# val, test: what the weights made of each image.
Part = Literal["weights", "state", "val", "test"]


def checkpoint_file(checkpoint: str, part: Part) -> str:
    return f"{CHECKPOINTS}/{checkpoint}.{part}.safetensors"
