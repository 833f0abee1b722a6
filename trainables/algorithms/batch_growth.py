"""Multiplies the batch size from some epoch on."""

import functools
from collections.abc import Callable
from typing import Any

from composer import Algorithm, Event, Logger, State
from torch.optim.lr_scheduler import LambdaLR

from thawtune.spaces.config import TunedConfig
from thawtune.spaces.errors import InputError


class BatchGrowth(Algorithm):
    """Multiplies the batch size from some epoch on. The arguments are the config keys of the same names.

    The microbatch keeps its size, so memory stays the same. It works on a DataLoader, and on any loader whose
    `batch_size` can be set. Composer's schedulers keep the curve that they would have had without it.
    """

    def __init__(self, batch_multiplier: int, batch_multiplier_epoch: int = 0) -> None:
        config = TunedConfig(batch_multiplier=batch_multiplier, batch_multiplier_epoch=batch_multiplier_epoch)
        self._multiplier = config.batch_multiplier
        self._epoch = config.batch_multiplier_epoch or 0
        self._before: tuple[Any, int, int] | None = None  # what holds the size; the size; an epoch's batches

    def match(self, event: Event, state: State) -> bool:
        if event in (Event.FIT_START, Event.EPOCH_START):  # a run resumed in mid-epoch has only the first
            return self._before is None and int(state.timestamp.epoch) >= self._epoch
        return event in (Event.EPOCH_END, Event.FIT_END) and self._before is not None

    def apply(self, event: Event, state: State, logger: Logger) -> None:
        if self._before is not None:
            # Between epochs the loader is as the user made it, so it can serve another Trainer.
            (holder, size, batches) = self._before
            self._before = None
            holder.batch_size = size
            state.dataloader_len = batches  # second, since Composer caps it at the loader's length
            return
        loader: Any = state.dataloader
        holder = getattr(loader, "batch_sampler", None) or loader
        if not isinstance(getattr(holder, "batch_size", None), int) or state.dataloader_len is None:
            raise InputError("BatchGrowth needs a loader with a length and a batch_size that can be set.")
        batches = int(state.dataloader_len)
        whole = batches == len(loader)  # and not train_subset_num_batches
        self._before = (holder, holder.batch_size, batches)
        holder.batch_size *= self._multiplier
        state.dataloader_len = len(loader) if whole else -(-batches // self._multiplier)
        for scheduler in state.schedulers:
            if isinstance(scheduler, LambdaLR):  # what Composer compiles its own schedulers to
                scheduler.lr_lambdas = [self._unbent(curve, state) for curve in scheduler.lr_lambdas]
        logger.log_metrics({"batch_size": holder.batch_size})

    def _unbent(self, curve: Callable[[int], float], state: State) -> Callable[[int], float]:
        """Composer turns epochs into batches by the loader's length, so the curve sees the old batches."""
        if hasattr(curve, "__wrapped__"):
            return curve

        @functools.wraps(curve)
        def unbent(step: int) -> float:
            if self._before is None:
                return curve(step)
            (holder, size, batches) = self._before
            now = state.timestamp
            length = state.dataloader_len
            within = min(batches - 1, (int(now.batch_in_epoch) + 1) * self._multiplier - 1)
            state.timestamp = now.copy(batch=int(now.epoch) * batches + within, batch_in_epoch=within)
            holder.batch_size = size
            state.dataloader_len = batches
            try:
                return curve(step)
            finally:
                holder.batch_size = size * self._multiplier
                state.dataloader_len = length
                state.timestamp = now

        return unbent
