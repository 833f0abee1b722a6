"""Hears the errors that a user's loggers only log, such as those of their background threads."""

import functools
import logging
import sys
from collections.abc import Sequence

from composer.loggers import LoggerDestination, MLFlowLogger

_SOURCES = ("composer", "mlflow", "wandb", "comet_ml", "neptune")


class _Complaints(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.heard: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info and record.exc_info[1]
        self.heard.append(" ".join(f"{record.getMessage()} {error or ''}".split())[:400])


@functools.cache
def _complaints() -> _Complaints:
    """Return the process's one collector.

    What a logger says as its trial closes goes with the next report.
    """
    handler = _Complaints()
    for name in _SOURCES:
        logging.getLogger(name).addHandler(handler)
    return handler


class LoggerWatch:
    def __init__(self, loggers: Sequence[LoggerDestination]) -> None:
        self._heard = _complaints().heard if loggers else []
        self._has_mlflow = any(isinstance(logger, MLFlowLogger) for logger in loggers)

    def notes(self) -> list[str]:
        if self._has_mlflow:
            sys.modules["mlflow"].flush_async_logging()
        first = self._heard[:1]
        self._heard[:] = []
        return [f"A logger failed: {complaint}" for complaint in first]
