"""What the driver learns about a model once, for the plans, the workers and the record."""

from typing import Any, Literal

from pydantic import BaseModel

from thawtune.spaces.backbone import SizedModel
from thawtune.spaces.data_version import DEFAULT_DECODING, DecodeSpec
from thawtune.spaces.layers import Cut, LayerMap
from thawtune.spaces.presets import Rates
from thawtune.spaces.resize import CENTRE_SQUARE, ResizeSpec
from thawtune.trainables.data.decode.image import View

INPUTS = "inputs"  # the folder of starting weights in a run folder


class Architecture(BaseModel, frozen=True):
    """A model's config.json, from which it is built again without the hub or the folder."""

    library: Literal["timm", "transformers"]
    config: dict[str, Any]


class ModelInfo(BaseModel, frozen=True):
    """One model at one image size and depth."""

    name: str
    image_size: int
    kept_depth: float = 1.0  # the value of that key
    truncated_to: int | None = None  # the stages or blocks that it has left, if it is truncated
    layers: LayerMap
    cuts: tuple[Cut, ...]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    digest: str  # of the starting weights
    # Where the model's sizes differ in their position embeddings alone, the other weights are stored once.
    shared_digest: str | None = None
    resize: ResizeSpec = CENTRE_SQUARE
    bgr: bool = False  # it takes blue first. `mean` and `std` are in its own order.
    epsilon: float | None = None  # of a named model's BatchNorm layers
    own_loss: bool = False  # it is a ComposerModel
    own_metrics: dict[str, bool | None] = {}  # whether higher is better, where the metric says
    architecture: Architecture | None = None  # of a model that is truncated, or from the hub or a folder
    any_size: bool = False  # the same network serves other image sizes
    rates: Rates = Rates()
    multiply_adds: tuple[int, ...] = ()  # of each layer, for one image
    cut_values: tuple[int, ...] = ()  # the numbers in one image's input at each cut
    outputs: int = 0  # the numbers that all its modules put out for one image, where they were counted
    latency: float | None = None  # of one image, in seconds, where it was measured

    @property
    def parameters(self) -> int:
        return sum(layer.size for layer in self.layers.layers)

    def room_for_head(self, max_params: int) -> int:
        """Return how many parameters a kernel head may have. It takes the place of the classifier."""
        classifier = next(layer for layer in self.layers.layers if layer.name == self.layers.classifier)
        return max(1, max_params - self.parameters + classifier.size)

    @property
    def sized_model(self) -> SizedModel:
        return SizedModel(self.name, self.image_size, self.kept_depth)

    def view(self, resize_mode: str, decoding: DecodeSpec = DEFAULT_DECODING) -> View:
        """Return how an image is prepared for this model, given the value of the key `fit`."""
        size = self.image_size
        if resize_mode == "pad":
            return View(size, "pad", self.resize, decoding)
        if resize_mode == "stretch":
            return View(size, "stretch", ResizeSpec(1.0, self.resize.interpolation, stretch=True), decoding)
        resize = CENTRE_SQUARE if resize_mode == "square" else self.resize
        if self.architecture is not None and self.architecture.library == "transformers":
            return View(size, "floor_crop", resize, decoding)  # it rounds a crop's corner down
        return View(size, "crop", resize, decoding)

    @property
    def weights_file(self) -> str:
        return f"{INPUTS}/{self.digest}.safetensors"

    @property
    def shared_weights_file(self) -> str | None:
        return self.shared_digest and f"{INPUTS}/{self.shared_digest}.safetensors"


Models = dict[SizedModel, ModelInfo]
