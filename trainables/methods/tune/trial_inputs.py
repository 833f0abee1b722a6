"""Decides, stage by stage, whether a trial reads images or the cached output of its frozen layers."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import nn

from thawtune.spaces.backbone import InputSpec
from thawtune.spaces.config import TrialConfig
from thawtune.spaces.plan import Stage
from thawtune.spaces.scope import training_views
from thawtune.trainables.cache.cache_budget import frozen_depth, stored_rows
from thawtune.trainables.cache.front_guard import FrozenFront, GuardedShortcut
from thawtune.trainables.cache.frozen_output import (
    Column,
    choose_columns,
    column_for,
    columns_used,
    frozen_feed,
)
from thawtune.trainables.data.loaders.loader import Feed, ImageFeed, JoinedReader, Loader, joined_feed
from thawtune.trainables.io.node_cache import has_room
from thawtune.trainables.io.state_dicts import changed_tensors
from thawtune.trainables.methods.context import WorkerContext
from thawtune.trainables.models.cut_points import Shortcut
from thawtune.trainables.models.forward_trace import example_images, trace

# A refit has no validation score. It still evaluates, on a few images, since that is where a divergence
# shows and where an algorithm such as EMA puts its weights in place.
_REFIT_VAL_IMAGES = 8


class TrialInputs:
    def __init__(
        self,
        context: WorkerContext,
        input_spec: InputSpec,
        config: TrialConfig,
        network: nn.Module,
        transform: Callable[..., Any] | None = None,
        cache_breakers: Sequence[str] = (),
        has_callbacks: bool = False,
    ) -> None:
        """`network` must have its initial weights.

        `cache_breakers` names what may change it or its inputs.
        """
        job = context.job
        numerics = context.numerics
        self._context = context
        self._info = job.models[input_spec.backbone.sized_model]
        self._input_spec = input_spec
        self._config = config
        self._network = network
        self._transform = transform
        self.notes: set[str] = set()
        self.microbatch: int | None = None  # the limit after running out of memory
        self._front = None
        if has_callbacks:
            self._front = FrozenFront(
                network, self._info.layers, context.initial_weights_on_device(self._info)
            )
        self._obstacle = self._find_obstacle(cache_breakers)
        key = (self._info.sized_model, input_spec.limit)
        if not self._obstacle and (self._info.name in context.factories or key not in context.columns):
            budget = job.cache_budget(self._info)
            rows = stored_rows(job.sweep, job.catalog, input_spec.limit)
            cuts = job.cuts(self._info, input_spec.limit)
            context.columns[key] = choose_columns(
                network, cuts, self._info.image_size, numerics, budget, rows
            )
        self._columns = [] if self._obstacle else context.columns[key]
        used = columns_used(job.frozen_depths, self._columns)
        size = sum(column.size for column in used) * stored_rows(job.sweep, job.catalog, input_spec.limit)
        if key not in context.has_room_for and used:  # asked once, since the tables then take that room
            context.has_room_for[key] = has_room(size)
        if used and not context.has_room_for[key]:
            self._obstacle = "the node cache has no room for it"
            self._columns = []
        if self._columns:
            self._example = example_images(1, self._info.image_size).to(numerics.device)
            with numerics.autocast():
                self._trace = trace(network, lambda: network(self._example))
        elif self._obstacle is None:
            self._obstacle = "no block's output fits budgets.frozen_output"

    def _find_obstacle(self, cache_breakers: Sequence[str]) -> str | None:
        info = self._info
        if cache_breakers:
            return f"{cache_breakers[0]} may change the inputs or the model"
        if info.own_loss:
            return f"{info.name} is a ComposerModel, whose loss may look at the inputs"
        if not info.cuts:
            return f"{info.name} cannot be cut at a block boundary"
        if info.name in self._context.factories:
            changed = changed_tensors(self._network.state_dict(), self._context.initial_weights(info))
            if any(name.rpartition(".")[0] != info.layers.classifier for name in changed):
                return f"the starting weights of {info.name} depend on the config"
        return None

    def images(self, split: str) -> list[ImageFeed]:
        """Return the feeds that make up a split. A refit's training split includes the validation images."""
        input_spec = self._input_spec
        context = self._context
        if split != "train":
            limit = _REFIT_VAL_IMAGES * context.ranks if split == "val" and input_spec.with_val else None
            return [context.images(split, InputSpec(input_spec.backbone, limit=limit))]
        feeds = [context.images("train", input_spec, self._transform)]
        if input_spec.with_val:
            feeds.append(context.images("val", input_spec._replace(limit=None), self._transform))
        return feeds

    def loader(self, split: str, batch_size: int = 1, shared: bool = True) -> Loader:
        """Return a loader for a split. `shared` says whether the ranks divide the images among them."""
        feeds = self.images(split)
        context = self._context
        reader = feeds[0].reader if len(feeds) == 1 else JoinedReader(feeds[0].reader, feeds[1].reader)
        ranks = (context.rank, context.ranks) if shared else ()
        return Loader(reader, self._feed(feeds, None, 0), batch_size, *ranks)

    def _feed(self, images: list[ImageFeed], column: Column | None, views: int) -> Feed:
        def cached(feed: ImageFeed, at: Column) -> Feed:
            table = self._context.frozen_output
            settings = (self._info, self._config, self._columns)
            tables = [table(feed, *settings, bool(view), self.microbatch) for view in range(views)]
            return frozen_feed(tables, at, feed.device, feed.gpu_cache)

        feeds = [feed if column is None else cached(feed, column) for feed in images]
        return feeds[0] if len(feeds) == 1 else joined_feed(feeds[0], feeds[1], len(images[0].reader.split))

    def serve(self, loader: Loader, split: str, stage: Stage) -> Shortcut | GuardedShortcut | None:
        """Point the loader at the deepest cut that the stage allows.

        Return what runs the rest of the model.
        """
        column = column_for(frozen_depth(stage, self._info.layers), self._columns)
        if column is None:
            self._explain(stage)
        views = 1
        if split == "train":
            views = training_views(self._input_spec.augmentation, self._transform is not None)
        column = column if views else None
        loader.feed = self._feed(self.images(split), column, views)
        if column is None:
            return None
        shortcut = Shortcut(self._network, column.cut, self._example, self._trace)
        if self._front is None:
            return shortcut
        images = self._feed(self.images(split), None, 0)
        note = "Trials run without cached frozen output where a callback has changed the frozen layers."
        return GuardedShortcut(
            shortcut, self._front, column.cut, loader, images, lambda: self.notes.add(note)
        )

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
