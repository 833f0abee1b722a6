"""Reads and writes sweep files, and applies `--set`."""

import io
import json
import os
import re
import warnings
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, YAMLError, events
from ruamel.yaml.constructor import DuplicateKeyError

from thawtune.spaces.errors import InputError
from thawtune.spaces.factories import name_of
from thawtune.spaces.portfolio_space import suits_portfolio
from thawtune.spaces.private_paths import is_hidden, with_recalled_paths
from thawtune.spaces.section import normalize_keys, normalize_word
from thawtune.spaces.sweep import DEFAULT_EPOCHS, STORED_DATASET, Sweep

MAX_BYTES = 256_000
MAX_NESTING = 12
MAX_ALIASES = 20
DATA_PATH_KEYS = ("path", "val", "test", "images", "exclude", "review", "unlabelled")
_DATA_SUFFIXES = (
    *(".csv", ".tsv", ".jsonl", ".parquet", ".xlsx", ".xlsm", ".xls", ".ods", ".xml"),
    *(".zip", ".tar", ".beton"),
)
_KEY_AT_LINE_START = re.compile(r'^[{ ]{0,9}"?(\w+)"?:', re.MULTILINE)


def read_sweep(path: str | os.PathLike[str], overrides: Iterable[str] = ()) -> tuple[Sweep, Path]:
    """Read a sweep file, or build the default sweep for a data path.

    It also returns the folder in which the user's modules are looked for.
    """
    values, base = read_settings(path)
    return with_absolute_paths(Sweep(**apply_overrides(values, overrides)), base), base


def is_data_path(path: str | os.PathLike[str]) -> bool:
    """Return whether a path names images, and not a sweep file."""
    file = Path(path).expanduser()
    suffix = file.suffix.lower()
    if suffix in (".json", ".txt") and os.path.isfile(file):
        return not _has_settings(file)
    is_in_archive = any(parent.suffix.lower() == ".zip" and os.path.isfile(parent) for parent in file.parents)
    return "://" in os.fspath(path) or file.is_dir() or suffix in _DATA_SUFFIXES or is_in_archive


def _has_settings(file: Path) -> bool:
    """Return whether a file that might also hold labels has a sweep's keys."""
    try:
        if file.stat().st_size > MAX_BYTES:
            return False
        content = file.read_bytes()
    except OSError:
        return True  # reading it as a sweep file says why it fails
    try:
        keys = json.loads(content)
    except (ValueError, RecursionError):
        keys = dict.fromkeys(_KEY_AT_LINE_START.findall(content.decode(errors="ignore")))
    return isinstance(keys, dict) and any(normalize_word(key) in Sweep.model_fields for key in keys)


def read_settings(path: str | os.PathLike[str]) -> tuple[dict[str, Any], Path]:
    """Return the settings of a sweep file or a data path, and the folder at which relative paths start."""
    name = os.fspath(path)
    if is_data_path(name):
        return {"data": {"path": name}}, Path.cwd()
    file = Path(name).expanduser()
    try:
        with file.open("rb") as stream:
            content = stream.read(MAX_BYTES + 1)
    except OSError as error:
        raise InputError(f"{name}: {error.strerror}. Give a sweep file or a folder of images.") from None
    values = parse_yaml(content, name)
    if not isinstance(values, dict):
        raise InputError(f"{name}: a sweep file holds `key: value` settings, at least data.path.")
    values = with_recalled_paths(values)
    if is_hidden(values.get("modules")):  # they may be on Python's path, or beside this file
        del values["modules"]
    return values, file.absolute().parent


def apply_overrides(values: dict[str, Any], overrides: Iterable[str]) -> dict[str, Any]:
    of_space = {}  # the default space depends on the other settings, so its changes come last
    for override in overrides:
        section, *keys = override.partition("=")[0].strip().split(".")
        if normalize_word(section) == "space" and keys:
            of_space[override] = normalize_word(keys[0])
        else:
            values = _override(values, override)
    values = normalize_keys(values, "")
    if of_space and values.get("space") is None:
        values = _with_default_space(values, of_space.values())
    for override in of_space:
        values = _override(values, override)
    return values


def _with_default_space(values: dict[str, Any], changed_keys: Iterable[str]) -> dict[str, Any]:
    """Prepare for a change to some keys of the default space. The other keys are still searched."""
    search = values.get("search") or {}
    if not isinstance(search, Mapping):  # `Sweep` reports this
        return values
    search = normalize_keys(search, "search.")
    if suits_portfolio(search, changed_keys) or normalize_word(search.get("algorithm")) == "portfolio":
        return values | {"search": search | {"algorithm": "portfolio"}}
    sweep = Sweep(data=".", epochs=values.get("epochs", DEFAULT_EPOCHS))
    return values | {"space": sweep.full_space.without_models().plain()}


def parse_yaml(content: bytes | str, name: str) -> Any:
    """Parse YAML 1.2, in which `1e-3` is a number, `no` is text and a repeated key is an error."""
    if len(content) > MAX_BYTES:
        raise InputError(f"{name}: a sweep file may have {MAX_BYTES:,} bytes. Is this the right file?")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            _check_shape(content, name)
            return YAML(typ="safe", pure=True).load(content)
    except DuplicateKeyError as error:
        key = str(error.problem).split('"')[1]
        line = error.problem_mark.line + 1
        raise InputError(f"{name}, line {line}: duplicate key '{key}'. Keep one.") from None
    except (YAMLError, ValueError, TypeError) as error:
        mark = getattr(error, "problem_mark", None)
        problem = getattr(error, "problem", None) or str(error).splitlines()[0]
        hint = "Save it as UTF-8 text" if mark is None else "Indent with spaces; quote text with : or *"
        where = name if mark is None else f"{name}, line {mark.line + 1}"
        raise InputError(f"{where}: not valid YAML: {problem}. {hint}.") from None


def _check_shape(content: bytes | str, name: str) -> None:
    """Refuse a document that would take long to build. Only the parser's events are read."""
    depth = 0
    aliases = 0
    for event in YAML(typ="safe", pure=True).parse(content):
        if isinstance(event, events.CollectionStartEvent):
            depth += 1
        elif isinstance(event, events.CollectionEndEvent):
            depth -= 1
        elif isinstance(event, events.AliasEvent):
            aliases += 1
        if depth > MAX_NESTING or aliases > MAX_ALIASES:
            raise InputError(f"{name}: a sweep may nest {MAX_NESTING} levels and use {MAX_ALIASES} aliases.")


def _override(values: dict[str, Any], override: str) -> dict[str, Any]:
    key, equals, text = override.partition("=")
    parts = key.strip().split(".")
    if not equals or not all(parts) or len(parts) > MAX_NESTING:
        raise InputError(f"--set {override}: write KEY=VALUE, as in --set search.trials=8.")

    def put(node: Any, rest: list[str]) -> Any:
        if not rest:
            return parse_yaml(text, f"--set {key}")
        node = dict(node) if isinstance(node, Mapping) else {}
        name = next((old for old in node if normalize_word(old) == normalize_word(rest[0])), rest[0])
        child = node.get(name)
        if normalize_word(name) == "data" and isinstance(child, str):
            child = {"path": child}
        return node | {name: put(child, rest[1:])}

    return dict(put(values, parts))


def _absolute(path: Any, base: Path) -> Any:
    if not isinstance(path, str) or "://" in path or path == STORED_DATASET:
        return path
    return os.path.abspath(base / os.path.expanduser(path))


def _absolute_model(model: Any, base: Path) -> Any:
    """Return the absolute path of a model's folder. A name on a hub and a factory stay as they are."""
    if not isinstance(model, str):
        return model
    folder = model.removeprefix("local-dir:")
    is_path = folder != model or folder.startswith((".", "~", "/"))
    has_config = "/" in folder and os.path.isfile(os.path.join(_absolute(folder, base), "config.json"))
    return _absolute(folder, base) if folder and (is_path or has_config) else model


def _with_models(sweep: Sweep, models: tuple[Any, ...]) -> Sweep:
    """Replace the models, also in the other keys that name them."""
    new_names = dict(zip(sweep.model_names, map(name_of, models), strict=True))
    start_with = sweep.start_with
    for config in start_with:
        if "model" in config:
            config["model"] = new_names[str(config["model"])]
    changes = {
        "model": models,
        "space": None if sweep.space is None else sweep.space.renamed(new_names),
        "search": sweep.search.model_copy(update={"start_with": tuple(start_with)}),
    }
    return sweep.model_copy(update=changes)


def _check_none_is_hidden(sweep: Sweep) -> None:
    paths = {f"data.{key}": getattr(sweep.data, key) for key in DATA_PATH_KEYS}
    paths |= {
        "model": next(iter(sweep.model), None),
        "weights": sweep.weights,
        "start_from": sweep.start_from,
    }
    paths["teacher.model"] = sweep.teacher and sweep.teacher.model
    if hidden := [key for key, path in paths.items() if is_hidden(path)]:
        settings = " ".join(f"--set {key}=PATH" for key in hidden)
        raise InputError(
            f"{hidden[0]}: an export does not hold the paths of its sweep. Give them: {settings}"
        )


def with_absolute_paths(sweep: Sweep, base: Path) -> Sweep:
    """Return the sweep with every relative path resolved against `base`."""
    _check_none_is_hidden(sweep)
    models = tuple(_absolute_model(model, base) for model in sweep.model)
    if models != sweep.model:
        sweep = _with_models(sweep, models)
    paths = {key: _absolute(getattr(sweep.data, key), base) for key in DATA_PATH_KEYS}
    changes = {"data": sweep.data.model_copy(update=paths), "modules": _absolute(sweep.modules, base)}
    changes["start_from"] = _absolute(sweep.start_from, base)
    if sweep.teacher is not None:
        changes["teacher"] = sweep.teacher.model_copy(
            update={"model": _absolute_model(sweep.teacher.model, base)}
        )
    if sweep.weights not in ("pretrained", "none"):
        changes["weights"] = _absolute(sweep.weights, base)
    return sweep.model_copy(update=changes)


def yaml_text(values: Mapping[str, Any]) -> str:
    yaml = YAML(typ="safe", pure=True)
    yaml.default_flow_style = False
    yaml.representer.sort_base_mapping_type_on_output = False
    text = io.StringIO()
    yaml.dump(dict(values), text)
    return text.getvalue()
