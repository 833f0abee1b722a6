"""Runs a Composer Trainer an epoch at a time, as if it were one long fit."""

import atexit
from typing import Any

from composer import Event, Time, Trainer


class EpochRunner:
    """Each `fit(duration="1ep")` would fire FIT_START and FIT_END and make `max_duration` the next epoch.

    Algorithms that are timed in fractions of the run must see the whole of it, so the events are filtered.
    """

    def __init__(self, trainer: Trainer, epochs: int) -> None:
        self._trainer = trainer
        self._whole = Time.from_epoch(epochs)
        self._started = self._ended = False
        self._run_event = trainer.engine.run_event
        vars(trainer.engine)["run_event"] = self._filtered
        self._log = trainer.logger.log_hyperparameters
        self._logged = dict[str, Any]()
        vars(trainer.logger)["log_hyperparameters"] = self._log_once

    def _log_once(self, values: dict[str, Any]) -> None:
        """Each `fit` logs them again, for which MLflow rejects the whole batch with its metrics."""
        if new := {
            key: value
            for key, value in values.items()
            if key not in self._logged or self._logged[key] is not value
        }:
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
        """Not `Trainer.close`, which would wait for a rank that has failed."""
        if "run_event" not in vars(engine := self._trainer.engine):
            return
        try:
            self.end()
        finally:
            engine.close()
            atexit.unregister(engine._close)  # it would keep every trial's model alive
            del vars(engine)["run_event"]
