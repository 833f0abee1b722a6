"""The ComposerModel that a trial trains."""

from typing import Any

from composer import ComposerModel
from torch import nn
from torchmetrics import Metric

from thawtune.trainables.backend.numerics import Numerics
from thawtune.trainables.cache.front_guard import GuardedShortcut
from thawtune.trainables.data.loaders.loader import Batch
from thawtune.trainables.internals.torch_internals import BatchNorm
from thawtune.trainables.models.builder import is_composer_model
from thawtune.trainables.models.cut_points import Shortcut
from thawtune.trainables.problems.problem import LossFunction


class TrialModel(ComposerModel):
    """Wraps a plain module, or a user's ComposerModel whose loss and metrics it then passes on."""

    def __init__(self, module: nn.Module, numerics: Numerics) -> None:
        super().__init__()
        self.module: Any = module
        self._own = is_composer_model(module)
        self._numerics = numerics
        self.loss_function: LossFunction | None = None  # each stage that trains sets it
        # Set where the batches hold the frozen front's output in place of images.
        self.shortcuts: dict[str, Shortcut | GuardedShortcut | None] = {"train": None, "eval": None}

    def _logits(self, batch: Batch, shortcut: Shortcut | GuardedShortcut | None) -> Any:
        # Composer refuses bf16 on a CPU, so the autocast is ours.
        with self._numerics.autocast():
            if shortcut is not None:
                return shortcut.run(batch[0])
            return self.module(batch if self._own else batch[0])

    def forward(self, batch: Batch) -> Any:
        if len(batch[0]) > 1:
            return self._logits(batch, self.shortcuts["train"])
        norms = [m for m in self.modules() if isinstance(m, BatchNorm) and m.training]
        for norm in norms:  # one sample has no batch statistics
            norm.eval()
        outputs = self._logits(batch, self.shortcuts["train"])
        for norm in norms:
            norm.train()
        return outputs

    def eval_forward(self, batch: Batch, outputs: Any = None) -> Any:
        if self._own:
            with self._numerics.autocast():
                return self.module.eval_forward(batch, outputs)
        return self._logits(batch, self.shortcuts["eval"]) if outputs is None else outputs

    def loss(self, outputs: Any, batch: Batch, *args: Any, **kwargs: Any) -> Any:
        if self._own:
            return self.module.loss(outputs, batch, *args, **kwargs)
        assert self.loss_function is not None
        return self.loss_function(outputs, batch[1])

    def get_metrics(self, is_train: bool = False) -> dict[str, Metric]:
        return dict(self.module.get_metrics(is_train)) if self._own else {}

    def update_metric(self, batch: Batch, outputs: Any, metric: Metric) -> Any:
        return self.module.update_metric(batch, outputs, metric)
