"""The network that every trial starts from: examined once on the driver, rebuilt wherever it is needed."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import nn

from thawtune.spaces.config import Config, TrialConfig
from thawtune.spaces.errors import InputError, SizeError
from thawtune.spaces.factories import is_factory
from thawtune.spaces.layers import Cut, LayerMap
from thawtune.spaces.presets import Rates
from thawtune.spaces.scope import scope_of
from thawtune.spaces.sweep import Sweep
from thawtune.trainables.io.state_dicts import StateDict
from thawtune.trainables.io.tensor_files import tensors_digest
from thawtune.trainables.models import builder, hugging_face, truncation
from thawtune.trainables.models.cut_points import find_cuts
from thawtune.trainables.models.forward_trace import Trace, evaluating, example_images, trace
from thawtune.trainables.models.info import Architecture, ModelInfo
from thawtune.trainables.models.input_format import wanted_input
from thawtune.trainables.models.latency import multiply_adds, suited_rates
from thawtune.trainables.models.layer_discovery import discover_layers, regroup_layers
from thawtune.trainables.models.weights_file import load_weights_file
from thawtune.trainables.patches import patched

Factory = Callable[..., Any] | None  # None for a model that has a name
_CHECKED_SIZE = 96


def _traced(model: nn.Module, name: str, images: torch.Tensor, is_named: bool) -> Trace:
    try:
        return trace(model, lambda: builder.forward_of(model)(images))
    except (RuntimeError, AssertionError, ValueError) as error:
        if not is_named:
            raise
        raise SizeError(f"image_size: {name} does not run on {images.shape[-1]} pixels: {error}") from None


def _costs(model: nn.Module, layers: LayerMap, cuts: Sequence[Cut], images: torch.Tensor, seen: Trace) -> Any:
    input_values = {call.module: call.input_values // len(images) for call in seen.calls}
    values = tuple(input_values[cut.module] for cut in cuts)
    parents = {id(call.parent) for call in seen.calls}
    outputs = sum(c.output.numel() for c in seen.calls if c.output is not None and id(c) not in parents)
    work = multiply_adds(model, layers, seen, len(images))
    return {"multiply_adds": work, "cut_values": values, "outputs": outputs // len(images)}


def _smaller(model: nn.Module, name: str, images: torch.Tensor) -> torch.Tensor:
    """Return smaller images for checking the cuts. Each check takes a pass, and size does not change cuts."""
    with contextlib.suppress(SizeError):
        if images.shape[-1] > _CHECKED_SIZE:
            _traced(model, name, small := example_images(len(images), _CHECKED_SIZE), is_named=True)
            return small
    return images


def at_size(
    sweep: Sweep, info: ModelInfo, model: nn.Module, size: int, classes: int
) -> tuple[ModelInfo, nn.Module] | None:
    """Adapt an examined model to another image size. Return None if it has to be examined again."""
    changes: dict[str, Any] = {"image_size": size}
    with contextlib.suppress(SizeError, RuntimeError, ValueError):
        if not info.any_size:
            if info.shared_digest is None or sweep.weights not in ("pretrained", "none"):
                return None
            model = hugging_face.for_size(model, classes, size)
            changes |= _with_new_positions(info, model)
        seen = _traced(model, info.name, images := example_images(1, size), is_named=True)
        return info.model_copy(update=changes | _costs(model, info.layers, info.cuts, images, seen)), model
    return None


def _with_new_positions(info: ModelInfo, model: nn.Module) -> dict[str, Any]:
    """Return the fields of `info` that change with the position embeddings."""
    sizes = {name: parameter.numel() for name, parameter in model.named_parameters()}
    layers = tuple(
        dataclasses.replace(layer, size=sum(sizes[name] for name in layer.parameters))
        for layer in info.layers.layers
    )
    return {
        "layers": dataclasses.replace(info.layers, layers=layers),
        "digest": tensors_digest(model.state_dict()),
        "architecture": builder.architecture_of(info.name, model),
    }


def _shared_weights(model: nn.Module) -> StateDict:
    """Return the weights that are the same at every image size: all but the position embeddings."""
    positions = getattr(model, "native_positions", {})
    return {name: tensor for name, tensor in model.state_dict().items() if name not in positions}


def starting_files(info: ModelInfo, model: nn.Module) -> dict[str, StateDict]:
    """Return what a run folder stores of the starting weights, by file."""
    if info.shared_weights_file is None:
        return {info.weights_file: dict(model.state_dict())}
    positions = hugging_face.position_embeddings(model)
    return {info.shared_weights_file: _shared_weights(model), info.weights_file: positions}


def inspect_model(
    sweep: Sweep,
    config: Config,
    factory: Factory,
    classes: int,
    amend: Callable[[nn.Module, LayerMap], None] | None = None,
    truncated_to: int | None = None,
) -> tuple[ModelInfo, nn.Module]:
    """Build the model that `config` names, with its starting weights, and find its layers and cuts.

    `amend` may put other weights into it. `truncated_to` is the depth that those weights are for.
    """
    name = config.model
    size = sweep.backbone(config).image_size
    pretrained = sweep.weights == "pretrained"
    with builder.seeded(sweep.seed):
        model = builder.build(factory or name, TrialConfig.of(config), classes, size, pretrained)
    seen = _traced(model, name, example_images(2, size), is_named=factory is None)
    layers = discover_layers(model, seen)
    if sweep.weights not in ("pretrained", "none"):
        load_weights_file(model, sweep.weights, layers)
    layers = _with_new_classifier(sweep, name, model, seen, classes, size)
    built = _Built(name, size, model, None if factory else builder.architecture_of(name, model), seen, layers)
    if truncated_to is not None:
        built = _truncated(sweep, built, truncated_to, classes)
    if amend is not None:
        amend(built.model, built.layers)
    info = _described(sweep, built, is_named=factory is None)
    return info.model_copy(update={"truncated_to": truncated_to}), built.model


def can_be_truncated(info: ModelInfo, model: nn.Module) -> bool:
    return not is_factory(info.name) and truncation.family_of(model, info.architecture) is not None


def at_depth(
    sweep: Sweep, info: ModelInfo, model: nn.Module, kept_depth: float, classes: int
) -> tuple[ModelInfo, nn.Module]:
    """Return an examined model with this share of its stages or blocks."""
    family = None if is_factory(info.name) else truncation.family_of(model, info.architecture)
    if family is None:
        raise truncation.refusal(info.name)
    depth = truncation.depth_for(kept_depth, family.depth)
    if depth == family.depth:
        return info.model_copy(update={"kept_depth": kept_depth}), model
    whole = _Built(info.name, info.image_size, model, info.architecture, Trace(), info.layers)
    built = _truncated(sweep, whole, depth, classes)
    changes = {key: getattr(info, key) for key in ("resize", "mean", "std", "rates")}
    changes |= {"kept_depth": kept_depth, "truncated_to": depth}
    return _described(sweep, built, is_named=True).model_copy(update=changes), built.model


class _Built(NamedTuple):
    """A network with a classifier for the sweep's classes."""

    name: str
    size: int
    model: nn.Module
    architecture: Architecture | None
    seen: Trace  # of two images
    layers: LayerMap


def _with_new_classifier(
    sweep: Sweep, name: str, model: nn.Module, seen: Trace, classes: int, size: int
) -> LayerMap:
    classifier = discover_layers(model, seen).classifier
    with builder.seeded(sweep.seed), evaluating(model):
        builder.fit_classifier(model, classifier, classes)
        logits = builder.forward_of(model)(example_images(2, size))
    if not isinstance(logits, torch.Tensor) or logits.shape != (2, classes):
        raise InputError(
            f"model: {name} must return the logits of its last nn.Linear ({classifier}), "
            f"one tensor of batch x {classes}."
        )
    return discover_layers(model, seen)  # again, for the size of the new classifier


def _truncated(sweep: Sweep, whole: _Built, depth: int, classes: int) -> _Built:
    name = whole.name
    size = whole.size
    family = truncation.family_of(whole.model, whole.architecture)
    if family is None:
        raise truncation.refusal(name)
    with builder.seeded(sweep.seed):
        model, architecture = truncation.truncated(
            name, whole.model, family, depth, whole.layers, classes, size
        )
    seen = _traced(model, name, example_images(2, size), is_named=True)
    layers = _with_new_classifier(sweep, name, model, seen, classes, size)
    return _Built(name, size, model, architecture, seen, layers)


def _described(sweep: Sweep, built: _Built, is_named: bool) -> ModelInfo:
    name, size, model, architecture, seen, layers = built
    images = example_images(2, size)
    own_loss = builder.is_composer_model(model)
    metrics = model.get_metrics(False) if own_loss else {}  # type: ignore[operator]
    blocks = scope_of(sweep).cached_blocks(layers)
    any_size = is_named and not builder.is_bound_to_size(name, model)
    has_positions = is_named and bool(getattr(model, "native_positions", None))
    cuts: tuple[Cut, ...] = ()
    # A ComposerModel's loss and metrics are handed the inputs too, so they must be the images.
    if sweep.cache and not own_loss:
        sample = _smaller(model, name, images) if any_size else images
        cuts = find_cuts(model, layers, sample, blocks)
    return ModelInfo(
        name=name,
        image_size=size,
        layers=layers if sweep.layers is None else regroup_layers(layers, sweep.layers),
        cuts=cuts,
        digest=tensors_digest(model.state_dict()),
        shared_digest=tensors_digest(_shared_weights(model)) if has_positions else None,
        own_loss=own_loss,
        own_metrics={name: metric.higher_is_better for name, metric in metrics.items()},
        architecture=architecture,
        any_size=any_size,
        rates=Rates() if sweep.weights == "none" else suited_rates(model, layers),
        **_costs(model, layers, cuts, images, seen),
        epsilon=builder.batch_norm_epsilon(model) if is_named else None,
        **wanted_input(model),
    )


def rebuild(sweep: Sweep, info: ModelInfo, config: TrialConfig, factory: Factory, classes: int) -> nn.Module:
    """Build the model's architecture again, without a download. The caller loads its weights."""
    with builder.seeded(sweep.seed):
        model = builder.build(
            factory or info.name, config, classes, info.image_size, architecture=info.architecture
        )
    builder.set_batch_norm_epsilon(model, info.epsilon)
    expected = {name for layer in info.layers.layers for name in layer.parameters}
    if different := expected ^ dict(model.named_parameters()).keys():
        raise InputError(
            f"model: the layers of {info.name} are not those that the sweep began with ({min(different)}). "
            "A factory may vary their sizes; for other layers, list several factories under `model`."
        )
    with builder.seeded(sweep.seed):
        builder.fit_classifier(model, info.layers.classifier, classes)
    return model


def skipping_weight_init() -> contextlib.AbstractContextManager[None]:
    """Skip the random initialisation of a network whose weights will all be loaded.

    It is most of the work.
    """
    draws = ("kaiming_uniform_", "kaiming_normal_")
    return patched(nn.init, **dict.fromkeys(draws, lambda tensor, *arguments, **settings: tensor))


def load_start(model: nn.Module, start: StateDict, sweep: Sweep, factory: Factory) -> None:
    """Load the starting weights.

    A factory keeps its own, which may depend on the config, unless a file or an export is named.
    """
    if factory is None or sweep.weights not in ("pretrained", "none") or sweep.start_from is not None:
        model.load_state_dict(start)
