"""What a worker keeps from one trial to the next: readers, starting weights and frozen output."""

import copy
import functools
import os
from collections.abc import Callable
from typing import Any

from torch import nn

from thawtune.spaces.config import TrialConfig
from thawtune.spaces.plan import digest
from thawtune.trainables.backend.numerics import Numerics, channels_last, make_channels_last
from thawtune.trainables.cache.frozen_output import Column, FrozenOutput, columns_used, training_views
from thawtune.trainables.data.loader import ImageFeed
from thawtune.trainables.data.split import Reader
from thawtune.trainables.io.state_dicts import StateDict
from thawtune.trainables.io.tensor_files import read_tree
from thawtune.trainables.models import starting
from thawtune.trainables.models.info import ModelInfo
from thawtune.trainables.runtime.job import Job


class WorkerContext:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.numerics = Numerics.choose(job.sweep.precision, job.allocation)
        self.ranks = job.allocation.workers
        self.rank = int(os.environ["RANK"]) if self.ranks > 1 else 0
        self.factories = job.code.install()
        self.readers: dict[str, Reader] = {}
        self._tables: dict[tuple[str, str, tuple[Column, ...]], FrozenOutput] = {}
        self.columns: dict[str, list[Column]] = {}  # by model; chosen anew for each network of a factory
        self._templates: dict[str, nn.Module] = {}
        self.start = functools.cache(self._read_start)

    def _read_start(self, model: str) -> StateDict:
        start = read_tree(self.job.folder, self.job.models[model].weights_file)
        return {name: channels_last(tensor) for name, tensor in start.items()}

    def new_network(self, info: ModelInfo, config: TrialConfig) -> nn.Module:
        """With its starting weights, on the device."""
        network, factory = self._templates.get(info.name), self.factories.get(info.name)
        if network is None:
            network = starting.rebuild(self.job.sweep, info, config, factory, len(self.job.catalog.classes))
            starting.load_start(network, self.start(info.name), self.job.sweep, factory)
            make_channels_last(network)
        if factory is None:
            self._templates[info.name], network = network, copy.deepcopy(network)
        return network.to(self.numerics.device)

    def images(self, split: str, info: ModelInfo, transform: Callable[..., Any] | None = None) -> ImageFeed:
        if split not in self.readers:
            self.readers[split] = self.job.catalog.open(split, self.numerics.threads)
        reader, data, device = self.readers[split], self.job.sweep.data, self.numerics.device
        return ImageFeed(reader, data.image_size, data.augment, info.mean, info.std, device, transform)

    def frozen_output(
        self, split: str, info: ModelInfo, config: TrialConfig, columns: list[Column]
    ) -> FrozenOutput:
        used = columns_used(self.job.frozen_depths, columns)
        key = (split, info.name, tuple(used))
        if key not in self._tables:
            if len(self._tables) >= 2 * len(self.job.models):
                del self._tables[next(iter(self._tables))]
            views = training_views(self.job.sweep) if split == "train" else 1
            # A user's module may be edited between sweeps.
            name = digest(info.name, info.digest, self.job.sweep_id if info.name in self.factories else "")
            feed, network = self.images(split, info), self.new_network(info, config)
            self._tables[key] = FrozenOutput(network, feed, views, used, self.numerics, name)
        return self._tables[key]
