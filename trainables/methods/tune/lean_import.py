"""Imports Composer without its parts for text and audio, which take half of the time of that import."""

import importlib
import sys

from lightning_utilities.core import imports

from thawtune.trainables.patches import patched

_LEFT_OUT = ("scipy", "transformers")  # Composer and torchmetrics import these if they are installed


class _Requirement(imports.RequirementCache):
    def __bool__(self) -> bool:
        return not (self.requirement or "").startswith(_LEFT_OUT) and super().__bool__()


def import_composer_for_images() -> None:
    """The parts that are left out stay so for this process. SciPy and transformers can still be imported."""
    is_installed = imports.package_available

    def is_available(package: str) -> bool:
        return package not in _LEFT_OUT and is_installed(package)

    with patched(imports, RequirementCache=_Requirement, package_available=is_available):
        importlib.import_module("torchmetrics")
    # None makes an import fail, which Composer's algorithms allow for.
    is_hidden = sys.modules.setdefault("transformers", None) is None  # type: ignore[arg-type]
    try:
        importlib.import_module("composer.algorithms")
    finally:
        if is_hidden:
            del sys.modules["transformers"]
