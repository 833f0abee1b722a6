"""thawtune finds how to fine-tune an image classifier.

Names are imported on first use, because torch, Ray and Composer take seconds to load.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from thawtune.api import export, load, load_model, report, resume, run, tuner_parts
    from thawtune.search.analysis.results import Results
    from thawtune.search.store.records import Trial
    from thawtune.search.tune.pruner import Pruner
    from thawtune.search.tune.ray_start import embedded_ray
    from thawtune.spaces.config import TrialConfig
    from thawtune.spaces.domain import Choice, Range
    from thawtune.spaces.errors import InputError, StorageError, SweepError, ThawtuneError
    from thawtune.spaces.factories import (
        AlgorithmsFactory,
        CallbacksFactory,
        LoggersFactory,
        ModelFactory,
        TransformFactory,
    )
    from thawtune.spaces.presets import default_space
    from thawtune.spaces.space import Space
    from thawtune.spaces.sweep import Budgets, Data, Resources, Search, Sweep
    from thawtune.trainables.algorithms.batch_growth import BatchGrowth
    from thawtune.trainables.algorithms.gradual_unfreezing import GradualUnfreezing
    from thawtune.trainables.algorithms.head_surgery import HeadSurgery
    from thawtune.trainables.algorithms.no_op import NoOpModel, no_op
    from thawtune.trainables.inference.image_model import ImageModel
    from thawtune.trainables.io.state_dicts import (
        average_state_dicts,
        load_checkpoint,
        save_checkpoint,
        state_dict_to_vector,
        vector_to_state_dict,
    )

_NAMES = {
    "api": "export load load_model report resume run tuner_parts",
    "search.tune.pruner": "Pruner",
    "search.tune.ray_start": "embedded_ray",
    "search.store.records": "Trial",
    "search.analysis.results": "Results",
    "spaces.config": "TrialConfig",
    "spaces.domain": "Choice Range",
    "spaces.errors": "InputError StorageError SweepError ThawtuneError",
    "spaces.factories": "AlgorithmsFactory CallbacksFactory LoggersFactory ModelFactory TransformFactory",
    "spaces.presets": "default_space",
    "spaces.space": "Space",
    "spaces.sweep": "Budgets Data Resources Search Sweep",
    "trainables.algorithms.batch_growth": "BatchGrowth",
    "trainables.algorithms.gradual_unfreezing": "GradualUnfreezing",
    "trainables.algorithms.head_surgery": "HeadSurgery",
    "trainables.algorithms.no_op": "NoOpModel no_op",
    "trainables.inference.image_model": "ImageModel",
    "trainables.io.state_dicts": (
        "average_state_dicts load_checkpoint save_checkpoint state_dict_to_vector vector_to_state_dict"
    ),
}
_HOMES = {name: module for module, names in _NAMES.items() for name in names.split()}
__all__ = [
    "AlgorithmsFactory",
    "BatchGrowth",
    "Budgets",
    "CallbacksFactory",
    "Choice",
    "Data",
    "GradualUnfreezing",
    "HeadSurgery",
    "ImageModel",
    "InputError",
    "LoggersFactory",
    "ModelFactory",
    "NoOpModel",
    "Pruner",
    "Range",
    "Resources",
    "Results",
    "Search",
    "Space",
    "StorageError",
    "Sweep",
    "SweepError",
    "ThawtuneError",
    "TransformFactory",
    "Trial",
    "TrialConfig",
    "average_state_dicts",
    "default_space",
    "embedded_ray",
    "export",
    "load",
    "load_checkpoint",
    "load_model",
    "no_op",
    "report",
    "resume",
    "run",
    "save_checkpoint",
    "state_dict_to_vector",
    "tuner_parts",
    "vector_to_state_dict",
]


def __getattr__(name: str) -> Any:
    if name == "__version__":
        return importlib.import_module("importlib.metadata").version("thawtune")
    if name not in _HOMES:
        raise AttributeError(f"module 'thawtune' has no attribute '{name}'")
    return getattr(importlib.import_module(f"thawtune.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
