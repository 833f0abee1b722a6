"""Checks, before any trial starts, that a cluster's nodes can do the work."""

import importlib.metadata
import uuid
from collections.abc import Callable
from dataclasses import astuple
from typing import Any

import ray
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from thawtune.search.store import lease
from thawtune.spaces.errors import InputError
from thawtune.spaces.sweep import Sweep
from thawtune.trainables.backend.hardware import Allocation
from thawtune.trainables.data.catalog import Catalog
from thawtune.trainables.io.storage import Folder

PROBE_SECONDS = 180


def _probe() -> Callable[..., Any]:
    # A local function travels by value, so it also runs where thawtune is not installed.
    def probe(version: str, files: list[str], out: str, mark: str, numerics: Any, *given: Any) -> Any:
        """Return a problem, or the key of the node's numerics and the free memory of its GPUs."""
        import importlib.metadata
        import os

        found = next((each.version for each in importlib.metadata.distributions(name="thawtune")), "none")
        if found != version:
            return f"has thawtune {found}, and the driver has {version}. Install the same version there", ""
        if os.environ.get("CUDA_VISIBLE_DEVICES") == "":  # as Ray leaves it for a task without a GPU
            del os.environ["CUDA_VISIBLE_DEVICES"]

        from thawtune.spaces.errors import ThawtuneError
        from thawtune.trainables.backend.hardware import Allocation, free_gpu_bytes
        from thawtune.trainables.backend.numerics import Numerics
        from thawtune.trainables.io.storage import Folder, locate

        for file in files:
            try:
                fs, path = locate(file)
                fs.open_input_file(path).close()
                if file.endswith(".beton"):
                    from thawtune.trainables.data.sources.beton_file import import_ffcv

                    import_ffcv()
            except (OSError, ThawtuneError) as error:
                fix = "Mount the data at the same path on every node, or put it on S3 with `thawtune pack`"
                return f"cannot read {file} ({error}). {fix}", ""
        try:
            folder = Folder(out)
            folder.write(mark, folder.read(mark))
        except (OSError, ThawtuneError):
            fix = "Give --out a shared mount, or an s3:// address for which the node has credentials"
            return f"cannot write to the run folder {out}. {fix}", ""
        try:
            return "", (Numerics.choose(allocation=Allocation(*given), **numerics).key, free_gpu_bytes())
        except ThawtuneError as error:
            return f"cannot train: {error}", ""

    return probe


def check_nodes(
    sweep: Sweep, catalog: Catalog, folder: Folder, allocation: Allocation
) -> list[tuple[str, int]]:
    """Check each node that can hold a worker. Return its numerics' key and its fullest GPU's free memory."""
    nodes = [node for node in ray.nodes() if node["Alive"] and allocation.workers_on(node["Resources"])]
    files = list({split.entries[end].location for split in catalog.splits.values() for end in (0, -1)})
    mark = f"{lease.LEASES}/{uuid.uuid4().hex}.probe"
    version = importlib.metadata.version("thawtune")
    numerics = {"precision": sweep.precision, "own_convolutions": sweep.own_convolutions}
    arguments = (version, files, folder.location, mark, numerics, *astuple(allocation))
    probe = ray.remote(num_cpus=0, max_calls=1)(_probe())
    folder.write(mark, b"probe")
    found = []
    try:
        places = (NodeAffinitySchedulingStrategy(node["NodeID"], soft=False) for node in nodes)
        calls = [probe.options(scheduling_strategy=place).remote(*arguments) for place in places]
        for node, call in zip(nodes, calls, strict=True):
            name = f"{node['NodeManagerHostname']} ({node['NodeManagerAddress']}, id {node['NodeID'][:8]})"
            try:
                problem, facts = ray.get(call, timeout=PROBE_SECONDS)
            except ray.exceptions.GetTimeoutError:
                ray.cancel(call)
                fix = "See raylet.err there. Ray cannot start one from a Python with a space in its path"
                problem = f"has not answered from a worker in {PROBE_SECONDS} s. {fix}"
                facts = ""
            except ray.exceptions.RayTaskError as error:
                problem = f"cannot load thawtune ({error.cause}). Install it there as on the driver"
                facts = ""
            except ray.exceptions.RayError:
                continue  # the node has just gone away
            if problem:
                raise InputError(f"The node {name} {problem.rstrip('.')}.")
            found.append(facts)
    finally:
        folder.delete(mark)
    return found
