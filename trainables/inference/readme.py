"""An export's model card: what it was trained on, how it scored, and code that runs it without thawtune."""

import importlib.resources
import inspect
import re
from types import ModuleType
from typing import Any

import jinja2

from thawtune.spaces.data_version import DataVersion
from thawtune.spaces.factories import is_factory, is_placeholder
from thawtune.spaces.resize import CENTRE_SQUARE
from thawtune.spaces.sweep_file import yaml_text
from thawtune.trainables.data.decode import rgb, rgb_v1
from thawtune.trainables.data.decode.image import PAD_COLOUR
from thawtune.trainables.inference.model_card import ModelCard
from thawtune.trainables.inference.onnx_file import preprocessing
from thawtune.trainables.inference.predictor import logits_source
from thawtune.trainables.inner_layers import kernel_head, layer_reader, unknown_check
from thawtune.trainables.models import hub
from thawtune.trainables.models.builder import TORCHVISION, is_torchvision
from thawtune.trainables.models.licences import licence_of

README = "README.md"


def _code(text: object) -> str:
    """Return the text as a span of code, within which Markdown leaves users' text alone."""
    flat = "".join(c if c.isprintable() else " " for c in str(text))
    fence = "`" * (1 + max(map(len, re.findall("`+", flat)), default=0))
    return f"{fence} {flat} {fence}" if "`" in flat else f"`{flat}`"


def _loader(card: ModelCard) -> str | None:
    if card.algorithms is not None or is_placeholder(card.model):
        return None
    return card.library or ("factory" if is_factory(card.model) else "torchvision")


def _source(module: ModuleType) -> str:
    """Return a module's source, without its docstring and its imports of other modules that are copied."""
    source = inspect.getsource(module).split('"""', 2)[2].strip()
    return re.sub(r"^from thawtune\..*\n\n", "", source, flags=re.MULTILINE)


def _decoder(card: ModelCard) -> dict[str, str]:
    """Return the source of the module that decoded the model's images, so that its script cannot differ."""
    is_current = card.rules >= DataVersion.V3
    arguments = f"levels={card.levels}, pages={card.pages}" if is_current else f"levels={card.levels}"
    return {"decoder": _source(rgb if is_current else rgb_v1), "decoder_arguments": arguments}


def _base(card: ModelCard, weights: str) -> dict[str, Any]:
    place = hub.repository(card.model) if hub.is_hub_model(card.model) else ""
    is_folder = place.startswith("/")
    is_pretrained = weights == "pretrained"
    return {
        "name": place.rpartition("/")[2] if is_folder else card.model,
        "weights": weights.rpartition("/")[2],
        "licence": licence_of(card.model) if is_pretrained else None,
        "page": f"https://huggingface.co/{place.partition('@')[0]}" if place and not is_folder else None,
        "repository": _repository(card, place) if is_pretrained else None,
        "is_factory": is_factory(card.model),
    }


def _header(card: ModelCard, base: dict[str, Any]) -> str:
    """Return the Hub's YAML header. A later sweep that starts from the export reads its licence there."""
    values = {
        "license": base["licence"],
        "base_model": base["repository"],
        "library_name": None if card.kernel_head else card.library,
        "pipeline_tag": "image-classification",
        "tags": ["thawtune"],
    }
    return f"---\n{yaml_text({key: value for key, value in values.items() if value})}---\n"


def _repository(card: ModelCard, place: str) -> str | None:
    """Return the name of the base model on the Hub, if it is there."""
    if place:
        return None if place.startswith("/") else place.partition("@")[0]
    if is_factory(card.model) or is_torchvision(card.model):
        return None
    import timm

    settings = timm.get_pretrained_cfg(card.model.lower().removeprefix("timm/"))
    return settings.hf_hub_id if settings else None


def readme(card: ModelCard, facts: dict[str, Any]) -> bytes:
    """Return the model card. `facts` has what the run folder knows. The template names its keys."""
    folder = importlib.resources.files("thawtune.trainables.inference") / "templates"
    environment = jinja2.Environment(
        loader=jinja2.FunctionLoader(lambda name: (folder / name).read_text("utf-8")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["code"] = _code
    inputs = preprocessing(card) | {"is_plain": card.resize == CENTRE_SQUARE, "pad_colour": PAD_COLOUR}
    name = card.model[len(TORCHVISION) :].lower() if is_torchvision(card.model) else None
    values = {"card": card, "inputs": inputs, "loader": _loader(card), "torchvision_name": name}
    copied = {"layer_reader": layer_reader, "kernel_head": kernel_head, "unknown_check": unknown_check}
    values |= _decoder(card) | {"sources": {name: _source(module) for name, module in copied.items()}}
    batch = "(images, torch.zeros(1, dtype=torch.long))" if facts["takes_batch"] else "images"
    values["logits_source"] = logits_source(card, batch)
    base = _base(card, facts["weights"])
    text = environment.get_template("card.md.jinja").render(facts | values, base=base)
    return f"{_header(card, base)}\n{text.rstrip()}\n".encode(errors="backslashreplace")
