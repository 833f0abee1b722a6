"""What an export's model.json says of its model."""

from pydantic import BaseModel, Field, computed_field

from thawtune.spaces.config import Value
from thawtune.spaces.data_version import DATA_VERSION, DataVersion, DecodeSpec, Levels
from thawtune.spaces.factories import is_factory
from thawtune.spaces.resize import CENTRE_SQUARE, ResizeSpec
from thawtune.spaces.sweep import Runtime
from thawtune.trainables.data.decode.image import View
from thawtune.trainables.inner_layers.known_images import UnknownSpec
from thawtune.trainables.inner_layers.stored_head import HeadSpec
from thawtune.trainables.models.builder import is_torchvision
from thawtune.trainables.models.info import Architecture
from thawtune.trainables.problems.registry import StoredProblem
from thawtune.trainables.problems.scaling import Scaling


class TrainingData(BaseModel, frozen=True):
    """Lets `evaluate` recognise the images that a model was trained or chosen on."""

    path: str | None  # the sweep's data.path
    splits: dict[str, str]  # a hash of each one's images
    precision: str  # that they were scored in
    refitted: bool = False
    largest_size: int | None = None  # of the sweep, for which a Dataset's images were shrunk before hashing


class OnnxSpec(BaseModel, frozen=True):
    """An export's model.onnx."""

    digest: str  # of the file, so that no other one is run in its place
    int8: bool = False


class ModelCard(BaseModel, frozen=True):
    """All that it takes, beside the weights, to build the model and feed it."""

    model: str
    problem: StoredProblem
    image_size: int
    fit: str
    mean: tuple[float, ...]
    std: tuple[float, ...]
    precision: str  # that it computes in
    own_convolutions: bool = Field(default=True, exclude=True)  # not stored, as an export computes in fp32
    classifier: str
    config: dict[str, Value]
    code_folder: str | None = None
    algorithms: str | None = None  # the factory whose algorithms changed the architecture, if any did
    architecture: Architecture | None = None  # of a model that is truncated, or from the hub or a folder
    truncated_to: int | None = None  # the stages or blocks that it has left, if it is truncated
    resize: ResizeSpec = CENTRE_SQUARE
    bgr: bool = False
    levels: Levels | None = None
    pages: tuple[int, ...] | None = None
    rules: DataVersion = DATA_VERSION  # of its decoding
    epsilon: float | None = None  # of its BatchNorm layers
    kernel_head: HeadSpec | None = None  # where one takes the place of the classifier
    temperature: float = 1.0  # by which the trained logits are divided
    scaling: Scaling | None = None  # that the network's outputs still need
    seen: TrainingData | None = None
    unknown: UnknownSpec | None = None  # of the check for unknown images
    onnx: OnnxSpec | None = None

    @computed_field  # type: ignore[prop-decorator]
    @property
    def classes(self) -> list[str]:
        """The names of the outputs. They are also written at the top of model.json, for users' scripts."""
        return self.problem.classes

    @property
    def needs_code(self) -> bool:
        return bool(self.factories)

    @property
    def factories(self) -> dict[str, str]:
        """The names of the factories that the model needs, by their sweep key."""
        named = {"model": self.model if is_factory(self.model) else None, "algorithms": self.algorithms}
        return {key: name for key, name in named.items() if name is not None}

    @property
    def divisor(self) -> float:
        """What the network's output is divided by. Usually the temperature is in the classifier's weights."""
        return self.temperature if self.needs_code else 1.0

    @property
    def library(self) -> str | None:
        """The library that can build the network. It loads the export too, unless there is a kernel head."""
        if self.needs_code or is_torchvision(self.model):
            return None
        return self.architecture.library if self.architecture else "timm"

    @property
    def runtime(self) -> Runtime:
        """The fastest that the export has a file for."""
        if self.onnx is None:
            return "pytorch"
        return "onnx-int8" if self.onnx.int8 else "onnx"

    @property
    def view(self) -> View:
        return View(self.image_size, self.fit, self.resize, DecodeSpec(self.levels, self.pages, self.rules))
