"""Image classifiers of `transformers`, as modules that take images and return logits."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from thawtune.spaces.errors import InputError, first_few
from thawtune.trainables.models.forward_trace import evaluating
from thawtune.trainables.models.hub import cache_first, has_file
from thawtune.trainables.models.input_format import of_processor
from thawtune.trainables.models.weights_file import (
    are_other_positions,
    is_position_embedding,
    resample_positions,
)
from thawtune.trainables.patches import environment

# This share of the parameters may be missing from the weights: enough for a new pooling norm, but not for a
# backbone.
_MAX_MISSING = 0.02
_PROCESSOR_FILES = ("preprocessor_config.json", "processor_config.json")
# These would name code to fetch, or belong to the old classifier.
_DROPPED_KEYS = {
    *("auto_map", "attn_implementation", "_attn_implementation", "quantization_config"),
    *("id2label", "label2id", "problem_type"),
}


@contextlib.contextmanager
def quiet_transformers() -> Iterator[Any]:
    """Silence transformers, which would report that the classifier is new. It always is."""
    import transformers
    from transformers.utils import logging

    with contextlib.ExitStack() as stack:
        stack.callback(logging.set_verbosity, logging.get_verbosity())
        if logging.is_progress_bar_enabled():
            stack.callback(logging.enable_progress_bar)
            logging.disable_progress_bar()
        logging.set_verbosity_error()
        # It would ask the hub to convert a repository that has no safetensors.
        stack.enter_context(environment(DISABLE_SAFETENSORS_CONVERSION="1"))
        yield transformers


def _logits(model: nn.Module, inputs: Any, output: Any) -> Any:
    return output.logits


def plain_from_config(values: dict[str, Any], classes: int) -> Any:
    """Build a transformers model whose weights are yet to be loaded or drawn."""
    with quiet_transformers() as transformers:
        from transformers.initialization import no_init_weights

        config = safe_config(transformers, values, classes)
        with no_init_weights():
            return transformers.AutoModelForImageClassification.from_config(
                config, trust_remote_code=False, dtype=torch.float32
            )


def from_config(values: dict[str, Any], classes: int) -> Any:
    model = plain_from_config(values, classes)
    model.register_forward_hook(_logits)
    return model


def safe_config(transformers: Any, values: dict[str, Any], classes: int) -> Any:
    """Return a config that builds the model from the code of transformers alone."""
    kind = values["model_type"]
    known = transformers.CONFIG_MAPPING
    if kind not in known or known[kind] not in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
        why = "it needs code from its repository, which thawtune does not run"
        why = why if "auto_map" in values else f"transformers has no image classifier of the type '{kind}'"
        raise InputError(f"model: {why}. Choose another, or build it in a factory.")
    return known[kind].from_dict(_without_dropped_keys(values) | {"num_labels": classes})


def _without_dropped_keys(values: dict[str, Any]) -> dict[str, Any]:
    """Return a copy without those keys, also in the configs of parts such as `vision_config`."""
    return {
        key: _without_dropped_keys(value) if isinstance(value, dict) else copy.deepcopy(value)
        for key, value in values.items()
        if key not in _DROPPED_KEYS
    }


def load(place: str, values: dict[str, Any], classes: int, size: int, pretrained: bool) -> Any:
    """Load a model from a repository or a folder whose config.json holds `values`."""
    repo, _, revision = (place, "", "") if place.startswith("/") else place.partition("@")
    source = {"revision": revision or "main", "trust_remote_code": False}
    with quiet_transformers() as transformers:
        config = safe_config(transformers, values, classes)
        kind = transformers.AutoModelForImageClassification
        inputs = _wanted_input(transformers, place, repo, source)
        if pretrained:
            settings = {"ignore_mismatched_sizes": True, "output_loading_info": True, "dtype": torch.float32}
            model, loaded = cache_first(
                lambda: kind.from_pretrained(repo, config=config, **source, **settings)
            )
            _check_loaded(
                model, [*loaded["missing_keys"], *(key for key, *_ in loaded["mismatched_keys"])], place
            )
        else:
            model = kind.from_config(config, trust_remote_code=False, dtype=torch.float32)
        model.register_forward_hook(_logits)
        model.pretrained_cfg = inputs
        model.native_positions = position_embeddings(model)
        return for_size(model, classes, size)


def _wanted_input(transformers: Any, place: str, repo: str, source: dict[str, Any]) -> dict[str, Any]:
    """Empty only for a model that is known to have no processor."""
    try:
        if not any(has_file(place, name) for name in _PROCESSOR_FILES):
            return {}
        processor = cache_first(lambda: transformers.AutoImageProcessor.from_pretrained(repo, **source))
    except Exception as error:  # the hub's client raises many kinds
        cause = str(error).strip().partition("\n")[0].rstrip(".")
        raise InputError(
            f"model: the {_PROCESSOR_FILES[0]} of {place}, which says how to prepare its images, cannot be "
            f"fetched or read: {cause}."
        ) from None
    return of_processor(processor)


def _check_loaded(model: Any, missing: list[str], place: str) -> None:
    sizes = {name: p.numel() for name, p in model.base_model.named_parameters(model.base_model_prefix)}
    if sum(sizes.get(name, 0) for name in missing) > _MAX_MISSING * sum(sizes.values()):
        raise InputError(
            f"model: the weights of {place} do not fit its config.json: {first_few(sorted(missing), 3)}."
        )


def position_embeddings(model: nn.Module) -> dict[str, torch.Tensor]:
    return {name: tensor for name, tensor in model.state_dict().items() if is_position_embedding(name)}


def _runs(model: Any, size: int) -> bool:
    with contextlib.suppress(ValueError, RuntimeError), evaluating(model):
        model(torch.zeros(1, 3, size, size))
        return True
    return False


def for_size(model: Any, classes: int, size: int) -> Any:
    """Return the model built for this size, with position embeddings that are resampled from its native ones.

    Some, such as DINOv2, would resize them in every forward pass, but without antialiasing.
    """
    if not model.native_positions and _runs(model, size):
        return model
    values = model.config.to_dict()
    values.get("vision_config", values)["image_size"] = size
    resized = from_config(values, classes)
    state = model.state_dict() | model.native_positions
    for name, tensor in resized.state_dict().items():
        if are_other_positions(name, state.get(name), tensor):
            state[name] = resample_positions(state[name], tensor)
        elif getattr(state.get(name), "shape", None) != tensor.shape and _runs(model, size):
            return model  # it has more that depends on the size, and adapts that by itself
    resized.load_state_dict(state, assign=True)
    resized.pretrained_cfg = model.pretrained_cfg
    resized.native_positions = model.native_positions
    return resized
