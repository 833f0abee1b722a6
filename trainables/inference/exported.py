"""The folder that `export` writes and `load_model` reads."""

import json
from typing import Any

import safetensors.torch

from thawtune.spaces.errors import InputError
from thawtune.trainables.inference.card import ModelCard
from thawtune.trainables.inference.image_model import ImageModel
from thawtune.trainables.inference.portable import CONFIG, WEIGHTS, model_files, transformers_weights
from thawtune.trainables.io.formats import VERSIONS, if_damaged, read_json
from thawtune.trainables.io.state_dicts import StateDict
from thawtune.trainables.io.storage import Folder, Location

CARD = "model.json"


def write_export(folder: Folder, card: ModelCard, weights: StateDict, origin: dict[str, Any]) -> None:
    for name, content in model_files(card, weights).items():
        folder.write(name, content)
    # Last, so that a folder with a card is whole.
    values = {"format": VERSIONS["export"], **card.model_dump(), "interpolation": card.framing.interpolation}
    folder.write(CARD, json.dumps(values | {"origin": origin}, indent=1).encode())


def read_export(path: Location, factories: dict[str, Any]) -> ImageModel:
    folder = Folder(path)
    try:
        with if_damaged(InputError(f"{folder.location} is damaged. Export it again.")):
            card = ModelCard.model_validate(read_json(folder, CARD, "export"))
            weights = safetensors.torch.load(content := folder.read(WEIGHTS))
            if card.library == "transformers":
                json.loads(config := folder.read(CONFIG))
                weights = transformers_weights({WEIGHTS: content, CONFIG: config})
    except FileNotFoundError as error:
        raise InputError(f"{error} does not exist. Give a folder that `thawtune export` wrote.") from None
    return ImageModel(card, weights, factories)
