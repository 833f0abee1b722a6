"""Models from the Hugging Face hub or a folder: which library they are for, and timm's among them."""

import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from thawtune.spaces.errors import InputError
from thawtune.trainables.models.info import Architecture
from thawtune.trainables.patching import patched

T = TypeVar("T")
_PREFIXES = ("hf-hub:", "hf_hub:")
_INPUT_KEYS = ("mean", "std", "input_size", "fixed_input_size", "interpolation", "crop_pct", "crop_mode")
_downloads: list[float] = []


def is_hub_model(name: str) -> bool:
    is_built_in = name.lower().startswith(("timm/", "torchvision/"))
    return name.lower().startswith(_PREFIXES) or ("/" in name and not is_built_in)


def repository(name: str) -> str:
    return name.partition(":")[2] if name.lower().startswith(_PREFIXES) else name


def download_seconds() -> float:
    """How long this process has spent on downloads that succeeded."""
    return sum(_downloads)


def cache_first(load: Callable[[], T]) -> T:
    """With no network, the hub's client would try for a long time before it took the files that it has."""
    from huggingface_hub import constants

    try:
        with patched(constants, HF_HUB_OFFLINE=True):
            return load()
    except OSError:
        if constants.HF_HUB_OFFLINE:
            raise
    began, loaded = time.monotonic(), load()
    _downloads.append(time.monotonic() - began)
    return loaded


def read_architecture(name: str) -> Architecture:
    from huggingface_hub import hf_hub_download

    place = repository(name)
    try:
        if os.path.isabs(place):
            file = Path(place, "config.json")
        else:
            repo, _, revision = place.partition("@")
            file = Path(cache_first(lambda: hf_hub_download(repo, "config.json", revision=revision or None)))
        config = json.loads(file.read_text("utf-8-sig"))
    except Exception as error:  # the hub's client raises many kinds
        raise InputError(
            f"model: {name} is no folder with a readable config.json, and none can be fetched from Hugging "
            f"Face ({type(error).__name__}). Check the name, the network and, for a private model, HF_TOKEN."
        ) from None
    if not isinstance(config, dict) or not config.keys() & {"architecture", "model_type"}:
        raise InputError(f"model: the config.json of {name} is neither timm's nor that of transformers.")
    return Architecture(library="timm" if "architecture" in config else "transformers", config=config)


def timm_model(source: str | None, config: dict[str, Any], classes: int, size: int) -> Any:
    """With the weights of `source`, if there is one."""
    import timm

    settings, arguments = config.get("pretrained_cfg", config), dict(config.get("model_args") or {})
    arguments |= {"num_classes": classes} | ({"img_size": size} if settings.get("fixed_input_size") else {})
    if source is not None:
        scheme = "local-dir" if os.path.isabs(source) else "hf-hub"
        return timm.create_model(f"{scheme}:{source}", pretrained=True, **arguments)
    inputs = {key: settings[key] for key in _INPUT_KEYS if key in settings}
    return timm.create_model(config["architecture"], pretrained_cfg_overlay=inputs, **arguments)
