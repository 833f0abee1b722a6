"""The private names of Composer that thawtune needs. None has a public equivalent."""

import atexit
import datetime
import platform
from collections.abc import Callable
from typing import Any

import torch
from composer import Engine, Trainer
from composer.utils import collect_env, dist

from thawtune.trainables.patches import patched


class NonBlockingTrainer(Trainer):
    """A Trainer that reads nothing back after each step, so that the host can run ahead of the GPU.

    Composer reads the loss in the optimizer's closure and for its loggers, and sends its counters through the
    GPU to add them up. No setting stops any of these.
    """

    def __init__(self, on_loss: Callable[[torch.Tensor], None], logs_loss: bool, **settings: Any) -> None:
        """`on_loss` is called with this rank's loss of each batch, which is still on the device.

        With `logs_loss`, Composer does read it after each step, for loggers and `state.total_loss_dict`.
        """
        self._on_loss = on_loss
        self._logs_loss = logs_loss
        # Composer starts a process to get the processor's name. That takes a second, and it is never used.
        with patched(collect_env, get_cpu_model=platform.machine):
            super().__init__(**settings)

    def _use_closures(self) -> bool:
        return False

    def _train_batch(self, use_grad_scaling: bool) -> Any:
        losses = super()._train_batch(use_grad_scaling)
        self._on_loss(losses["loss/train/total"].clone())  # Composer sums the ranks' losses in place
        return losses if self._logs_loss else None

    def _accumulate_time_across_ranks(
        self, num_samples: int | float, num_tokens: int, batch_time: datetime.timedelta
    ) -> tuple[int, int, datetime.timedelta]:
        if dist.get_world_size() == 1:
            return int(num_samples), num_tokens, batch_time
        return super()._accumulate_time_across_ranks(num_samples, num_tokens, batch_time)


def close_engine(engine: Engine) -> None:
    """Close an engine and remove its exit handler, which would keep every trial's model alive."""
    engine.close()
    atexit.unregister(engine._close)
