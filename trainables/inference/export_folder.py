"""The folder that `export` writes and `load_model` reads."""

import contextlib
import functools
import json
import os
from collections.abc import Iterator
from typing import Any

import safetensors.torch

from thawtune.spaces.data_version import DataVersion
from thawtune.spaces.errors import InputError
from thawtune.spaces.factories import is_placeholder
from thawtune.spaces.private_paths import is_hidden, with_hidden_paths, with_recalled_paths
from thawtune.spaces.resize import CENTRE_SQUARE
from thawtune.trainables.backend.onnx_runner import has_onnx
from thawtune.trainables.data.seen_images import SEEN_IMAGES, SeenImages
from thawtune.trainables.inference.image_model import ImageModel
from thawtune.trainables.inference.kernel_files import kernel_model_files, read_kernel_model
from thawtune.trainables.inference.library_files import CONFIG, WEIGHTS, model_files, transformers_weights
from thawtune.trainables.inference.model_card import ModelCard
from thawtune.trainables.inference.onnx_file import ONNX, onnx_digest
from thawtune.trainables.inner_layers.known_images import StoredCheck
from thawtune.trainables.io.formats import VERSIONS, if_damaged, read_json
from thawtune.trainables.io.state_dicts import StateDict
from thawtune.trainables.io.storage import Folder, Location

CARD = "model.json"
UNKNOWN = "unknown.safetensors"


def write_export(folder: Folder, card: ModelCard, weights: StateDict, origin: dict[str, Any]) -> None:
    files = kernel_model_files(card, weights) if card.kernel_head else model_files(card, weights)
    for name, content in files.items():
        folder.write(name, content)
    # Last, so that a folder with a card is whole.
    values = {"format": VERSIONS["export"], **with_hidden_paths(card.model_dump())}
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


def stored_seen_images(folder: Folder) -> SeenImages | None:
    with if_damaged(InputError(f"{folder / SEEN_IMAGES} is damaged. Delete it, or export the model again.")):
        return SeenImages.read(folder)


def _migrated(card: dict[str, Any]) -> dict[str, Any]:
    """Bring the model.json of an earlier release up to the current format."""
    if card["format"] >= 4:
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


def _stored_onnx(folder: Folder, digest: str) -> bytes | None:
    """Return None if the file is gone, is not the one that was exported, or cannot be run here."""
    with contextlib.suppress(FileNotFoundError):
        if has_onnx() and onnx_digest(content := folder.read(ONNX)) == digest:
            return content
    return None


@contextlib.contextmanager
def _reading(folder: Folder) -> Iterator[None]:
    try:
        with if_damaged(InputError(f"{folder.location} is damaged. Export it again.")):
            yield
    except FileNotFoundError as error:
        raise InputError(f"{error} does not exist. Give a folder that `thawtune export` wrote.") from None


def read_card(folder: Folder) -> ModelCard:
    with _reading(folder):
        values = with_recalled_paths(_migrated(read_json(folder, CARD, "export")))
        if is_hidden(values.get("code_folder")):
            values["code_folder"] = None
        if is_hidden(values["model"]):  # which counts as a folder that is gone
            values["model"] = os.path.join(os.sep, values["model"])
        return ModelCard.model_validate(values)


def read_weights(folder: Folder, card: ModelCard) -> StateDict:
    with _reading(folder):
        return _read_weights(folder, card)


def read_unknown_check(folder: Folder, card: ModelCard) -> StoredCheck | None:
    if card.unknown is None:
        return None
    with _reading(folder):
        return StoredCheck(card.unknown, safetensors.torch.load(folder.read(UNKNOWN)))


def read_export(path: Location, factories: dict[str, Any], trust_code: bool) -> ImageModel:
    folder = Folder(path)
    card = read_card(folder)
    if not trust_code:
        _check_needs_no_import(card, factories, folder.location)
    model = ImageModel(
        card,
        read_weights(folder, card),
        factories,
        read_seen_images=functools.partial(stored_seen_images, folder),
        read_onnx=None if card.onnx is None else functools.partial(_stored_onnx, folder, card.onnx.digest),
    )
    if (check := read_unknown_check(folder, card)) is not None:
        model.set_unknown_check(check)
    return model
