"""Decides, stage by stage, whether a trial reads images or the cached output of its frozen front."""

import functools

from torch import nn

from thawtune.spaces.config import TrialConfig
from thawtune.spaces.plan import Stage
from thawtune.trainables.cache.frozen_output import choose_columns, column_for, frozen_depth, training_views
from thawtune.trainables.data.loader import Loader
from thawtune.trainables.io.state_dicts import changed_tensors
from thawtune.trainables.loop.extras import Extras
from thawtune.trainables.models.cutting import Shortcut
from thawtune.trainables.models.info import ModelInfo
from thawtune.trainables.models.starting import example_images
from thawtune.trainables.models.tracing import trace
from thawtune.trainables.runtime.context import WorkerContext


class TrialInputs:
    def __init__(
        self, context: WorkerContext, info: ModelInfo, config: TrialConfig, network: nn.Module, extras: Extras
    ) -> None:
        """`network` still has its starting weights."""
        self._context, self._info, self._config = context, info, config
        self._network, self._extras = network, extras
        self.notes: set[str] = set()
        sweep, numerics = context.job.sweep, context.numerics
        self._obstacle = self._find_obstacle()
        if not self._obstacle and (info.name in context.factories or info.name not in context.columns):
            context.columns[info.name] = choose_columns(network, info, sweep, context.job.catalog, numerics)
        self._columns = [] if self._obstacle else context.columns[info.name]
        if self._columns:
            self._example = example_images(1, sweep.data.image_size).to(numerics.device)
            with numerics.autocast():
                self._trace = trace(network, lambda: network(self._example))
        elif self._obstacle is None:
            self._obstacle = "no block's output fits budgets.frozen_output"

    def _find_obstacle(self) -> str | None:
        info = self._info
        if self._extras.cache_breakers:
            return f"{self._extras.cache_breakers[0]} may change the inputs or the model"
        if info.own_loss:
            return f"{info.name} is a ComposerModel, whose loss may look at the inputs"
        if not info.cuts:
            return f"{info.name} cannot be cut at a block boundary"
        if info.name in self._context.factories:
            changed = changed_tensors(self._network.state_dict(), self._context.start(info.name))
            if any(name.rpartition(".")[0] != info.layers.classifier for name in changed):
                return f"the starting weights of {info.name} depend on the config"
        return None

    def loader(self, split: str, batch_size: int = 1) -> Loader:
        feed = self._context.images(split, self._info, self._extras.transform)
        return Loader(feed.reader, feed, batch_size, self._context.rank, self._context.ranks)

    def serve(self, loader: Loader, split: str, stage: Stage) -> Shortcut | None:
        """Points the loader at the deepest cut that the stage allows, and returns the way on from there."""
        column = column_for(frozen_depth(stage, self._info.layers), self._columns)
        if column is None:
            self._explain(stage)
        if column is None or (split == "train" and not training_views(self._context.job.sweep)):
            loader.feed = self._context.images(split, self._info, self._extras.transform)
            return None
        table = self._context.frozen_output(split, self._info, self._config, self._columns)
        loader.feed = functools.partial(table.feed, column)
        return Shortcut(self._network, column.cut, self._example, self._trace)

    def _explain(self, stage: Stage) -> None:
        layers = self._info.layers.layers
        trainable = dict(stage.training.layers if stage.training else ())
        frozen = [layer for layer in layers if layer.name not in trainable and layer.block != layers[0].block]
        if not frozen or not self._context.job.sweep.cache:
            return
        reason = self._obstacle
        if reason is None and stage.training is not None and stage.training.update_frozen_bn:
            reason = "frozen_bn: update changes the frozen layers"
        elif reason is None and layers.index(frozen[-1]) > frozen_depth(stage, self._info.layers):
            reason = "a layer in front of the frozen ones trains"
        if reason is not None:
            self.notes.add(f"Trials run without cached frozen output where {reason}.")
