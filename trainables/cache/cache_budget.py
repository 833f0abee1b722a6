"""How much frozen output a backbone may keep. Workers and estimates both go by it. Needs no torch."""

from collections.abc import Collection, Sequence

from thawtune.spaces.layers import Cut, LayerMap
from thawtune.spaces.plan import Stage
from thawtune.spaces.sweep import Sweep
from thawtune.trainables.data.catalog import Catalog
from thawtune.trainables.models.info import ModelInfo

ROW_HEADER = 64  # bytes, of which the first says whether the image was readable
# What a device computes in the time that one value takes to come from the node cache. For a GPU that is
# 10 trillion multiply-adds against 4 GB a second in bf16, and for a core 100 billion against 8 GB in fp32.
_WORTH_A_VALUE = {"gpu": 5000, "cpu": 50}
_AT_HAND = 2**28  # values that stay in a device's own memory, from which they come at next to no cost


def training_views(augment: str, has_transform: bool) -> int:
    """How many versions of a training image there are: 0 where they are endless."""
    return 0 if has_transform else {"none": 1, "flip": 2}.get(augment, 0)


def stored_rows(sweep: Sweep, catalog: Catalog, limit: int | None = None) -> int:
    """The most that the trials of one backbone store, so that they can all share the same cuts."""
    space = sweep.full_space
    augments = [augment or sweep.data.augment for augment in space.extremes("augment")]
    views = max(training_views(augment, sweep.transform is not None) for augment in augments)
    views = 2 if sweep.search.is_fit else max(views, any(space.extremes("probe")))
    count = len(catalog.splits["train"])
    fits = 1 if sweep.search.is_fit else len(space.extremes("fit"))  # a fit soon keeps to one
    return fits * (min(count, limit or count) * views + len(catalog.splits["val"]))


def share_of_budget(sweep: Sweep, backbones: Collection[str], backbone: str) -> int:
    """Equal among the models, and among a model's sizes in proportion to their pixels."""
    model, _, size = backbone.rpartition("@")
    if backbone in sweep.model_names:
        return int(sweep.budgets.frozen_output) // len(sweep.model)
    parts = [name.rpartition("@") for name in backbones]
    pixels = sum(int(side) ** 2 for name, _, side in parts if name == model)
    return int(sweep.budgets.frozen_output) // len({name for name, _, _ in parts}) * int(size) ** 2 // pixels


def paying_cuts(info: ModelInfo, rows: int, image_size: int, has_gpu: bool) -> tuple[Cut, ...]:
    """Those at which reading is quicker than computing. Nothing is timed, so that results repeat."""
    if not info.cut_values:  # an older record does not have them
        return info.cuts

    def pays(cut: Cut, values: int) -> bool:
        beyond_the_image = values - 3 * image_size**2 / 2  # whose values are half as large
        price = beyond_the_image * _WORTH_A_VALUE["gpu" if has_gpu else "cpu"]
        return rows * values <= _AT_HAND or sum(info.multiply_adds[: cut.layers_before]) >= price

    return tuple(cut for cut, values in zip(info.cuts, info.cut_values, strict=True) if pays(cut, values))


def fitting(sizes: Sequence[int], budget: int, rows: int) -> int:
    """How many of the deepest cuts fit together, given the bytes of a row at each."""
    room = budget / rows - ROW_HEADER
    for count, size in enumerate(reversed(sizes)):
        if (room := room - size) < 0:
            return count
    return len(sizes)


def frozen_depth(stage: Stage, layers: LayerMap) -> int:
    """How many layers, from the input, have not changed since the start."""
    if stage.training is None:
        return len(layers.layers)
    if stage.training.update_frozen_bn:
        return 0
    trainable = dict(stage.training.layers)
    return next((i for i, layer in enumerate(layers.layers) if layer.name in trainable), len(layers.layers))
