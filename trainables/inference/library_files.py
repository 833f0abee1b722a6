"""The files by which timm or transformers loads an export without thawtune."""

import json
import tempfile
from pathlib import Path
from typing import Any

import safetensors.torch
from PIL import Image

from thawtune.trainables.inference.model_card import ModelCard
from thawtune.trainables.inference.plain_network import plain_network, problem_type
from thawtune.trainables.io.state_dicts import StateDict
from thawtune.trainables.models.hugging_face import quiet_transformers, safe_config
from thawtune.trainables.models.input_format import timm_settings

WEIGHTS = "model.safetensors"
CONFIG = "config.json"


def model_files(card: ModelCard, weights: StateDict) -> dict[str, bytes]:
    tensors = {name: tensor.contiguous().clone() for name, tensor in weights.items()}
    if card.library == "transformers":
        return _transformers_files(card, tensors)
    config = {CONFIG: _json(timm_config(card))} if card.library == "timm" else {}
    return {WEIGHTS: safetensors.torch.save(tensors, {"format": "pt"})} | config


def _json(values: dict[str, Any]) -> bytes:
    return json.dumps(values, indent=1).encode()


def timm_config(card: ModelCard) -> dict[str, Any]:
    import timm

    name = card.model.lower().removeprefix("timm/")
    source: dict[str, Any]
    if card.architecture is None:
        settings = timm.get_pretrained_cfg(name) or timm.models.PretrainedCfg()
        source = {"architecture": name.partition(".")[0], "pretrained_cfg": vars(settings)}
    else:
        source = card.architecture.config
    old = source.get("pretrained_cfg", source)
    size = card.image_size
    kept = {key: old[key] for key in ("first_conv", "classifier", "fixed_input_size") if key in old}
    inputs = {"input_size": [3, size, size]} | timm_settings(card.mean, card.std, card.resize)
    crop = {"crop_pct": 1.0, "crop_mode": "border"} if card.fit == "pad" else {}
    arguments = dict(source.get("model_args") or {})
    arguments.pop("num_classes", None)  # transformers passes that itself
    if source["architecture"] == "fbnetc_100":  # timm would choose another, as it does with any weights
        arguments["bn_eps"] = card.epsilon or 1e-5
    return {
        "architecture": source["architecture"],
        "num_classes": len(card.classes),
        "label_names": card.classes,
        "model_args": arguments | ({"img_size": size} if old.get("fixed_input_size") else {}),
        "pretrained_cfg": kept | inputs | crop | {"num_classes": len(card.classes)},
    } | problem_type(card)


def _transformers_files(card: ModelCard, weights: StateDict) -> dict[str, bytes]:
    """Written by transformers, since the names in its files are not those of its modules."""
    network: Any = plain_network(card, weights, {})
    with tempfile.TemporaryDirectory() as scratch, quiet_transformers() as transformers:
        network.save_pretrained(scratch, state_dict=weights, max_shard_size="1000GB")
        if card.fit != "pad":  # which no general processor does
            _processor(transformers, card).save_pretrained(scratch)
        return {path.name: path.read_bytes() for path in Path(scratch).iterdir()}


def _processor(transformers: Any, card: ModelCard) -> Any:
    """Return the simplest image processor that scales the picture and crops the centre."""
    sides = ("height", "width") if card.resize.stretch else ("shortest_edge",)
    settings = {
        "size": dict.fromkeys(sides, card.resize.resized(card.image_size)),
        "crop_size": card.image_size,
        "resample": Image.Resampling[card.resize.interpolation.upper()],
    }
    if not card.bgr:
        return transformers.BitImageProcessor(
            **settings, image_mean=list(card.mean), image_std=list(card.std)
        )
    # This processor normalises first and then puts blue first.
    colours = {"image_mean": list(card.mean[::-1]), "image_std": list(card.std[::-1])}
    return transformers.PPLCNetImageProcessor(**settings, **colours, resize_short=None)


def transformers_weights(content: bytes, config: dict[str, Any], classes: int) -> StateDict:
    """Return the weights under the names that the installed transformers gives its modules."""
    with tempfile.TemporaryDirectory() as scratch, quiet_transformers() as transformers:
        Path(scratch, WEIGHTS).write_bytes(content)
        kind = transformers.AutoModelForImageClassification
        model, loaded = kind.from_pretrained(
            scratch,
            config=safe_config(transformers, config, classes),
            trust_remote_code=False,
            output_loading_info=True,
        )
        state = {name: tensor.clone() for name, tensor in model.state_dict().items()}
    return {name: tensor for name, tensor in state.items() if name not in loaded["missing_keys"]}
