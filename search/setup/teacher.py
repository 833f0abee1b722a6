"""The model that a probe is distilled from."""

from typing import TYPE_CHECKING

from thawtune.spaces.backbone import SizedModel
from thawtune.spaces.config import ProbeConfig
from thawtune.spaces.errors import InputError
from thawtune.spaces.fit_space import CANDIDATES, TEACHERS
from thawtune.spaces.sweep import Sweep
from thawtune.trainables.data.catalog import Catalog
from thawtune.trainables.models.info import ModelInfo

if TYPE_CHECKING:
    from torch import nn

_DEFAULT_SIZE = 224  # for a teacher that is not one of a fit's candidates


def named_teacher(sweep: Sweep) -> SizedModel | None:
    teacher = sweep.teacher
    if teacher is None or sweep.search.distil is False:
        return None
    usual = CANDIDATES[teacher.model].sizes[1] if teacher.model in TEACHERS else _DEFAULT_SIZE
    return SizedModel(teacher.model, teacher.image_size or usual)


def examine_teacher(sweep: Sweep, sized: SizedModel, catalog: Catalog) -> "tuple[ModelInfo, nn.Module]":
    from thawtune.trainables.models.initial_weights import inspect_model

    weights = "none" if sweep.weights == "none" else "pretrained"
    plain = sweep.model_copy(update={"weights": weights, "layers": None, "cache": False})
    try:
        return inspect_model(
            plain, ProbeConfig(model=sized.model, image_size=sized.image_size), None, len(catalog.classes)
        )
    except InputError as error:
        raise InputError(f"teacher: {str(error).removeprefix('model: ')}") from None
