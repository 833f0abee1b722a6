"""How a sweep names the user's own code. Nothing here imports that code."""

import re
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from thawtune.spaces.config import TrialConfig

if TYPE_CHECKING:
    from collections.abc import Sequence

    import composer
    import torch

ModelFactory = Callable[[TrialConfig, int], "torch.nn.Module"]
AlgorithmsFactory = Callable[[TrialConfig], "Sequence[composer.Algorithm]"]
CallbacksFactory = Callable[[TrialConfig], "Sequence[composer.Callback]"]
LoggersFactory = Callable[[TrialConfig], "Sequence[composer.loggers.LoggerDestination]"]
TransformFactory = Callable[[TrialConfig], Callable[["torch.Tensor"], "torch.Tensor"]]

FACTORY_KEYS = ("algorithms", "callbacks", "loggers", "transform")
IMPORTABLE = re.compile(r"[^\W\d][\w.]*:[^\W\d][\w.]*")


def name_of(factory: Any) -> str:
    """Return `module:function`, or `<function>` for a callable that another process could not import."""
    if isinstance(factory, str):
        return factory
    module = getattr(factory, "__module__", None)
    name = getattr(factory, "__name__", type(factory).__name__)
    if module not in (None, "__main__") and getattr(sys.modules.get(str(module)), name, None) is factory:
        return f"{module}:{name}"
    return f"<{name.strip('<>')}>"


def is_placeholder(name: str) -> bool:
    return name.startswith("<")


def is_factory(model: str) -> bool:
    return is_placeholder(model) or IMPORTABLE.fullmatch(model) is not None
