"""Image classifiers of `transformers`, as modules that take images and return logits."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import torch
from torch import nn

from thawtune.spaces.errors import InputError, some
from thawtune.trainables.models.hub import cache_first
from thawtune.trainables.models.preprocessing import of_processor
from thawtune.trainables.models.tracing import evaluating
from thawtune.trainables.models.weights_file import are_other_positions, resampled
from thawtune.trainables.patching import environment

_MOST_MISSING = 0.02  # of the parameters: a pooling norm may be new, a backbone may not


@contextlib.contextmanager
def quiet_transformers() -> Iterator[Any]:
    """It would report that the classifier is new, which it always is."""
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
    """With weights that are yet to be loaded or drawn."""
    with quiet_transformers() as transformers:
        from transformers.initialization import no_init_weights

        config = _config(transformers, values, classes)
        with no_init_weights():
            return transformers.AutoModelForImageClassification.from_config(
                config, trust_remote_code=False, dtype=torch.float32
            )


def from_config(values: dict[str, Any], classes: int) -> Any:
    model = plain_from_config(values, classes)
    model.register_forward_hook(_logits)
    return model


def _config(transformers: Any, values: dict[str, Any], classes: int) -> Any:
    kind, known = values["model_type"], transformers.CONFIG_MAPPING
    if kind not in known or known[kind] not in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
        why = "it needs code from its repository, which thawtune does not run"
        why = why if "auto_map" in values else f"transformers has no image classifier of the type '{kind}'"
        raise InputError(f"model: {why}. Choose another, or build it in a factory.")
    # What is left out would name code to fetch, or belongs to the old classifier.
    dropped = (
        "auto_map",
        "attn_implementation",
        "_attn_implementation",
        "id2label",
        "label2id",
        "problem_type",
    )
    kept = {key: value for key, value in copy.deepcopy(values).items() if key not in dropped}
    return known[kind].from_dict(kept | {"num_labels": classes})


def load(place: str, values: dict[str, Any], classes: int, size: int, pretrained: bool) -> Any:
    """From a repository or a folder whose config.json holds `values`."""
    repo, _, revision = (place, "", "") if place.startswith("/") else place.partition("@")
    source = {"revision": revision or "main", "trust_remote_code": False}
    with quiet_transformers() as transformers:
        config, kind = _config(transformers, values, classes), transformers.AutoModelForImageClassification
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
        model = _for_size(model, classes, size)
        with contextlib.suppress(OSError):  # without a preprocessor, it gets ImageNet's figures
            processor = cache_first(lambda: transformers.AutoImageProcessor.from_pretrained(repo, **source))
            model.pretrained_cfg = of_processor(processor)
    return model


def _check_loaded(model: Any, missing: list[str], place: str) -> None:
    sizes = {name: p.numel() for name, p in model.base_model.named_parameters(model.base_model_prefix)}
    if sum(sizes.get(name, 0) for name in missing) > _MOST_MISSING * sum(sizes.values()):
        raise InputError(
            f"model: the weights of {place} do not fit its config.json: {some(sorted(missing), 3)}."
        )


def _for_size(model: Any, classes: int, size: int) -> Any:
    """A model that is bound to its size is built for the new one, so that it needs no special call later."""
    with contextlib.suppress(ValueError, RuntimeError), evaluating(model):
        model(torch.zeros(1, 3, size, size))
        return model
    values = model.config.to_dict()
    values.get("vision_config", values)["image_size"] = size
    resized, state = from_config(values, classes), model.state_dict()
    for name, tensor in resized.state_dict().items():
        if are_other_positions(name, state.get(name), tensor):
            state[name] = resampled(state[name], tensor)
    resized.load_state_dict(state)
    return resized
