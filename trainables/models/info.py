"""What the driver learns about a model once, for the plans, the workers and the record."""

from typing import Any, Literal

from pydantic import BaseModel

from thawtune.spaces.framing import PLAIN, Framing
from thawtune.spaces.layers import Cut, LayerMap
from thawtune.spaces.presets import Rates


class Architecture(BaseModel, frozen=True):
    """A model's config.json, from which it is built again without the hub or the folder."""

    library: Literal["timm", "transformers"]
    config: dict[str, Any]


class ModelInfo(BaseModel, frozen=True):
    """One model at one image size."""

    name: str
    layers: LayerMap
    cuts: tuple[Cut, ...]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    digest: str  # of the starting weights
    framing: Framing = PLAIN
    epsilon: float | None = None  # of a named model's BatchNorm layers
    own_loss: bool = False  # it is a ComposerModel
    own_metrics: dict[str, bool | None] = {}  # whether higher is better, where the metric says
    architecture: Architecture | None = None  # of a model from the hub or a folder
    any_size: bool = False  # the same network serves other image sizes
    rates: Rates = Rates()
    multiply_adds: tuple[int, ...] = ()  # of each layer, for one image
    cut_values: tuple[int, ...] = ()  # the numbers in one image's input at each cut
    outputs: int = 0  # the numbers that all its modules put out for one image, where they were counted
    latency: float | None = None  # of one image, in seconds, where it was measured

    @property
    def parameters(self) -> int:
        return sum(layer.size for layer in self.layers.layers)

    def fit(self, wanted: str) -> str:
        """`data.fit` for this model. The processors of transformers round a crop's corner down."""
        is_theirs = self.architecture is not None and self.architecture.library == "transformers"
        return "pad" if wanted == "pad" else "floor_crop" if is_theirs else "crop"

    @property
    def weights_file(self) -> str:
        return f"inputs/{self.digest}.safetensors"
