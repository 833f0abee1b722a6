"""The distinct plans of a grid, compiled a batch at a time so that a large one starts at once."""

import itertools
from collections.abc import Callable, Iterator

from thawtune.spaces.config import Config
from thawtune.spaces.plan import Plan
from thawtune.spaces.sweep import Sweep

BATCH = 2000  # configs


class Grid:
    """Within a batch, neighbours part early, so that later plans find their start finished."""

    def __init__(self, sweep: Sweep, compile: Callable[[Config], Plan]) -> None:
        self._sweep = sweep
        self._compile = compile
        configs = list(itertools.islice(sweep.full_space.grid(sweep.epochs), BATCH + 1))
        self.first = self._ordered(configs[:BATCH])
        self.is_one_batch = len(configs) <= BATCH

    def _ordered(self, configs: list[Config]) -> list[Plan]:
        plans: dict[str, Plan] = {}
        for plan in map(self._compile, configs):
            plans.setdefault(plan.key, plan)
        return _interleaved(list(plans.values()), 0)

    def __len__(self) -> int:
        """Return the number of plans. For a grid of several batches it is an upper bound."""
        return len(self.first) if self.is_one_batch else int(self._sweep.full_space.size)

    def plans(self, on_later_batch: Callable[[list[Plan]], None] = lambda plans: None) -> Iterator[Plan]:
        """Yield the plans. A later batch may repeat one."""
        yield from self.first
        rest = itertools.islice(self._sweep.full_space.grid(self._sweep.epochs), BATCH, None)
        while not self.is_one_batch and (batch := self._ordered(list(itertools.islice(rest, BATCH)))):
            on_later_batch(batch)
            yield from batch


def _interleaved(plans: list[Plan], epoch: int) -> list[Plan]:
    while len(plans) > 1:
        branches: dict[tuple[str, str], list[Plan]] = {}
        for plan in plans:
            branches.setdefault((plan.start, plan.stages[epoch].key), []).append(plan)
        epoch += 1
        if len(branches) > 1:
            # Small branches first: this fork's checkpoint can then go before a later fork's needs the room.
            ordered = sorted(branches.values(), key=len)
            rounds = itertools.zip_longest(*(_interleaved(branch, epoch) for branch in ordered))
            return [plan for turn in rounds for plan in turn if plan is not None]
    return plans
