"""The default space, and the standard recipes that a search has to beat."""

from typing import Any

from thawtune.spaces.config import Config
from thawtune.spaces.domain import Range
from thawtune.spaces.space import Space

# Settings that describe the task and not the schedule: a recipe takes them over from the space.
_INHERITED = ("model", "batch_size", "class_weights", "sampling", "label_smoothing", "custom")


def _warmup(epochs: int) -> float:
    return round(epochs / 9, 2)


def default_space(epochs: int) -> Space:
    """Unfreezing, head timing, batch growth and learning rate, with epochs as shares of the run."""
    third = epochs // 3
    return Space(
        lr=Range(2e-3, 1e-2, log=True),
        unfreeze_layers_initial=[4, 7],
        unfreeze_from_epoch=sorted({0, third // 2, third}),
        unfreeze_layer_step=[1, 2, 4, -1],
        head_epoch=[None, *sorted({third, 2 * epochs // 3} - {0})],
        batch_multiplier=[1, 2],
        warmup_epochs=_warmup(epochs),
    )


def recipes(space: Space, epochs: int) -> dict[str, Config]:
    """The three usual ways to fine-tune, each with a learning rate that suits it."""
    typical, third = space.typical(epochs), max(1, epochs // 3)
    shared = {key: getattr(typical, key) for key in _INHERITED}
    schedules: dict[str, dict[str, Any]] = {
        "classifier only": {"unfreeze_layers_max": 1, "lr": 1e-2},
        "full fine-tuning": {"unfreeze_from_epoch": -1, "lr": 2e-3, "warmup_epochs": _warmup(epochs)},
        "classifier, then all": {"unfreeze_epoch_step": third, "unfreeze_layer_step": -1, "lr": 3e-3},
    }
    return {name: Config(**shared, **schedule) for name, schedule in schedules.items()}
