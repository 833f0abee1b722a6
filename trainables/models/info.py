"""What the driver learns about a model once, for the plans, the workers and the record."""

from typing import Any, Literal

from pydantic import BaseModel

from thawtune.spaces.data_version import DEFAULT_DECODING, DecodeSpec
from thawtune.spaces.layers import Cut, LayerMap
from thawtune.spaces.presets import Rates
from thawtune.spaces.resize import CENTRE_SQUARE, ResizeSpec
from thawtune.trainables.data.decode.image import View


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
    # Where the model's sizes differ in their position embeddings alone, the other weights are stored once.
    shared_digest: str | None = None
    framing: ResizeSpec = CENTRE_SQUARE
    bgr: bool = False  # it takes blue first. `mean` and `std` are in its own order.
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

    def view(self, size: int, fit: str, decoding: DecodeSpec = DEFAULT_DECODING) -> View:
        """How it sees a picture under `data.fit`. transformers rounds a crop's corner down."""
        if fit == "pad":
            return View(size, fit, self.framing, decoding)
        if fit == "stretch":
            return View(size, fit, ResizeSpec(1.0, self.framing.interpolation, stretch=True), decoding)
        is_theirs = self.architecture is not None and self.architecture.library == "transformers"
        framing = CENTRE_SQUARE if fit == "square" else self.framing
        return View(size, "floor_crop" if is_theirs else "crop", framing, decoding)

    @property
    def weights_file(self) -> str:
        return f"inputs/{self.digest}.safetensors"

    @property
    def shared_weights_file(self) -> str | None:
        return self.shared_digest and f"inputs/{self.shared_digest}.safetensors"
