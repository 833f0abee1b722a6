"""Unfreezes a model from its output inward, epoch by epoch."""

from collections.abc import Sequence
from typing import Any

import torch
from composer import Event, Logger, State

from thawtune.spaces.config import DEFAULTS, TunedConfig
from thawtune.spaces.layers import LayerMap
from thawtune.spaces.unfreeze_schedule import check_patterns, trainable_layers
from thawtune.trainables.algorithms.layer_freezer import LayerFreezer
from thawtune.trainables.algorithms.parameter_changes import add_missing, unwrap_model
from thawtune.trainables.models.forward_trace import trace
from thawtune.trainables.models.layer_discovery import discover_layers, regroup_layers


class GradualUnfreezing(LayerFreezer):
    """Unfreezes a model from its output inward. The arguments are the config keys of the same names.

    `layers` may list module names in the order that they unfreeze. The model's layers are found from the
    first batch. Frozen ones get no gradients and run in eval mode.
    """

    def __init__(
        self,
        *,
        unfreeze_from_epoch: int = 0,
        unfreeze_epoch_step: int = 1,
        unfreeze_layers_initial: int = 1,
        unfreeze_layer_step: int = 1,
        unfreeze_layers_max: int = -1,
        unfreeze_layers_must_include: str = "",
        always_trainable: str | None = None,
        unfreeze_unit: str = "block",
        frozen_bn: str = "keep",
        layers: Sequence[str] | None = None,
    ) -> None:
        self._config = TunedConfig(**{key: value for key, value in locals().items() if key in DEFAULTS})
        super().__init__(None, None)
        self._order = layers
        self._optimizers: Sequence[torch.optim.Optimizer] = ()
        self._epoch: int | None = None

    def match(self, event: Event, state: State) -> bool:
        if event == Event.AFTER_DATALOADER:
            return self._epoch != int(state.timestamp.epoch)
        return event == Event.INIT or super().match(event, state)

    def apply(self, event: Event, state: State, logger: Logger) -> None:
        if event == Event.INIT:
            self._model = state.model
            self._optimizers = state.optimizers
            return
        if event == Event.AFTER_DATALOADER:
            self._layers = self._layers or self._discover(state)
        if event in (Event.EPOCH_START, Event.AFTER_DATALOADER) and self._layers is not None:
            self._epoch = int(state.timestamp.epoch)
            names = trainable_layers(self._config, self._layers, self._epoch)
            self.trainable = names
            self.update_bn = self._config.frozen_bn == "update"
            units = self._layers.units(self._config.unfreeze_unit).values()
            logger.log_metrics({"trainable_layers": sum(not names.isdisjoint(unit) for unit in units)})
        super().apply(event, state, logger)

    def _discover(self, state: State) -> LayerMap:
        model = unwrap_model(state)
        batch = state.device.batch_to_device(state.batch)
        layers = discover_layers(model, trace(model, lambda: model(batch)))
        layers = layers if self._order is None else regroup_layers(layers, self._order)
        check_patterns(self._config, layers)
        return layers

    def state_dict(self) -> dict[str, Any]:
        parameters = () if self._model is None else self._model.named_parameters()
        return super().state_dict() | {"frozen": [name for name, p in parameters if not p.requires_grad]}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        # Composer loads the optimizer next, and expects state for just the parameters that train.
        assert self._model is not None
        for name, parameter in self._model.named_parameters():
            parameter.requires_grad_(name not in state["frozen"])
        for optimizer in self._optimizers:
            add_missing(optimizer, [p for p in self._model.parameters() if p.requires_grad])
