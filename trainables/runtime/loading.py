"""Imports a worker's libraries, which takes longer than many an epoch."""

import contextlib
import gc
import importlib
import sys
from collections.abc import Iterator

from thawtune.spaces.sweep import Sweep
from thawtune.trainables.patches import patched

NEEDS = "THAWTUNE_PRELOAD"  # the variable from which `preload` learns them


@contextlib.contextmanager
def kept_for_good() -> Iterator[None]:
    """What the block makes is never searched for garbage, neither meanwhile nor after each trial."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def preloading(sweep: Sweep) -> dict[str, str]:
    """The variables with which Ray's workers import what the sweep needs as soon as they start."""
    # A fit begins with probes, which need no Composer.
    needs = "probes" if sweep.search.is_fit else "all" if has_factories(sweep) else "trials"
    return {"RAY_preload_python_modules": "thawtune.trainables.runtime.preload", NEEDS: needs}


def has_factories(sweep: Sweep) -> bool:
    return sweep.runs_user_code or bool(sweep.hooks)


@contextlib.contextmanager
def _without_text_and_audio() -> Iterator[None]:
    """Composer and torchmetrics import what such models need, if it is there. It takes them seconds."""
    from lightning_utilities.core import imports

    is_met = imports.RequirementCache.__bool__
    is_available = imports.package_available

    def is_wanted(name: str | None) -> bool:
        return not (name or "").startswith(("transformers", "scipy"))

    with (
        patched(imports.RequirementCache, __bool__=lambda it: is_wanted(it.requirement) and is_met(it)),
        patched(imports, package_available=lambda name: is_wanted(name) and is_available(name)),
        contextlib.ExitStack() as stack,
    ):
        if "transformers" not in sys.modules:
            sys.modules["transformers"] = None  # type: ignore[assignment]
            stack.callback(sys.modules.pop, "transformers")
        yield


def load_composer(is_whole: bool) -> None:
    """It has to be whole for a user's factories, which may use any part of it."""
    with kept_for_good(), contextlib.nullcontext() if is_whole else _without_text_and_audio():
        importlib.import_module("composer.algorithms")
