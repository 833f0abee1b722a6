"""Models from the Hugging Face hub or a folder: which library they are for, and timm's among them."""

import json
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from thawtune.spaces.errors import InputError
from thawtune.trainables.internals.hub_internals import is_known_to_be_missing
from thawtune.trainables.models.info import Architecture
from thawtune.trainables.patches import patched

T = TypeVar("T")
_PREFIXES = ("hf-hub:", "hf_hub:")
_INPUT_KEYS = ("mean", "std", "input_size", "fixed_input_size", "interpolation", "crop_pct", "crop_mode")
# The hub has this long to answer the first request.
_ANSWER_SECONDS = 5.0
# The hub is asked again only after this long.
_VERDICT_SECONDS = 60.0
_downloads: list[float] = []
_verdicts: dict[str, tuple[float, str | None]] = {}  # by endpoint: when it was asked, and why it failed


class HubUnreachableError(OSError):
    pass


def is_hub_model(name: str) -> bool:
    is_built_in = name.lower().startswith(("timm/", "torchvision/"))
    return name.lower().startswith(_PREFIXES) or ("/" in name and not is_built_in)


def repository(name: str) -> str:
    return name.partition(":")[2] if name.lower().startswith(_PREFIXES) else name


def download_seconds() -> float:
    """Return how long this process has spent on downloads that succeeded."""
    return sum(_downloads)


def _why_unreachable(endpoint: str) -> str | None:
    from huggingface_hub import get_session

    causes: list[str | None] = []

    def ask() -> None:
        try:
            status = get_session().head(endpoint, timeout=_ANSWER_SECONDS).status_code
            causes.append(f"HTTP {status}" if status in (429, 500, 502, 503, 504) else None)
        except Exception as error:  # the hub's client raises many kinds
            causes.append(type(error).__name__)

    # In a thread, since no timeout covers the look-up of a name.
    thread = threading.Thread(target=ask, daemon=True)
    thread.start()
    thread.join(_ANSWER_SECONDS)
    return causes[0] if causes else f"no answer in {_ANSWER_SECONDS:g} s"


def check_reachable() -> None:
    """Check with one quick request that the hub answers.

    The hub's own client takes 24 s for each file to give up on a refused connection, and over ten minutes
    on a server that accepts the connection and never answers.
    """
    from huggingface_hub import constants

    endpoint = constants.ENDPOINT
    if endpoint not in _verdicts or time.monotonic() - _verdicts[endpoint][0] > _VERDICT_SECONDS:
        cause = _why_unreachable(endpoint)
        _verdicts[endpoint] = time.monotonic(), cause
    if (cause := _verdicts[endpoint][1]) is not None:
        raise HubUnreachableError(f"{endpoint} cannot be reached ({cause})")


def cache_first(load: Callable[[], T]) -> T:
    """Load from the local cache first. With no network, the hub's client takes long to fall back on it."""
    from huggingface_hub import constants

    try:
        with patched(constants, HF_HUB_OFFLINE=True):
            return load()
    except OSError:
        if constants.HF_HUB_OFFLINE:
            raise
    check_reachable()
    began = time.monotonic()
    loaded = load()
    _downloads.append(time.monotonic() - began)
    return loaded


def has_file(place: str, file: str) -> bool:
    """Return whether a folder or a repository has the file. Raise if that cannot be found out."""
    from huggingface_hub import hf_hub_download
    from huggingface_hub.errors import RemoteEntryNotFoundError

    if os.path.isabs(place):
        return os.path.isfile(os.path.join(place, file))
    repo, _, revision = place.partition("@")
    if is_known_to_be_missing(repo, file, revision or None):
        return False
    try:
        cache_first(lambda: hf_hub_download(repo, file, revision=revision or None))
    except RemoteEntryNotFoundError:
        return False
    return True


def read_architecture(name: str) -> Architecture:
    from huggingface_hub import hf_hub_download

    place = repository(name)
    if os.path.isabs(place) and Path(place, "head.safetensors").exists():
        raise InputError(
            f"model: {name} has a kernel head, and lacks the layers after it. Export it again with --plain."
        )
    try:
        if os.path.isabs(place):
            file = Path(place, "config.json")
        else:
            repo, _, revision = place.partition("@")
            file = Path(cache_first(lambda: hf_hub_download(repo, "config.json", revision=revision or None)))
        config = json.loads(file.read_text("utf-8-sig"))
    except HubUnreachableError as error:
        raise InputError(f"model: {name} has not been downloaded, and {error}.") from None
    except Exception as error:  # the hub's client raises many kinds
        raise InputError(
            f"model: {name} is not a folder with a readable config.json, and none can be fetched from "
            f"Hugging Face ({type(error).__name__}). Check the name, the network and, for a private model, "
            "HF_TOKEN."
        ) from None
    if not isinstance(config, dict) or not config.keys() & {"architecture", "model_type"}:
        raise InputError(f"model: the config.json of {name} is neither timm's nor that of transformers.")
    return Architecture(library="timm" if "architecture" in config else "transformers", config=config)


def timm_architecture(model: Any) -> Architecture:
    """Return the architecture of a timm model that was built from its name."""
    settings = model.pretrained_cfg
    kept = {key: settings[key] for key in (*_INPUT_KEYS, "first_conv", "classifier") if key in settings}
    config = {"architecture": settings["architecture"], "pretrained_cfg": kept}
    return Architecture(library="timm", config=json.loads(json.dumps(config)))  # as it will be stored


def timm_model(source: str | None, config: dict[str, Any], classes: int, size: int) -> Any:
    """Build a timm model, with the weights of `source` if there is one."""
    import timm

    settings = config.get("pretrained_cfg", config)
    arguments = dict(config.get("model_args") or {})
    arguments |= {"num_classes": classes} | ({"img_size": size} if settings.get("fixed_input_size") else {})
    if source is not None:
        scheme = "local-dir" if os.path.isabs(source) else "hf-hub"
        return timm.create_model(f"{scheme}:{source}", pretrained=True, **arguments)
    inputs = {key: settings[key] for key in _INPUT_KEYS if key in settings}
    return timm.create_model(config["architecture"], pretrained_cfg_overlay=inputs, **arguments)
