"""Runs a Composer Trainer an epoch at a time, as if it were one long fit."""

from typing import Any

import torch
from composer import Event, Time, Trainer
from composer.devices import Device, DeviceCPU, DeviceGPU
from composer.utils import dist

from thawtune.trainables.backend.numerics import Numerics
from thawtune.trainables.backend.transfers import to_device
from thawtune.trainables.internals.composer_internals import close_engine

# Composer's count of a batch's samples, and its flag for the loader's end.
_COUNTERS = {(torch.int64, ()), (torch.uint8, (1,))}


class Gpu(DeviceGPU):
    def __init__(self, numerics: Numerics) -> None:
        super().__init__(allow_tf32=numerics.precision == "tf32")
        self._numerics = numerics

    def tensor_to_device(self, tensor: torch.Tensor) -> torch.Tensor:
        if not tensor.is_cpu:
            return super().tensor_to_device(tensor)
        # Under DDP they are added up by NCCL, which takes nothing from the host.
        stays = (tensor.dtype, tuple(tensor.shape)) in _COUNTERS and dist.get_world_size() == 1
        return tensor if stays else to_device(tensor, self._numerics.device)


def composer_device(numerics: Numerics) -> Device:
    """Return the device for a Trainer. Composer's default would turn TF32 on for the whole process."""
    return DeviceCPU() if numerics.device == "cpu" else Gpu(numerics)


class EpochRunner:
    """Filters a Trainer's events, so that its algorithms and callbacks see one fit of all the epochs.

    Each `fit(duration="1ep")` would fire FIT_START and FIT_END and make `max_duration` the next epoch.
    Algorithms that are timed in fractions of the run would then go wrong.
    """

    def __init__(self, trainer: Trainer, epochs: int) -> None:
        self._trainer = trainer
        self._whole = Time.from_epoch(epochs)
        self._started = False
        self._ended = False
        self._run_event = trainer.engine.run_event
        vars(trainer.engine)["run_event"] = self._filtered
        self._log = trainer.logger.log_hyperparameters
        self._logged = dict[str, Any]()
        vars(trainer.logger)["log_hyperparameters"] = self._log_once

    def _log_once(self, values: dict[str, Any]) -> None:
        """Log only new hyperparameters. MLflow rejects a repeated one, and the metrics in its batch."""
        logged = self._logged
        new = {key: value for key, value in values.items() if key not in logged or logged[key] is not value}
        if new:
            self._logged |= new
            self._log(new)

    def _filtered(self, event: Event) -> Any:
        state = self._trainer.state
        if event in (Event.FIT_START, Event.FIT_END):
            state.max_duration = self._whole
            if event == Event.FIT_END or self._started:
                return None
            self._started = True
        traces = self._run_event(event)
        if event == Event.EPOCH_CHECKPOINT:
            state.max_duration = state.timestamp.epoch  # ends Composer's loop
        return traces

    def fit_epoch(self) -> None:
        self._trainer.fit(duration="1ep")

    def end(self) -> None:
        if self._started and not self._ended:
            self._ended = True
            self._run_event(Event.FIT_END)

    def close(self) -> None:
        """Close the engine. `Trainer.close` is not used, because it would wait for a rank that has failed."""
        engine = self._trainer.engine
        if "run_event" not in vars(engine):
            return
        try:
            self.end()
        finally:
            close_engine(engine)
            del vars(engine)["run_event"]
