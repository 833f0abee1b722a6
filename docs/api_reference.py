"""Prints the reference of the Python API, from the signatures and the docstrings. See `make reference`."""

import inspect
import textwrap
from typing import Any

import thawtune
from thawtune.search.analysis.earlier_comparison import Comparison
from thawtune.search.evidence.verdict import Verdict
from thawtune.search.tune.own_tuner import TunerParts

INTRODUCTION = """\
# Python API

Import every name from `thawtune`. Only what this page and the other docs show is
[public](development.md#promises). The page is generated from the docstrings by `make reference`."""

SECTIONS = {
    "Running": "fit run resume stop embedded_ray",
    "Results": "load list_runs Results Trial Verdict Comparison compare report",
    "Models": "export load_model ImageModel",
    "Looking at data": "inspect audit",
    "Defining a sweep": "Sweep Data Search Resources Budgets Space Choice Range default_space",
    "Factories": "TrialConfig ModelFactory TransformFactory AlgorithmsFactory CallbacksFactory "
    "LoggersFactory",
    "Your own Tuner": "tuner_parts TunerParts Pruner",
    "Your own Trainer": "GradualUnfreezing HeadSurgery BatchGrowth NoOpModel no_op",
    "State dicts": "state_dict_to_vector vector_to_state_dict average_state_dicts save_checkpoint "
    "load_checkpoint",
    "Errors": "ThawtuneError InputError StartingError StorageError SweepError",
}

# Users get objects of these classes and do not construct them. Each is listed with its public members.
RETURNED = {
    "Results": "best_trial best_config best_searched top verdict effects against_earlier baseline errors "
    "best_model model kept_trials dataframe epoch_dataframe study seconds epochs_trained epochs_reused "
    "epochs_recomputed",
    "Trial": "best_value best_epoch last_value epochs seconds",
    "Verdict": "",
    "Comparison": "",
    "ImageModel": "predict stream predict_proba embed explain evaluate preprocess",
    "TunerParts": "pruner model",
    "TrialConfig": "",
}
# Type aliases have no docstrings.
FACTORY_TYPES = {
    "ModelFactory": "a `TrialConfig` and the number of classes, and returns an `nn.Module`",
    "TransformFactory": "a `TrialConfig`, and returns a function from one image tensor to another",
    "AlgorithmsFactory": "a `TrialConfig`, and returns a list of Composer algorithms",
    "CallbacksFactory": "a `TrialConfig`, and returns a list of Composer callbacks",
    "LoggersFactory": "a `TrialConfig`, and returns a list of Composer loggers",
}
NOT_EXPORTED = {"Verdict": Verdict, "Comparison": Comparison, "TunerParts": TunerParts}
SWEEP_SECTIONS = ("Sweep", "Data", "Search", "Resources", "Budgets")


def code_block(call: str) -> str:
    return "```python\n" + textwrap.fill(call, 100, subsequent_indent="    ") + "\n```"


def call_of(name: str, function: Any) -> str:
    """Return the name with its parameters and their defaults, without annotations."""
    parameters = inspect.signature(function).parameters.values()
    shown = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return f"{name}{inspect.Signature(shown)}"


def docstring_of(name: str, thing: Any) -> str:
    if not thing.__doc__:
        raise SystemExit(f"{name} has no docstring.")
    return inspect.cleandoc(thing.__doc__)


def member_paragraphs(kind: type, name: str) -> list[str]:
    member = inspect.getattr_static(kind, name)
    heading = f"#### `{call_of(name, member) if inspect.isfunction(member) else name}`"
    return [heading, docstring_of(f"{kind.__name__}.{name}", member)]


def paragraphs(name: str) -> list[str]:
    thing = NOT_EXPORTED.get(name) or getattr(thawtune, name)
    parts = [f"### `{name}`"]
    if name in FACTORY_TYPES:
        return [*parts, f"The type of a [factory](own-code.md) that takes {FACTORY_TYPES[name]}."]
    if name in RETURNED:
        parts.append(docstring_of(name, thing))
        for member in RETURNED[name].split():
            parts += member_paragraphs(thing, member)
        return parts
    if name in SWEEP_SECTIONS:
        keys = ", ".join(f"`{key}`" for key in thing.model_fields)
        arguments = f"Its keyword arguments are as in a [sweep file](sweep-file.md): {keys}."
        return [*parts, docstring_of(name, thing), textwrap.fill(arguments, 120, break_on_hyphens=False)]
    is_error = inspect.isclass(thing) and issubclass(thing, Exception)
    if not is_error and name != "NoOpModel":  # neither has arguments of its own
        parts.append(code_block(call_of(name, thing)))
    return [*parts, docstring_of(name, thing)]


def reference() -> str:
    listed = " ".join(SECTIONS.values()).split()
    missing = set(thawtune.__all__) - set(listed)
    if missing:
        raise SystemExit(f"Add these names to SECTIONS: {sorted(missing)}")
    parts = [INTRODUCTION]
    for title, names in SECTIONS.items():
        parts.append(f"## {title}")
        for name in names.split():
            parts += paragraphs(name)
    return "\n\n".join(parts)


if __name__ == "__main__":
    print(reference())
