"""The id by which the page's scripts look up a model at one image size."""

from thawtune.trainables.models.info import ModelInfo


def backbone_id(info: ModelInfo) -> str:
    return f"{info.name}@{info.image_size}"
