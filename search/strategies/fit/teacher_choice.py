"""Finds the model that teaches a small one: the one that the user names, or the best that the time allows."""

from typing import TYPE_CHECKING

from thawtune.search.strategies.fit.sizes import sample_size
from thawtune.spaces.backbone import SizedModel
from thawtune.spaces.config import Config
from thawtune.spaces.errors import InputError
from thawtune.spaces.fit_space import CANDIDATES, TEACHERS
from thawtune.spaces.sweep import Sweep
from thawtune.trainables.backend.compute import Compute
from thawtune.trainables.data.catalog import Catalog
from thawtune.trainables.models.info import ModelInfo, Models

if TYPE_CHECKING:
    from torch import nn

_TEACHER_SHARE = 0.45  # of the budget, for the labelled images and two crops of each training image
_SIZE_OF_OTHERS = 224


def affordable_teachers(sweep: Sweep, catalog: Catalog, models: Models, compute: Compute) -> list[SizedModel]:
    """Return the fit's own candidates that do more work than any within the limits, the largest first."""
    names = [name for name in TEACHERS if name in sweep.model_names]
    budget = sweep.search.time_budget or 0
    train = min(catalog.training_images, 1.5 * sample_size(budget, compute, len(catalog.classes)))
    most = _TEACHER_SHARE * budget * compute.speed / (3 * train + len(catalog.splits["val"]))
    least = max((CANDIDATES[name].work(size) for name, size in models if name in TEACHERS), default=0)
    work = {
        SizedModel(name, size): CANDIDATES[name].work(size)
        for name in names
        for size in CANDIDATES[name].sizes
    }
    return sorted(
        (sized for sized in work if least < work[sized] <= most), key=work.__getitem__, reverse=True
    )


def named_teacher(sweep: Sweep) -> SizedModel | None:
    teacher = sweep.teacher
    if teacher is None:
        return None
    usual = CANDIDATES[teacher.model].sizes[1] if teacher.model in TEACHERS else _SIZE_OF_OTHERS
    return SizedModel(teacher.model, teacher.image_size or usual)


def examine_teacher(sweep: Sweep, sized: SizedModel, catalog: Catalog) -> "tuple[ModelInfo, nn.Module]":
    from thawtune.trainables.models.initial_weights import inspect_model

    weights = "none" if sweep.weights == "none" else "pretrained"
    plain = sweep.model_copy(update={"weights": weights, "layers": None, "cache": False})
    try:
        return inspect_model(plain, Config(**sized._asdict()), None, len(catalog.classes))
    except InputError as error:
        raise InputError(f"teacher: {str(error).removeprefix('model: ')}") from None
