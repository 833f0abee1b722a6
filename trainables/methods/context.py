"""What a worker keeps from one trial to the next: readers, starting weights and frozen output."""

import contextlib
import copy
import os
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import nn

from thawtune.spaces.backbone import InputSpec, SizedModel
from thawtune.spaces.config import TrialConfig
from thawtune.spaces.plan import digest
from thawtune.trainables.backend.hardware import GPU_CACHE_SHARE
from thawtune.trainables.backend.numerics import Numerics, channels_last, make_channels_last
from thawtune.trainables.backend.transfers import GpuCache
from thawtune.trainables.cache.frozen_output import Column, FrozenOutput, columns_used
from thawtune.trainables.cluster.spreading import Helpers
from thawtune.trainables.data.decode.image import View
from thawtune.trainables.data.loaders.loader import ImageFeed
from thawtune.trainables.data.loaders.split import Reader, Split
from thawtune.trainables.data.seen_images import SeenImages
from thawtune.trainables.io.state_dicts import StateDict
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.messages.job import Job
from thawtune.trainables.models import initial_weights
from thawtune.trainables.models.info import INPUTS, ModelInfo
from thawtune.trainables.models.stored_weights import read_initial_weights

# A refit with flips needs this many tables, which is the most that any trial needs.
_TABLES_PER_BACKBONE = 5


class WorkerContext:
    def __init__(self, job: Job) -> None:
        self.job = job
        self.numerics = Numerics.of(job.sweep, job.allocation)
        self.threads = self.numerics.threads  # more, for a task that has the machine to itself
        self.ranks = job.allocation.workers
        self.rank = int(os.environ["RANK"]) if self.ranks > 1 else 0
        self.factories = job.code.install()
        self.helpers: Helpers | None = None  # for the frozen passes of the task in hand
        self.until: float | None = None  # as its assignment has it
        self.readers: dict[tuple[str, View, int | None, bool], Reader] = {}
        self._tables: dict[tuple[Any, ...], FrozenOutput] = {}
        # By model and limit on the images. They are chosen again for each network of a factory.
        self.columns: dict[tuple[SizedModel, int | None], list[Column]] = {}
        self.has_room_for: dict[tuple[SizedModel, int | None], bool] = {}  # those columns
        self._templates: dict[tuple[Any, ...], nn.Module] = {}
        self._initial_weights: dict[str, StateDict] = {}
        self._initial_weights_on_device: dict[str, StateDict] = {}  # of the model that was trained last
        self.gpu_cache: GpuCache | None = None
        if self.numerics.device != "cpu":
            share = job.allocation.gpus * torch.cuda.get_device_properties().total_memory
            self.gpu_cache = GpuCache(self.numerics.device, int(GPU_CACHE_SHARE * share))

    def initial_weights(self, info: ModelInfo) -> StateDict:
        if info.digest not in self._initial_weights:
            weights = read_initial_weights(self.job.folder, info)
            self._initial_weights[info.digest] = {
                name: channels_last(tensor) for name, tensor in weights.items()
            }
        return self._initial_weights[info.digest]

    def initial_weights_on_device(self, info: ModelInfo) -> StateDict:
        """Return the weights that each epoch's weights are compared with."""
        if info.digest not in self._initial_weights_on_device:
            device = self.numerics.device
            weights = {name: tensor.to(device) for name, tensor in self.initial_weights(info).items()}
            self._initial_weights_on_device = {info.digest: weights}
        return self._initial_weights_on_device[info.digest]

    def is_unseen(self, split: Split) -> np.ndarray:
        """Return for each id whether the model that the sweep starts from, if any, has not learnt from it."""
        seen = None if self.job.earlier is None else SeenImages.read(Folder(self.job.folder / INPUTS))
        if seen is None:
            return np.ones(len(split), bool)
        return ~seen.has_learnt([split.entry(sample) for sample in range(len(split))])

    def new_network(self, info: ModelInfo, config: TrialConfig) -> nn.Module:
        """Return a network of the caller's own, with its initial weights, on the device."""
        network = self._initial_network(info, config)
        if info.name not in self.factories:
            network = copy.deepcopy(network)
        return network.to(self.numerics.device)

    def _initial_network(self, info: ModelInfo, config: TrialConfig) -> nn.Module:
        """Return a network with its initial weights. A named model's is shared, and must not be changed."""
        key = (info.name, info.digest, info.any_size or info.image_size)
        job = self.job
        network = self._templates.get(key)
        factory = self.factories.get(info.name)
        if network is None:
            with contextlib.nullcontext() if factory else initial_weights.skipping_weight_init():
                network = initial_weights.rebuild(job.sweep, info, config, factory, len(job.catalog.classes))
            initial_weights.load_start(network, self.initial_weights(info), job.sweep, factory)
            make_channels_last(network)
        if factory is None:
            self._templates[key] = network
        return network

    def images(
        self,
        split: str,
        input_spec: InputSpec,
        transform: Callable[..., Any] | None = None,
        streams: bool = False,
    ) -> ImageFeed:
        info = self.job.info(input_spec.backbone.sized_model)
        augmentation = input_spec.augmentation
        device = self.numerics.device
        view = info.view(input_spec.backbone.resize_mode).for_training(augmentation)
        key = (split, view, input_spec.limit, streams)
        if key not in self.readers:
            self.readers[key] = self.job.open(split, self.threads, view, input_spec.limit, streams)
        reader = self.readers[key]
        return ImageFeed(
            reader,
            info.image_size,
            augmentation,
            info.mean,
            info.std,
            device,
            transform,
            self.gpu_cache,
            info.bgr,
        )

    def frozen_output(
        self,
        feed: ImageFeed,
        info: ModelInfo,
        config: TrialConfig,
        columns: list[Column],
        mirrored: bool,
        microbatch: int | None,
    ) -> FrozenOutput:
        used = columns_used(self.job.frozen_depths, columns)
        key = (feed.reader, info.sized_model, tuple(used), mirrored, microbatch)
        if key not in self._tables:
            if len(self._tables) >= _TABLES_PER_BACKBONE * len(self.job.models):
                del self._tables[next(iter(self._tables))]
            # A user's module may be edited between sweeps.
            own = self.job.sweep_id if info.name in self.factories else ""
            network_of = self._initial_network if self.numerics.device == "cpu" else self.new_network
            name = digest(info.name, info.digest, own)
            network = network_of(info, config)
            self._tables[key] = FrozenOutput(network, feed, mirrored, used, self.numerics, name, microbatch)
        return self._tables[key]
