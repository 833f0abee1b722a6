"""The network that every trial starts from: examined once on the driver, rebuilt wherever it is needed."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from thawtune.spaces.config import Config, TrialConfig
from thawtune.spaces.errors import InputError
from thawtune.spaces.sweep import Sweep
from thawtune.trainables.io.state_dicts import StateDict
from thawtune.trainables.io.tensor_files import tensors_digest
from thawtune.trainables.models import building
from thawtune.trainables.models.cutting import find_cuts
from thawtune.trainables.models.discovery import discover_layers, regrouped
from thawtune.trainables.models.info import ModelInfo
from thawtune.trainables.models.tracing import evaluating, trace

Factory = Callable[..., Any] | None  # None for a model that has a name


def example_images(count: int, image_size: int) -> torch.Tensor:
    images = torch.randn(count, image_size, image_size, 3, generator=torch.Generator().manual_seed(0))
    return images.permute(0, 3, 1, 2)


def examine(sweep: Sweep, config: Config, factory: Factory, classes: int) -> tuple[ModelInfo, nn.Module]:
    """Builds the model that `config` names, with its starting weights, and finds its layers and cuts."""
    size, pretrained = sweep.data.image_size, sweep.weights == "pretrained"
    with building.seeded(sweep.seed):
        model = building.build(factory or config.model, TrialConfig(config), classes, size, pretrained)
    forward, images = building.forward_of(model), example_images(2, size)
    try:
        seen = trace(model, lambda: forward(images))
    except (RuntimeError, AssertionError, ValueError) as error:
        if factory is not None:
            raise
        raise InputError(f"data.image_size: {config.model} does not run on {size} pixels: {error}") from None
    layers = discover_layers(model, seen)
    if sweep.weights not in ("pretrained", "none"):
        building.load_weights_file(model, sweep.weights, layers.classifier)
    with building.seeded(sweep.seed), evaluating(model):
        building.fit_classifier(model, layers.classifier, classes)
        logits = forward(images)
    if not isinstance(logits, torch.Tensor) or logits.shape != (2, classes):
        raise InputError(
            f"model: {config.model} must return the logits of its last nn.Linear ({layers.classifier}), "
            f"one tensor of batch x {classes}."
        )
    own_loss = building.is_composer_model(model)
    metrics = model.get_metrics(False) if own_loss else {}  # type: ignore[operator]
    info = ModelInfo(
        name=config.model,
        layers=layers if sweep.layers is None else regrouped(layers, sweep.layers),
        # A ComposerModel's loss and metrics are handed the inputs too, so they must be the images.
        cuts=() if own_loss or not sweep.cache else find_cuts(model, layers, images),
        digest=tensors_digest(model.state_dict()),
        own_loss=own_loss,
        own_metrics={name: metric.higher_is_better for name, metric in metrics.items()},
        **building.normalisation(model),
    )
    return info, model


def rebuild(sweep: Sweep, info: ModelInfo, config: TrialConfig, factory: Factory, classes: int) -> nn.Module:
    """The same architecture, without any download of thawtune's. Its weights are yet to be loaded."""
    with building.seeded(sweep.seed):
        model = building.build(factory or info.name, config, classes, sweep.data.image_size)
    expected = {name for layer in info.layers.layers for name in layer.parameters}
    if different := expected ^ dict(model.named_parameters()).keys():
        raise InputError(
            f"model: the layers of {info.name} are not those that the sweep began with ({min(different)}). "
            "A factory may vary their sizes; for other layers, list several factories under `model`."
        )
    with building.seeded(sweep.seed):
        building.fit_classifier(model, info.layers.classifier, classes)
    return model


def load_start(model: nn.Module, start: StateDict, sweep: Sweep, factory: Factory) -> None:
    """A factory's own weights stand, since they may depend on the config, unless the sweep names a file."""
    if factory is None or sweep.weights not in ("pretrained", "none"):
        model.load_state_dict(start)
