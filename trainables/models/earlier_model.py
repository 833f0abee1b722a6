"""What a sweep knows of the export that it starts from."""

from pydantic import BaseModel

from thawtune.spaces.backbone import SizedModel
from thawtune.spaces.config import Config, ProbeConfig, Value
from thawtune.trainables.models.info import INPUTS

# `head` has its kernel head, if any. `typical` has features like those of its training images, for each tap.
EARLIER_HEAD = f"{INPUTS}/earlier.head.safetensors"


def earlier_scores_file(split: str) -> str:
    return f"{INPUTS}/earlier.{split}.safetensors"


class EarlierModel(BaseModel, frozen=True):
    model: str
    image_size: int
    digest: str  # of its weights and its images
    known: tuple[int, ...]  # the places of the new outputs that it has too
    schedule: dict[str, Value] | None  # its config, if it was tuned
    is_tuned: bool  # its backbone is not the pretrained one
    has_kernel_head: bool
    keeps_head: bool  # the data lacks images that it has learnt from, so a new head would forget them

    @property
    def sized_model(self) -> SizedModel:
        return SizedModel(self.model, self.image_size)

    def is_continued_by(self, config: Config) -> bool:
        """Return whether a trial's model holds some of what the earlier model has learnt."""
        if config.model != self.model:
            return False
        keeps_head = isinstance(config, ProbeConfig) and config.keep_head
        uses_classifier = not self.has_kernel_head and not config.has_kernel_head
        return self.is_tuned or keeps_head or uses_classifier

    def gives_classifier(self, model: str) -> bool:
        """Return whether a model's starting classifier has the earlier model's rows."""
        return model == self.model and not self.has_kernel_head
