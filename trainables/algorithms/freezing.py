"""Keeps some of a model's layers frozen while Composer trains it."""

from collections.abc import Container

import torch
from composer import Algorithm, Event, Logger, State
from torch import nn

from thawtune.spaces.layers import LayerMap
from thawtune.trainables.algorithms.ddp import rewrap
from thawtune.trainables.algorithms.optimizer_groups import add_missing, prime_momentum
from thawtune.trainables.models.freezing import freeze


class Freezing(Algorithm):
    """From the next epoch's start, the layers outside `trainable` get no gradients and run in eval mode."""

    def __init__(self, model: nn.Module | None, layers: LayerMap | None) -> None:
        self._model, self._layers = model, layers
        self._in_eval_mode: list[nn.Module] = []
        self.trainable: Container[str] = ()
        self.update_bn = False

    @property
    def find_unused_parameters(self) -> bool:
        return self._layers is not None and self._layers.has_unused

    def match(self, event: Event, state: State) -> bool:
        return event in (Event.EPOCH_START, Event.BEFORE_FORWARD, Event.BEFORE_BACKWARD)

    def apply(self, event: Event, state: State, logger: Logger) -> None:
        if event == Event.BEFORE_FORWARD:
            # Composer calls train() after every evaluation and every batch's metrics.
            for module in self._in_eval_mode:
                vars(module)["training"] = False
        elif event == Event.BEFORE_BACKWARD:
            if isinstance(state.loss, torch.Tensor) and not state.loss.requires_grad:
                state.loss = state.loss.clone().requires_grad_()  # nothing trains, but backward() is called
        elif self._model is not None and self._layers is not None:
            self._model.train()
            self._in_eval_mode = freeze(self._model, self._layers, self.trainable, self.update_bn)
            for optimizer in state.optimizers:
                add_missing(optimizer, self._model)
                prime_momentum(optimizer)
            rewrap(state)
