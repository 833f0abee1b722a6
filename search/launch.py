"""How a sweep is run this time: on which Ray, and with which of the user's Tune parts."""

import contextlib
import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from thawtune.search.setup.prepared_sweep import PreparedSweep
from thawtune.search.store.run_folder import RunFolder
from thawtune.spaces.errors import InputError
from thawtune.spaces.section import as_list
from thawtune.spaces.sweep import Sweep
from thawtune.trainables.backend.compute import Compute
from thawtune.trainables.backend.hardware import (
    Allocation,
    check_fits,
    check_precision,
    free_gpu_bytes,
    this_machine,
)
from thawtune.trainables.cluster import ray_start
from thawtune.trainables.models import hub

_CLOSING_SECONDS = 4  # to stop Ray, print the summary and exit


class Hardware(NamedTuple):
    allocation: Allocation  # what one trial gets
    compute: Compute  # what the whole sweep has
    numerics: list[str]  # the keys of the numerics that the workers will have


@dataclass
class Launch:
    """The options of one call of `run`, `fit` or `resume`. They are not stored with the sweep."""

    address: str | None = None
    reuse: Any = None  # one location or several
    ray_dashboard: bool = False
    quiet: bool = False
    scheduler: Any = None
    searcher: Any = None
    tune_callbacks: Any = None
    began: float = field(default_factory=time.monotonic)  # a fit's time counts from here
    dashboard_url: str | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        self.reuse = as_list(self.reuse, Iterable)
        self.tune_callbacks = as_list(self.tune_callbacks, Iterable)
        self._downloads_before = hub.download_seconds()
        self.is_embedded = ray_start.cluster_address(self.address) is None and not ray_start.is_running()

    @property
    def tune_parts(self) -> dict[str, str]:
        """The class names of the user's scheduler and searcher."""
        parts = {"scheduler": self.scheduler, "searcher": self.searcher}
        return {key: type(part).__name__ for key, part in parts.items() if part is not None}

    def deadline(self, budget: float) -> float:
        """Return when a fit's last task has to be done. Downloads do not count against the budget."""
        downloads = hub.download_seconds() - self._downloads_before
        return self.began + downloads + budget - _CLOSING_SECONDS

    def check(self, sweep: Sweep) -> None:
        if self.reuse and not sweep.cache:
            raise InputError("--reuse: with the cache off, no epoch is reused. Leave out one of the two.")
        for old in self.reuse:
            RunFolder(old).sweep()
        if not self.is_embedded:
            return
        machine = this_machine()
        allocation = Allocation.of(sweep.resources, [machine])
        check_fits(allocation, machine)
        check_precision(sweep.precision, has_gpu=bool(allocation.gpus))
        if allocation.gpus:
            from thawtune.trainables.backend.cuda_build import best_device

            best_device()  # it refuses a GPU that this PyTorch cannot drive

    def connect(self, stack: contextlib.ExitStack) -> None:
        """Join the cluster, or start an embedded Ray if none is running."""
        if self.is_embedded:
            self.dashboard_url = stack.enter_context(ray_start.connected(None, self.ray_dashboard))
        else:
            stack.enter_context(ray_start.connected(ray_start.cluster_address(self.address)))

    def compute(self, sweep: Sweep, stack: contextlib.ExitStack) -> Compute:
        """Count the workers that the sweep will have. A cluster is joined for that."""
        if self.is_embedded:
            return Compute.of(sweep, [this_machine()], is_dedicated=True)
        self.connect(stack)
        return Compute.of(sweep, ray_start.live_nodes(), is_dedicated=False)

    def hardware(self, prepared: PreparedSweep, folder: RunFolder, stack: contextlib.ExitStack) -> Hardware:
        """Look at the nodes, and divide them among the trials. A cluster is joined and checked."""
        sweep = prepared.sweep
        if self.is_embedded:
            from thawtune.trainables.backend.numerics import Numerics

            nodes = [this_machine()]
            allocation = prepared.allocation(nodes, free_gpu_bytes())
            numerics = [Numerics.of(sweep, allocation).key]
        else:
            from thawtune.search.setup.preflight import check_nodes

            self.connect(stack)
            nodes = ray_start.live_nodes()
            found = check_nodes(sweep, prepared.catalog, folder.files, Allocation.of(sweep.resources, nodes))
            allocation = prepared.allocation(nodes, min((free for _, free in found), default=0))
            numerics = [key for key, _ in found]
        return Hardware(allocation, Compute.of(sweep, nodes, self.is_embedded, allocation), numerics)
