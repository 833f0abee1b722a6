"""The algorithms, callbacks, loggers and transform that a user's factories add to a trial."""

import functools
import logging
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from composer import Algorithm, Callback, State, Trainer
from composer.algorithms import EMA
from composer.loggers import LoggerDestination, MLFlowLogger
from torch import nn

from thawtune.spaces.config import TrialConfig
from thawtune.spaces.errors import InputError
from thawtune.spaces.section import as_list
from thawtune.trainables.backend.numerics import Numerics
from thawtune.trainables.methods.tune.epoch_runner import EpochRunner
from thawtune.trainables.methods.tune.trial_model import TrialModel
from thawtune.trainables.user_code import Factories

_SOURCES = ("composer", "mlflow", "wandb", "comet_ml", "neptune")
_BY_THE_PLAN = "the trial's plan already decides that. Use the config keys"
_ON_A_DATASET = "it edits a torchvision dataset. Use the sweep's `transform`"
_REFUSED = {
    "composer.LayerFreezing": "it freezes layers that the schedule is unfreezing",
    "composer.SAM": "it replaces the optimizer, whose state could then not be restored",
    "composer.SWA": "it takes over the learning rate. Use `thawtune export --swa`",
    "composer.SelectiveBackprop": "it runs the model outside the trial's freezing and precision",
    "composer.RandAugment": _ON_A_DATASET,
    "composer.AugMix": _ON_A_DATASET,
    "composer.NoOpModel": "it discards the classifier. Use `algorithms: thawtune:no_op`",
    "thawtune.GradualUnfreezing": _BY_THE_PLAN,
    "thawtune.HeadSurgery": _BY_THE_PLAN,
    "thawtune.BatchGrowth": _BY_THE_PLAN,
}
_LEAVE_THE_FRONT_ALONE = ("composer.LabelSmoothing", "composer.GradientClipping", "composer.ChannelsLast")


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


def _short_name(kind: type) -> str:
    return f"{kind.__module__.partition('.')[0]}.{kind.__name__}"


@dataclass(frozen=True)
class UserExtensions:
    algorithms: list[Algorithm]
    callbacks: list[Callback]
    loggers: list[LoggerDestination]
    transform: Callable[..., Any] | None

    @classmethod
    def make(cls, factories: Factories, config: TrialConfig) -> "UserExtensions":
        def made(key: str, kind: type) -> list[Any]:
            items = as_list(factories[key](config)) if key in factories else []
            for item in items:
                if not isinstance(item, kind):
                    raise InputError(f"{key}: the factory must return {kind.__name__} objects; got {item!r}.")
            return items

        algorithms = made("algorithms", Algorithm)
        for kind in (base for algorithm in algorithms for base in type(algorithm).__mro__):
            if reason := _REFUSED.get(_short_name(kind)):
                raise InputError(f"algorithms: {kind.__name__} cannot run in a sweep, as {reason}.")
        transform = factories["transform"](config) if "transform" in factories else None
        if transform is not None and not callable(transform):
            raise InputError(f"transform: the factory must return a callable; got {transform!r}.")
        return cls(algorithms, made("callbacks", Callback), made("loggers", LoggerDestination), transform)

    @property
    def cache_breakers(self) -> list[str]:
        """The algorithms that may change the inputs or the model, which rules out cached output."""
        kinds = [type(algorithm) for algorithm in self.algorithms]
        return [kind.__name__ for kind in kinds if _short_name(kind) not in _LEAVE_THE_FRONT_ALONE]

    @property
    def may_swap_weights(self) -> bool:
        """Whether an algorithm may swap in other weights for the evaluation, as EMA does."""
        return bool(self.algorithms or self.callbacks)

    def _stateful(self) -> list[Any]:
        return [*self.algorithms, *self.callbacks, *self.loggers]

    def state(self) -> list[Any]:
        return [item.state_dict() for item in self._stateful()]

    def load(self, states: list[Any]) -> None:
        for item, state in zip(self._stateful(), states, strict=True):
            if state and set(state) != {"repr"}:
                item.load_state_dict(state)

    def follow_plan(self, state: State, renewed: list[Any]) -> None:
        """EMA averages only what was trainable when it began. Later layers and a new head join it here."""
        for ema in self.algorithms:
            if isinstance(ema, EMA) and ema.ema_started and ema.ema_model is not None:
                averaged = ema.ema_model.named_parameters_dict
                for name, parameter in state.model.named_parameters():
                    is_new = name not in averaged or id(parameter) in map(id, renewed)
                    if is_new and (parameter.requires_grad or name in averaged):
                        averaged[name] = parameter.detach().clone()


def redo_surgery(network: nn.Module, factory: Callable[..., Any], config: TrialConfig) -> None:
    """Give a network the architecture that the factory's algorithms made of it in a trial."""
    model = TrialModel(network, Numerics("cpu", "fp32", 1))
    optimizer = torch.optim.SGD(network.parameters())
    made = UserExtensions.make({"algorithms": factory}, config).algorithms
    trainer = Trainer(model=model, optimizers=optimizer, algorithms=made, device="cpu", progress_bar=False)
    EpochRunner(trainer, 1).close()
