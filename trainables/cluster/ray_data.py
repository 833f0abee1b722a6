"""Runs a function over chunks of work on a pool of Ray Data's actors."""

import contextlib
import logging
import pickle
import queue
import socket
import threading
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import pyarrow
import ray
import ray.data

from thawtune.spaces.errors import ThawtuneError
from thawtune.trainables.backend.hardware import Allocation
from thawtune.trainables.internals import ray_internals


class WorkerLost(Exception):
    """An actor or its node has died."""


class _Helper:
    def __init__(self, shipped: list[Any], threads: int) -> None:
        """`shipped` holds a reference to the function and the chunks."""
        import torch

        torch.set_num_threads(threads)
        self._shipped = shipped
        self._work: tuple[Callable[[Any], Any], Sequence[Any]] | None = None

    def _outcome(self, place: int) -> Any:
        """Return the result or the error. Raised, that could not be told from a lost worker."""
        try:
            self._work = self._work or ray.get(self._shipped[0])
            function, chunks = self._work
            return function(chunks[place])
        except ThawtuneError as error:
            return type(error)(f"On the node {socket.gethostname()}: {error}")
        except Exception:
            return ThawtuneError(f"The node {socket.gethostname()} failed: {traceback.format_exc()}")

    def __call__(self, batch: pyarrow.Table) -> pyarrow.Table:
        outcomes = [pickle.dumps(self._outcome(place)) for place in batch["item"].to_pylist()]
        return pyarrow.table({"outcome": pyarrow.array(outcomes, pyarrow.large_binary())})


def _dataset(shipped: Any, chunks: int, allocation: Allocation, count: int) -> Any:
    places = ray.data.from_items(list(range(chunks)), override_num_blocks=chunks)
    places.context.enable_progress_bars = False
    places.context.print_on_execution_start = False
    places.context.execution_options.preserve_order = True
    places.context.max_tasks_in_flight_per_actor = 2
    options: dict[str, Any] = {"max_restarts": 0, "max_task_retries": 0}
    if allocation.accelerator:
        options["accelerator_type"] = allocation.accelerator
    with warnings.catch_warnings():
        # Ray 2.61 deprecates these options, but has no other way to turn off an actor's restarts.
        warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")
        return places.map_batches(
            _Helper,
            fn_constructor_args=([shipped], max(1, int(allocation.cpus))),
            batch_size=None,
            batch_format="pyarrow",
            compute=ray.data.ActorPoolStrategy(min_size=1, max_size=count, initial_size=count),
            num_cpus=allocation.cpus,
            num_gpus=allocation.gpus,
            **options,
        )


def _collect(dataset: Any, outcomes: "queue.Queue[Any]", is_abandoned: threading.Event) -> None:
    def put(outcome: Any) -> None:
        while not is_abandoned.is_set():
            with contextlib.suppress(queue.Full):
                return outcomes.put(outcome, timeout=0.5)
        return None

    try:
        for batch in dataset.iter_batches(batch_size=None, batch_format="pyarrow", prefetch_batches=0):
            for pickled in batch["outcome"]:
                put(pickle.loads(pickled.as_buffer()))
            if is_abandoned.is_set():
                return
    except ray.exceptions.RayError as error:
        put(WorkerLost(error))
    except Exception as error:
        put(error)


@contextlib.contextmanager
def _collected(dataset: Any) -> Iterator["queue.Queue[Any]"]:
    """Run the dataset in a thread. Its iterator has no timeout, and waits for ever on a full cluster."""
    outcomes: queue.Queue[Any] = queue.Queue(2)
    is_abandoned = threading.Event()
    stop = ray_internals.stopper_of(dataset)
    collector = threading.Thread(target=_collect, args=(dataset, outcomes, is_abandoned), daemon=True)
    collector.start()
    try:
        yield outcomes
    finally:
        # A thread that calls Ray after `ray.shutdown` starts a Ray of its own, or ends the process.
        is_abandoned.set()
        while collector.is_alive():
            stop()
            collector.join(0.2)
        stop()


def mapped(
    function: Callable[[Any], Any], chunks: Sequence[Any], allocation: Allocation, count: int, patience: float
) -> Iterator[Any]:
    """Yield each chunk's result in order. Raise a TimeoutError if none comes for `patience` seconds."""
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
    dataset = _dataset(ray.put((function, chunks)), len(chunks), allocation, min(count, len(chunks)))
    with _collected(dataset) as outcomes:
        for _ in chunks:
            try:
                outcome = outcomes.get(timeout=patience)
            except queue.Empty:
                raise TimeoutError from None
            if isinstance(outcome, Exception):
                raise outcome
            yield outcome
