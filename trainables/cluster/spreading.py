"""Maps a function over chunks of work: in this process, and with Ray Data once that is seen to pay."""

import contextlib
import sys
import time
import weakref
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import TypeVar

from thawtune.spaces.sweep import Resources
from thawtune.trainables.backend.hardware import Allocation
from thawtune.trainables.cluster import ray_start

T = TypeVar("T")
R = TypeVar("R")

WORTH_SPREADING = 60.0  # seconds of work that are left
START_SECONDS = 20.0  # for Ray Data and its workers
# The cluster may return nothing for this many seconds, plus the time of a few chunks.
_PATIENCE = 120.0
# The cluster is given up after it has lost this many workers in a row, with no result in between.
_LOSSES = 3


@dataclass(frozen=True)
class Helpers:
    """The workers that a cluster may lend."""

    allocation: Allocation  # of each
    is_one_of_them: bool  # the caller holds such an allocation too, and so takes its share of the work
    passes: weakref.WeakSet[Generator] = field(default_factory=weakref.WeakSet)  # that may be under way

    def free(self) -> int:
        """Return how many could start now."""
        import ray

        return self.allocation.workers_on(ray.available_resources())


@contextlib.contextmanager
def helpers_at(address: str | None) -> Iterator[Helpers | None]:
    """Join the cluster for the block. Its workers have a GPU each if it has any. `local` starts one here."""
    if address is None:
        yield None
        return
    with ray_start.connected(ray_start.cluster_address(address)):
        helpers = Helpers(Allocation.of(Resources(), ray_start.live_nodes()), is_one_of_them=False)
        try:
            yield helpers
        finally:
            # An error's traceback keeps an unfinished pass alive, and it must end before Ray does.
            for results in list(helpers.passes):
                results.close()


def spread(function: Callable[[T], R], chunks: Sequence[T], helpers: Helpers | None) -> Iterator[R]:
    """Yield the function's result for each chunk, in order. Helpers get a pickled copy of the function."""
    for done, chunk in enumerate(chunks, 1):
        began = time.monotonic()
        result = function(chunk)
        seconds = time.monotonic() - began
        yield result
        is_long = seconds * (len(chunks) - done) > WORTH_SPREADING
        if helpers is not None and is_long and (count := helpers.free()):
            yield from _with_helpers(function, chunks[done:], helpers, count, _PATIENCE + 5 * seconds)
            return


def _with_helpers(
    function: Callable[[T], R], chunks: Sequence[T], helpers: Helpers, count: int, patience: float
) -> Iterator[R]:
    is_own = [helpers.is_one_of_them and place % (count + 1) == 0 for place in range(len(chunks))]
    others = [chunk for chunk, own in zip(chunks, is_own, strict=True) if not own]
    results = _from_cluster(function, others, helpers.allocation, count, patience)
    helpers.passes.add(results)
    with contextlib.closing(results):
        for chunk, own in zip(chunks, is_own, strict=True):
            yield function(chunk) if own else next(results)


def _from_cluster(
    function: Callable[[T], R], chunks: Sequence[T], allocation: Allocation, count: int, patience: float
) -> Generator[R, None, None]:
    """Ray Data would wait for a lost worker's place to come back. So it begins again with what is left."""
    from thawtune.trainables.cluster.ray_data import WorkerLost, mapped

    done = 0
    losses = 0
    while done < len(chunks) and losses < _LOSSES:
        try:
            for result in mapped(function, chunks[done:], allocation, count, patience):
                done += 1
                losses = 0
                yield result
        except WorkerLost:
            losses += 1
        except TimeoutError:
            break
    if done < len(chunks):
        print("Note: the cluster gives no results, so the work goes on in this process.", file=sys.stderr)
        yield from map(function, chunks[done:])
