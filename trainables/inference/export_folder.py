"""The folder that `export` writes and `load_model` reads."""

import functools
import json
from typing import Any

import safetensors.torch

from thawtune.spaces.data_version import DataVersion
from thawtune.spaces.errors import InputError
from thawtune.spaces.factories import is_placeholder
from thawtune.spaces.resize import CENTRE_SQUARE
from thawtune.trainables.inference.image_model import ImageModel
from thawtune.trainables.inference.kernel_files import kernel_model_files, read_kernel_model
from thawtune.trainables.inference.library_files import CONFIG, WEIGHTS, model_files, transformers_weights
from thawtune.trainables.inference.model_card import ModelCard
from thawtune.trainables.inference.seen_images import SEEN_IMAGES, SeenImages
from thawtune.trainables.io.formats import VERSIONS, if_damaged, read_json
from thawtune.trainables.io.state_dicts import StateDict
from thawtune.trainables.io.storage import Folder, Location

CARD = "model.json"


def write_export(folder: Folder, card: ModelCard, weights: StateDict, origin: dict[str, Any]) -> None:
    files = kernel_model_files(card, weights) if card.kernel_head else model_files(card, weights)
    for name, content in files.items():
        folder.write(name, content)
    # Last, so that a folder with a card is whole.
    values = {"format": VERSIONS["export"], **card.model_dump()}
    folder.write(CARD, json.dumps(values | {"origin": origin}, indent=1).encode())


def _check_needs_no_import(card: ModelCard, given: dict[str, Any], location: str) -> None:
    """Refuse an export that would import code. A factory that the caller passes needs no import."""
    for key, name in card.factories.items():
        if not is_placeholder(name) and not (given.get(name) or given.get(key)):
            folder = f" from {card.code_folder!r} or" if card.code_folder else " from"
            raise InputError(
                f"{location} needs the module {name.partition(':')[0]!r}, which would be imported{folder} "
                "Python's path and run. If you trust this export, add --trust-code, or in Python "
                "trust_code=True."
            )


def _stored_seen_images(folder: Folder) -> SeenImages | None:
    with if_damaged(InputError(f"{folder / SEEN_IMAGES} is damaged. Delete it, or export the model again.")):
        return SeenImages.read(folder)


def _migrated(card: dict[str, Any]) -> dict[str, Any]:
    """Bring the model.json of an earlier release up to the current format."""
    if card["format"] == VERSIONS["export"]:
        return card
    return card | {
        "problem": {"task": "multiclass", "classes": card["classes"]},
        "resize": card.get("framing", CENTRE_SQUARE),
        "rules": DataVersion.V2,
    }


def _read_weights(folder: Folder, card: ModelCard) -> StateDict:
    if card.kernel_head is not None:
        return read_kernel_model(folder, card.kernel_head)
    content = folder.read(WEIGHTS)
    weights = safetensors.torch.load(content)
    if card.library == "transformers":
        return transformers_weights(content, json.loads(folder.read(CONFIG)), len(card.classes))
    return weights


def read_export(path: Location, factories: dict[str, Any], trust_code: bool) -> ImageModel:
    folder = Folder(path)
    try:
        with if_damaged(InputError(f"{folder.location} is damaged. Export it again.")):
            card = ModelCard.model_validate(_migrated(read_json(folder, CARD, "export")))
            if not trust_code:
                _check_needs_no_import(card, factories, folder.location)
            weights = _read_weights(folder, card)
    except FileNotFoundError as error:
        raise InputError(f"{error} does not exist. Give a folder that `thawtune export` wrote.") from None
    return ImageModel(card, weights, factories, functools.partial(_stored_seen_images, folder))
