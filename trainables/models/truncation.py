"""Builds a network without its last stages or blocks.

The shorter network is built by its own library, from a changed config. So an export of it loads there too.
"""

from abc import ABC, abstractmethod
from typing import Any

import torch
from torch import nn

from thawtune.spaces.errors import InputError
from thawtune.spaces.layers import LayerMap
from thawtune.trainables.models import builder, hub, hugging_face
from thawtune.trainables.models.forward_trace import evaluating, example_images
from thawtune.trainables.models.info import Architecture

# The settings of a transformers config that have one value for each stage.
_BY_STAGE = ("depths", "hidden_sizes", "num_heads")
# A config with stages computes these from the others.
_DERIVED = ("stage_names", "out_features", "out_indices", "_out_features", "_out_indices")
_DERIVED_IN_SWIN = ("hidden_size", "num_layers")
_SUPPORTED = (
    "That works for timm's ResNets, vision transformers and Swins, and for those models of transformers "
    "whose config has num_hidden_layers or depths"
)


class Family(ABC):
    """Knows how the depth of one kind of network is stated in its config."""

    def __init__(self, model: Any, architecture: Architecture) -> None:
        self._model = model
        self._architecture = architecture

    @property
    @abstractmethod
    def depth(self) -> int:
        """The number of stages, or of blocks in a network that has no stages."""

    @abstractmethod
    def config(self, depth: int) -> dict[str, Any]:
        """Return the config of the network with this depth."""

    def architecture(self, depth: int) -> Architecture:
        return Architecture(library=self._architecture.library, config=self.config(depth))

    def _with_model_args(self, **arguments: Any) -> dict[str, Any]:
        config = self._architecture.config
        return config | {"model_args": (config.get("model_args") or {}) | arguments}


class TimmResNet(Family):
    """timm always builds four stages. A stage without blocks passes its input on."""

    @property
    def depth(self) -> int:
        return 4

    def config(self, depth: int) -> dict[str, Any]:
        stages = [getattr(self._model, f"layer{number + 1}") for number in range(self.depth)]
        widths = [stage["num_chs"] for stage in self._model.feature_info[1:]]  # the first is the stem's
        layers = []
        channels = []
        for place, stage in enumerate(stages):
            layers.append(len(stage) if place < depth else 0)
            channels.append(widths[min(place, depth - 1)] // stage[0].expansion)
        return self._with_model_args(layers=layers, channels=channels)


class TimmTransformer(Family):
    @property
    def depth(self) -> int:
        return len(self._model.blocks)

    def config(self, depth: int) -> dict[str, Any]:
        return self._with_model_args(depth=depth)


class TimmSwin(Family):
    @property
    def depth(self) -> int:
        return len(self._model.layers)

    def config(self, depth: int) -> dict[str, Any]:
        kept = self._model.layers[:depth]
        return self._with_model_args(
            depths=[len(stage.blocks) for stage in kept],
            num_heads=[stage.blocks[0].attn.num_heads for stage in kept],
        )


class TransformersWithStages(Family):
    @property
    def depth(self) -> int:
        return len(self._architecture.config["depths"])

    def config(self, depth: int) -> dict[str, Any]:
        config = self._architecture.config
        derived = _DERIVED + (_DERIVED_IN_SWIN if "embed_dim" in config else ())
        shorter = {key: value for key, value in config.items() if key not in derived}
        shorter |= {key: config[key][:depth] for key in _BY_STAGE if isinstance(config.get(key), list)}
        if "num_stages" in config:
            shorter["num_stages"] = depth
        return shorter


class TransformersWithBlocks(Family):
    @property
    def depth(self) -> int:
        config = self._architecture.config
        return int(config.get("vision_config", config)["num_hidden_layers"])

    def config(self, depth: int) -> dict[str, Any]:
        config = self._architecture.config
        if "vision_config" in config:
            return config | {"vision_config": config["vision_config"] | {"num_hidden_layers": depth}}
        return {key: value for key, value in config.items() if key not in _DERIVED} | {
            "num_hidden_layers": depth
        }


_TIMM_FAMILIES: dict[str, type[Family]] = {
    "ResNet": TimmResNet,
    "VisionTransformer": TimmTransformer,
    "VisionTransformerDistilled": TimmTransformer,
    "Beit": TimmTransformer,
    "Eva": TimmTransformer,
    "SwinTransformer": TimmSwin,
    "SwinTransformerV2": TimmSwin,
}


def family_of(model: Any, architecture: Architecture | None) -> Family | None:
    """Return None for a network that cannot be truncated. A timm model may have no `architecture`."""
    if architecture is not None and architecture.library == "transformers":
        config = architecture.config
        if isinstance(config.get("depths"), list):
            return TransformersWithStages(model, architecture)
        if "num_hidden_layers" in config.get("vision_config", config):
            return TransformersWithBlocks(model, architecture)
        return None
    family = _TIMM_FAMILIES.get(type(model).__name__)
    if family is None or not type(model).__module__.startswith("timm."):
        return None
    return family(model, architecture or hub.timm_architecture(model))


def depth_for(share: float, depth: int) -> int:
    """Return how many of `depth` stages or blocks the key `kept_depth` keeps."""
    return max(1, round(share * depth))


def refusal(name: str) -> InputError:
    return InputError(f"space.kept_depth: {name} cannot be truncated. {_SUPPORTED}.")


def _built(architecture: Architecture, like: Any, classes: int, size: int) -> Any:
    if architecture.library == "timm":
        return hub.timm_model(None, architecture.config, classes, size)
    model = hugging_face.from_config(architecture.config, classes)
    model.pretrained_cfg = like.pretrained_cfg
    model.native_positions = like.native_positions
    return model


def _take_weights(short: nn.Module, whole: nn.Module) -> None:
    """Copy the weights. A final norm or classifier whose width has changed starts afresh."""
    state = whole.state_dict()
    own = short.state_dict()
    fitting = {name: state[name] for name, tensor in own.items() if state[name].shape == tensor.shape}
    for name in sorted({name.rpartition(".")[0] for name in own.keys() - fitting.keys()}):
        module: Any = short.get_submodule(name)
        module.reset_parameters()
    short.load_state_dict(fitting, strict=False)


def _output_at(model: nn.Module, layer: str, images: torch.Tensor) -> torch.Tensor:
    outputs: list[torch.Tensor] = []
    module = model.get_submodule(layer)
    with module.register_forward_hook(lambda *call: outputs.append(call[2].clone())), evaluating(model):
        model(images)
    return outputs[0]


def _computes_the_same(short: nn.Module, whole: nn.Module, layers: LayerMap, size: int) -> bool:
    """Return whether both networks give the same output at the last layer before the truncation."""
    kept = dict(short.named_modules())
    names = [layer.name for layer in layers.layers]
    first_dropped = next(place for place, name in enumerate(names) if name not in kept)
    images = example_images(1, size)
    ours, theirs = (_output_at(model, names[first_dropped - 1], images) for model in (short, whole))
    return ours.shape == theirs.shape and torch.allclose(ours, theirs, 1e-4, 1e-5)


def truncated(
    name: str, whole: nn.Module, family: Family, depth: int, layers: LayerMap, classes: int, size: int
) -> tuple[nn.Module, Architecture]:
    """Return the first `depth` stages or blocks of a network, with its weights and with its head."""
    architecture = family.architecture(depth)
    try:
        short = _built(architecture, whole, classes, size)
        builder.set_batch_norm_epsilon(short, builder.batch_norm_epsilon(whole))
        _take_weights(short, whole)
        is_right = _computes_the_same(short, whole, layers, size)
    except Exception:  # the models' constructors share no base class of errors
        is_right = False
    if not is_right:
        raise refusal(name)
    return short, architecture
