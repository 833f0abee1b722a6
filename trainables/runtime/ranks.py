"""Trains one trial on several Ray actors with DDP. It stands in for a single Worker."""

import dataclasses
import datetime
import os
import socket
import tempfile
import uuid
from typing import Any

import psutil
import ray
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

from thawtune.spaces.config import Config
from thawtune.trainables.messages.job import Assignment, Failure, Job, Report

# Long, because one rank may decode all the images while the others wait. A rank that dies is noticed at once.
_TIMEOUT = datetime.timedelta(hours=6)


def on_this_node(job: Job) -> Job:
    if not job.allocation.is_provisional:
        return job
    own = ray.get_runtime_context().get_node_id()
    node = next(node["Resources"] for node in ray.nodes() if node["NodeID"] == own)
    return dataclasses.replace(job, allocation=job.allocation.on(node))


class Rank:
    def __init__(self, job: Job, rank: int) -> None:
        self._job = job
        self._rank = rank
        self._ranks = job.allocation.workers
        self._address = ray.util.get_node_ip_address()
        # Ray shows each actor only its own GPU, so to Composer every rank is alone on its node.
        os.environ.update(RANK=str(rank), NODE_RANK=str(rank), WORLD_SIZE=str(self._ranks))
        os.environ.update(LOCAL_RANK="0", LOCAL_WORLD_SIZE="1")
        for interface, addresses in psutil.net_if_addrs().items():
            if any(address.address == self._address for address in addresses):
                os.environ.setdefault("GLOO_SOCKET_IFNAME", interface)
                os.environ.setdefault("NCCL_SOCKET_IFNAME", interface)
        self._listener: socket.socket | None = None

    def node(self) -> str:
        return str(ray.get_runtime_context().get_node_id())

    def host(self, one_node: bool) -> str | tuple[str, int]:
        """Return a place for the ranks to meet.

        Torch's TCP store asks DNS about peers, so one node uses a file.
        """
        if one_node:
            return os.path.join(tempfile.gettempdir(), f"thawtune-ranks-{uuid.uuid4().hex}")
        family = socket.AF_INET6 if ":" in self._address else socket.AF_INET
        self._listener = socket.create_server((self._address, 0), family=family)  # not on every interface
        return self._address, self._listener.getsockname()[1]

    def connect(self, place: str | tuple[str, int]) -> None:
        import torch.distributed

        from thawtune.trainables.runtime.worker import Worker

        store: torch.distributed.Store
        if isinstance(place, str):
            store = torch.distributed.FileStore(place, self._ranks)
        else:
            listener = None if self._listener is None else self._listener.detach()
            store = torch.distributed.TCPStore(
                *place, self._ranks, self._rank == 0, _TIMEOUT, master_listen_fd=listener, use_libuv=False
            )
        backend = "nccl" if self._job.allocation.gpus and torch.cuda.is_available() else "gloo"
        torch.distributed.init_process_group(backend, None, _TIMEOUT, self._ranks, self._rank, store)
        self._worker = Worker(on_this_node(self._job))

    def work(self, method: str, *arguments: Any) -> Any:
        return getattr(self._worker, method)(*arguments)


class Ranks:
    """Places a rank in each bundle after the first of the current placement group."""

    def __init__(self, job: Job) -> None:
        self._job = job
        self._actors: list[Any] = []
        self._assignment: Assignment | None = None
        self._uses_all_ranks = True

    def begin(self, assignment: Assignment) -> None:
        self._assignment = assignment
        self._uses_all_ranks = Config.from_flat(assignment.config).uses_all_ranks

    def _start(self) -> None:
        group = ray.util.get_current_placement_group()
        job = ray.put(self._job)
        assert group is not None
        given = self._job.allocation
        actor = ray.remote(Rank).options
        for rank in range(given.workers):
            place = PlacementGroupSchedulingStrategy(group, group.bundle_count - given.workers + rank)
            placed = actor(num_cpus=given.cpus, num_gpus=given.gpus, scheduling_strategy=place)
            self._actors.append(placed.remote(job, rank))
        one_node = len(set(self._on_all("node"))) == 1
        self._on_all("connect", ray.get(self._actors[0].host.remote(one_node)))

    def _on_all(self, method: str, *arguments: Any, first_only: bool = False) -> list[Any]:
        """Call a method on all ranks. Return as soon as one fails, since the others would wait for it."""
        actors = self._actors[:1] if first_only else self._actors
        calls = [getattr(actor, method).remote(*arguments) for actor in actors]
        waiting = calls
        while waiting:
            (done,), waiting = ray.wait(waiting)
            outcome = ray.get(done)
            if isinstance(outcome, Failure) and outcome.kind != "diverged":  # all ranks diverge together
                self._kill()
                return [outcome]
        return list(ray.get(calls))

    def attempt(self) -> Report | Failure:
        try:
            if not self._actors:
                self._start()
            if self._assignment is not None:
                self._on_all("work", "begin", self._assignment)
                self._assignment = None
            first, *others = self._on_all("work", "attempt", first_only=not self._uses_all_ranks)
        except ray.exceptions.RayError as error:
            self._kill()
            return Failure("lost", f"a rank was lost: {type(error).__name__}", str(error))
        if isinstance(first, Report):
            unreadable = {name: why for report in (first, *others) for name, why in report.unreadable.items()}
            return first.model_copy(update={"unreadable": unreadable})
        return first

    def end(self) -> None:
        if self._actors:
            self._on_all("work", "end")

    def _kill(self) -> None:
        for actor in self._actors:
            ray.kill(actor)
        self._actors = []
