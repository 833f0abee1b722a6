"""How much frozen output a model may cache.

The workers and the estimates both use this. It needs no torch.
"""

from collections.abc import Collection, Sequence

from thawtune.spaces.backbone import SizedModel
from thawtune.spaces.layers import Cut, LayerMap
from thawtune.spaces.plan import Stage
from thawtune.spaces.scope import scope_of
from thawtune.spaces.sweep import Sweep
from thawtune.trainables.data.catalog import Catalog
from thawtune.trainables.models.info import ModelInfo

ROW_HEADER = 64  # bytes, of which the first says whether the image was readable
# What a device computes in the time that one value takes to come from the node cache. For a GPU that is
# 10 trillion multiply-adds against 4 GB a second in bf16, and for a core 100 billion against 8 GB in fp32.
_MULTIPLY_ADDS_PER_VALUE = {"gpu": 5000, "cpu": 50}
_FITS_ON_DEVICE = 2**28  # values that stay in a device's own memory, where reading them is almost free


def stored_rows(sweep: Sweep, catalog: Catalog, limit: int | None = None) -> int:
    """Return the most rows that the trials of one model store, so that they can all use the same cuts."""
    scope = scope_of(sweep)
    rows = catalog.training_count(limit) * scope.cached_views() + len(catalog.splits["val"])
    return scope.cached_resize_modes() * rows


def share_of_budget(sweep: Sweep, models: Collection[SizedModel], wanted: SizedModel) -> int:
    """Divide the budget equally among the models, and among a model's sizes in proportion to their pixels."""
    model_share = int(sweep.budgets.frozen_output) // len({sized.model for sized in models})
    pixels = sum(sized.image_size**2 for sized in models if sized.model == wanted.model)
    return model_share * wanted.image_size**2 // pixels


def cuts_worth_caching(info: ModelInfo, rows: int, has_gpu: bool) -> tuple[Cut, ...]:
    """Return the cuts at which reading is quicker than computing. Nothing is timed, so results repeat."""
    if not info.cut_values:  # they were not counted
        return info.cuts
    image_values = 3 * info.image_size**2 / 2  # an image's values are half as large as a cut's
    cost_per_value = _MULTIPLY_ADDS_PER_VALUE["gpu" if has_gpu else "cpu"]
    cuts = []
    for cut, values in zip(info.cuts, info.cut_values, strict=True):
        reading = (values - image_values) * cost_per_value
        computing = sum(info.multiply_adds[: cut.layers_before])
        if rows * values <= _FITS_ON_DEVICE or computing >= reading:
            cuts.append(cut)
    return tuple(cuts)


def fitting(sizes: Sequence[int], budget: int, rows: int) -> int:
    """Return how many of the deepest cuts fit together, given the bytes of a row at each."""
    room = budget / rows - ROW_HEADER
    for count, size in enumerate(reversed(sizes)):
        room -= size
        if room < 0:
            return count
    return len(sizes)


def frozen_depth(stage: Stage, layers: LayerMap) -> int:
    """Return how many layers, counted from the input, still have their initial weights."""
    if stage.training is None:
        return len(layers.layers)
    if stage.training.update_frozen_bn:
        return 0
    trainable = dict(stage.training.layers)
    return next((i for i, layer in enumerate(layers.layers) if layer.name in trainable), len(layers.layers))
