"""What the driver learns about a model once, for the plans, the workers and the record."""

from pydantic import BaseModel

from thawtune.spaces.layers import Cut, LayerMap


class ModelInfo(BaseModel, frozen=True):
    name: str
    layers: LayerMap
    cuts: tuple[Cut, ...]
    mean: tuple[float, ...]
    std: tuple[float, ...]
    digest: str  # of the starting weights
    own_loss: bool = False  # it is a ComposerModel
    own_metrics: dict[str, bool | None] = {}  # whether higher is better, where the metric says

    @property
    def weights_file(self) -> str:
        return f"inputs/{self.digest}.safetensors"
