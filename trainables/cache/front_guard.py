"""Keeps cached output from being served once a user's callback has changed the frozen front."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from thawtune.spaces.layers import Cut, LayerMap
from thawtune.trainables.data.loaders.loader import Feed, Loader
from thawtune.trainables.internals.torch_internals import forward_hook_count
from thawtune.trainables.io.state_dicts import changed_tensors
from thawtune.trainables.models.cut_points import Shortcut
from thawtune.trainables.models.layer_discovery import is_inside


class FrozenFront:
    """A network as it was when its output was cached."""

    def __init__(self, network: nn.Module, layers: LayerMap, start: Mapping[str, torch.Tensor]) -> None:
        self.network = network
        self._layers = layers
        self._start = start
        self._modules = {
            name: (module, forward_hook_count(module)) for name, module in network.named_modules()
        }

    def checker(self, cut: Cut, skipped: list[str]) -> Callable[[], bool]:
        """Return a function that tells whether the part before the cut would now compute something else."""
        layers = self._layers.layers[: cut.layers_before]
        layer_names = {layer.name for layer in layers}
        tensors = {name for layer in layers for name in layer.parameters}
        tensors |= {name for name in self._start if name.rpartition(".")[0] in layer_names}
        modules = [name for name in self._modules if any(is_inside(name, outer) for outer in skipped)]

        def has_changed() -> bool:
            current = dict(self.network.named_modules())
            for name in modules:
                module, hooks = self._modules[name]
                if module.training or forward_hook_count(module) != hooks or current.get(name) is not module:
                    return True
            state = self.network.state_dict(keep_vars=True)
            if any(name not in state or state[name].requires_grad for name in tensors):
                return True
            # By value, since a change through `.data` leaves no other trace.
            return bool(changed_tensors({name: state[name] for name in tensors}, self._start))

        return has_changed


class GuardedShortcut:
    """Stands in for a Shortcut. While the front differs, it runs the whole network on the batch's images."""

    def __init__(
        self,
        shortcut: Shortcut,
        front: FrozenFront,
        cut: Cut,
        loader: Loader,
        images: Feed,
        on_change: Callable[[], None],
    ) -> None:
        self._shortcut = shortcut
        self._network = front.network
        self._has_changed = front.checker(cut, shortcut.skipped_names)
        self._loader = loader
        self._images = images
        self._on_change = on_change
        self._batch = loader.ids
        self._taken = 0  # of that batch, by earlier microbatches

    def _next_ids(self, count: int) -> np.ndarray:
        if self._loader.ids is not self._batch or self._taken + count > len(self._batch):
            self._batch = self._loader.ids
            self._taken = 0
        self._taken += count
        return self._batch[self._taken - count : self._taken]

    def run(self, features: torch.Tensor) -> Any:
        ids = self._next_ids(len(features))
        if not self._has_changed():
            return self._shortcut.run(features)
        self._on_change()
        ((_, images),) = self._images([ids], self._loader.draws)
        return self._network(images)
