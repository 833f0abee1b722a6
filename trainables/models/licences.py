"""The licence that a model's publisher states for its weights."""

import os
from pathlib import Path

from thawtune.spaces.factories import is_factory
from thawtune.spaces.fit_space import CANDIDATES
from thawtune.trainables.models import hub
from thawtune.trainables.models.builder import is_torchvision

_CARD = "README.md"


def licence_of(name: str) -> str | None:
    if name in CANDIDATES:
        return "apache-2.0"
    if is_factory(name) or is_torchvision(name):  # torchvision states none for its weights
        return None
    if hub.is_hub_model(name):
        return _stated(hub.repository(name))
    import timm

    settings = timm.get_pretrained_cfg(name.lower().removeprefix("timm/"))
    return settings.license if settings else None


def _stated(place: str) -> str | None:
    import huggingface_hub as client
    from huggingface_hub.repocard import metadata_load

    repo, _, revision = place.partition("@")
    try:
        if os.path.isabs(place):
            file = os.path.join(place, _CARD)
        else:
            file = hub.cache_first(lambda: client.hf_hub_download(repo, _CARD, revision=revision or None))
        stated = metadata_load(Path(file)) or {}
    except Exception:  # the hub's client raises many kinds
        return None
    licence = stated.get("license_name") or stated.get("license")
    return ", ".join(map(str, licence)) if isinstance(licence, list) else licence and str(licence)
