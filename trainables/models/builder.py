"""Builds timm's, torchvision's, Hugging Face's and users' models."""

import contextlib
import json
import os
import random
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import torch
from torch import nn

from thawtune.spaces.config import TrialConfig
from thawtune.spaces.errors import InputError, SizeError, suggest
from thawtune.trainables.internals.torch_internals import BatchNorm
from thawtune.trainables.models import hub, hugging_face, input_format
from thawtune.trainables.models.classifier import Classifier
from thawtune.trainables.models.info import Architecture
from thawtune.trainables.models.weights_file import resample_positions

TORCHVISION = "torchvision/"


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the CPU's generators until the block ends, then restore the caller's own sequences."""
    python = random.getstate()
    numpy = np.random.get_state()
    with torch.random.fork_rng(devices=[]):
        random.seed(seed)
        np.random.seed(seed)
        torch.default_generator.manual_seed(seed)
        try:
            yield
        finally:
            random.setstate(python)
            np.random.set_state(numpy)


def is_composer_model(model: nn.Module) -> bool:
    return any(kind.__name__ == "ComposerModel" for kind in type(model).__mro__)


def forward_of(model: nn.Module) -> Callable[[torch.Tensor], Any]:
    """Return a function from images to logits. A ComposerModel itself takes a whole batch."""
    if is_composer_model(model):
        return lambda images: model((images, images.new_zeros(len(images), dtype=torch.long)))
    return model


def build(
    name: Any,
    config: TrialConfig,
    classes: int,
    size: int,
    pretrained: bool = False,
    architecture: Architecture | None = None,
) -> nn.Module:
    """Build a model from its name, from a factory, or from the `architecture` of an earlier build."""
    if callable(name):
        if not isinstance(model := name(config, classes), nn.Module):
            raise InputError(f"model: the factory must return an nn.Module; got {type(model).__name__}.")
        return model
    library = _hub if hub.is_hub_model(name) else _torchvision if is_torchvision(name) else _timm
    try:
        if architecture is None:
            return library(name, classes, size, pretrained)
        if architecture.library == "timm":
            return hub.timm_model(None, architecture.config, classes, size)
        return hugging_face.from_config(architecture.config, classes)
    except InputError:
        raise
    except Exception as error:  # the hubs' clients and the models' constructors share no base class
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        if isinstance(error, AssertionError | ValueError | RuntimeError) and not isinstance(error, OSError):
            raise SizeError(f"model: {name} cannot be built for {size} pixels: {cause}.") from None
        fix = " If its weights cannot be fetched here, set `weights` to a file or to none." * pretrained
        raise InputError(f"model: {name} cannot be built: {cause}.{fix}") from None


def is_torchvision(name: str) -> bool:
    return name.lower().startswith(TORCHVISION)


def architecture_of(name: str, model: Any) -> Architecture | None:
    """Return the architecture of a model that its name alone does not build."""
    if not hub.is_hub_model(name):
        return None
    found = hub.read_architecture(name)
    return (
        found
        if found.library == "timm"
        else found.model_copy(update={"config": json.loads(model.config.to_json_string(False))})
    )


def is_bound_to_size(name: str, model: nn.Module) -> bool:
    """Return whether a named model is built for one size.

    Some of transformers say so by refusing any other.
    """
    if is_torchvision(name):
        return "vit_" in name.lower()
    has_positions = bool(getattr(model, "native_positions", None))
    return has_positions or bool(getattr(model, "pretrained_cfg", {}).get("fixed_input_size"))


def _hub(name: str, classes: int, image_size: int, pretrained: bool) -> nn.Module:
    found = hub.read_architecture(name)
    place = hub.repository(name)
    if found.library == "timm":
        source = place if pretrained else None
        return hub.cache_first(lambda: hub.timm_model(source, found.config, classes, image_size))
    return hugging_face.load(place, found.config, classes, image_size, pretrained)


def _timm(name: str, classes: int, image_size: int, pretrained: bool) -> nn.Module:
    import timm

    given = name
    name = name.lower().removeprefix("timm/")
    family, dot, _ = name.partition(".")
    if not timm.is_model(name) or (dot and name not in timm.list_pretrained(f"{family}.*")):
        hint = suggest(name, [*timm.list_models(), *timm.list_pretrained()])
        if not hint.startswith("Did") or os.path.isdir(given):
            hint = (
                "Give a timm name, OWNER/NAME on Hugging Face, ./FOLDER, torchvision/NAME or module:function."
            )
        raise InputError(f"model: unknown model '{name}'. {hint}")
    settings = timm.models.get_pretrained_cfg(name)
    size: dict[str, Any] = {"img_size": image_size} if settings and settings.fixed_input_size else {}
    return hub.cache_first(
        lambda: timm.create_model(name, pretrained=pretrained, num_classes=classes, **size)
    )


def _torchvision(name: str, classes: int, image_size: int, pretrained: bool) -> nn.Module:
    from torchvision import models

    name = name[len(TORCHVISION) :].lower()
    known = models.list_models(models)
    if name not in known:
        raise InputError(f"model: torchvision has no model '{name}'. {suggest(name, known)}")
    if name.startswith("vit_"):
        model = models.get_model(name, image_size=image_size)
        if pretrained:
            state = dict(models.get_model_weights(name).DEFAULT.get_state_dict(check_hash=True))
            key = "encoder.pos_embedding"
            model.load_state_dict(state | {key: resample_positions(state[key], model.encoder.pos_embedding)})
    else:
        model = models.get_model(name, weights="DEFAULT" if pretrained else None)
    for auxiliary in ("AuxLogits", "aux1", "aux2"):  # Inception's extra outputs
        if hasattr(model, auxiliary):
            setattr(model, auxiliary, None)
            model.aux_logits = False
    model.pretrained_cfg = input_format.of_torchvision(model, models.get_model_weights(name).DEFAULT)
    return model


def fit_classifier(model: nn.Module, name: str, classes: int) -> Classifier:
    classifier = Classifier.adopt(model.get_submodule(name))
    classifier.renew(classes)
    return classifier


def batch_norm_epsilon(model: nn.Module) -> float | None:
    """Return the epsilon that all BatchNorm layers share. A library may set it only with the weights."""
    found = {module.eps for module in model.modules() if isinstance(module, BatchNorm)}
    return found.pop() if len(found) == 1 else None


def set_batch_norm_epsilon(model: nn.Module, epsilon: float | None) -> None:
    for module in model.modules():
        if epsilon is not None and isinstance(module, BatchNorm):
            module.eps = epsilon
