"""The folder that `export` writes and `load_model` reads."""

import json
from typing import Any

import safetensors.torch

from thawtune.spaces.errors import InputError
from thawtune.trainables.inference.image_model import ImageModel, ModelCard
from thawtune.trainables.io.formats import VERSIONS, if_damaged, read_json
from thawtune.trainables.io.state_dicts import StateDict
from thawtune.trainables.io.storage import Folder, Location

WEIGHTS, CARD = "model.safetensors", "model.json"


def write_export(folder: Folder, card: ModelCard, weights: StateDict, origin: dict[str, Any]) -> None:
    tensors = {name: tensor.contiguous().clone() for name, tensor in weights.items()}
    folder.write(WEIGHTS, safetensors.torch.save(tensors, {"format": "pt"}))
    # Last, so that a folder with a card is whole.
    values = {"format": VERSIONS["export"], **card.model_dump(), "interpolation": "bilinear"}
    folder.write(CARD, json.dumps(values | {"origin": origin}, indent=1).encode())


def read_export(path: Location, factories: dict[str, Any]) -> ImageModel:
    folder = Folder(path)
    try:
        with if_damaged(InputError(f"{folder.location} is damaged. Export it again.")):
            card = ModelCard.model_validate(read_json(folder, CARD, "export"))
            weights = safetensors.torch.load(folder.read(WEIGHTS))
    except FileNotFoundError as error:
        raise InputError(f"{error} does not exist. Give a folder that `thawtune export` wrote.") from None
    return ImageModel(card, weights, factories)
