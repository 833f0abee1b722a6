"""Describes what users' programs can rely on: public names, their arguments, flags and sweep keys."""

import argparse
import dataclasses
import inspect
import typing
from types import SimpleNamespace

import pydantic

import thawtune
from thawtune.arguments import build_parser
from thawtune.spaces.config import DEFAULTS, annotation_of


def arguments(function):
    return [
        {"name": p.name, "kind": p.kind.name, "default": None if p.default is p.empty else repr(p.default)}
        for p in inspect.signature(function).parameters.values()
    ]


def members(kind):
    """A method's arguments, or None for an attribute."""
    found = {}
    for base in reversed([base for base in kind.__mro__ if base.__module__.startswith("thawtune")]):
        for name, member in vars(base).items():
            if not name.startswith(("_", "model_config")) or name == "__init__":
                is_method = inspect.isfunction(member) or isinstance(member, classmethod | staticmethod)
                found[name] = arguments(getattr(kind, name)) if is_method else None
    if dataclasses.is_dataclass(kind):
        found |= dict.fromkeys(field.name for field in dataclasses.fields(kind))
    return found | dict.fromkeys(getattr(kind, "model_fields", ()))


def names(returned):
    """Every public name and member. `returned` has the classes that users get but do not import."""
    found = {}
    for name, thing in ({name: getattr(thawtune, name) for name in thawtune.__all__} | returned).items():
        found[name] = arguments(thing) if inspect.isfunction(thing) else None
        if inspect.isclass(thing) and not typing.get_origin(thing):
            found |= {f"{name}.{member}": given for member, given in members(thing).items()}
    return found


def flags():
    (commands,) = (a for a in build_parser()._actions if isinstance(a, argparse._SubParsersAction))
    return {
        f"{command} {flag}": {
            "required": action.required,
            "values": action.nargs,
            "default": action.default,
            "choices": list(action.choices or ()),
        }
        for command, parser in ({"": build_parser()} | commands.choices).items()
        for place, action in enumerate(parser._actions)
        for flag in action.option_strings
        or [f"#{sum(not a.option_strings for a in parser._actions[:place])}"]
    }


def _words(annotation):
    if typing.get_origin(annotation) is typing.Literal:
        return list(typing.get_args(annotation))
    return [word for part in typing.get_args(annotation) for word in _words(part)]


def sweep_keys():
    """Each key with its default, and the words that it takes."""
    found = {
        f"space.{key}": SimpleNamespace(default=default, annotation=annotation_of(key))
        for key, default in DEFAULTS.items()
    }
    for key, field in thawtune.Sweep.model_fields.items():
        if inspect.isclass(field.annotation) and issubclass(field.annotation, pydantic.BaseModel):
            found |= {f"{key}.{name}": inner for name, inner in field.annotation.model_fields.items()}
        else:
            found[key] = field
    return {key: {"default": repr(f.default), "choices": _words(f.annotation)} for key, f in found.items()}
