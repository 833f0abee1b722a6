"""Keeps some of a model's layers frozen while Composer trains it."""

from collections.abc import Container, Mapping, Sequence

import torch
from composer import Algorithm, Event, Logger, State
from torch import nn

from thawtune.spaces.layers import LayerMap
from thawtune.trainables.algorithms.parameter_changes import add_missing, prime_momentum, rewrap
from thawtune.trainables.internals.torch_internals import BatchNorm


def _nearest(name: str, owners: Mapping[str, str]) -> str | None:
    """Return the owner of `name` or of its nearest ancestor, so that added modules find a layer."""
    while name and name not in owners:
        name = name.rpartition(".")[0]
    return owners.get(name)


def layer_of_parameters(model: nn.Module, layers: LayerMap) -> dict[str, str | None]:
    owners = {name: layer.name for layer in layers.layers for name in (layer.name, *layer.parameters)}
    owners |= dict(layers.followers)
    return {name: _nearest(name, owners) for name, _ in model.named_parameters()}


def freeze(model: nn.Module, layers: LayerMap, trainable: Container[str], update_bn: bool) -> list[nn.Module]:
    """Set `requires_grad` everywhere, and return the modules that have to run in eval mode."""
    head = f"{layers.classifier}.head"
    parameters = dict(model.named_parameters())
    for name, layer in layer_of_parameters(model, layers).items():
        parameters[name].requires_grad_(layer is None or layer in trainable or name.startswith(f"{head}."))
    update_bn = update_bn and any(parameter.requires_grad for parameter in parameters.values())
    owners = {layer.name: layer.name for layer in layers.layers} | dict(layers.followers)
    in_eval_mode = []
    for name, module in model.named_modules():
        layer = _nearest(name, owners)
        trains = layer in trainable if layer else any(p.requires_grad for p in module.parameters())
        if not trains and not (update_bn and isinstance(module, BatchNorm)):
            in_eval_mode.append(module)
    return in_eval_mode


class LayerFreezer(Algorithm):
    """Freezes the layers outside `trainable` from the next epoch on: no gradients, and eval mode."""

    def __init__(self, model: nn.Module | None, layers: LayerMap | None) -> None:
        self._model = model
        self._layers = layers
        self._in_eval_mode: list[nn.Module] = []
        self.trainable: Container[str] = ()
        self.update_bn = False
        self._placeholder: nn.Parameter | None = None

    @property
    def find_unused_parameters(self) -> bool:
        return self._layers is not None and self._layers.has_unused

    def match(self, event: Event, state: State) -> bool:
        return event in (Event.EPOCH_START, Event.BEFORE_FORWARD, Event.BEFORE_BACKWARD, Event.BATCH_END)

    def apply(self, event: Event, state: State, logger: Logger) -> None:
        if event == Event.BEFORE_FORWARD:
            # Composer calls train() after every evaluation and every batch's metrics.
            for module in self._in_eval_mode:
                vars(module)["training"] = False
        elif event == Event.BEFORE_BACKWARD:
            if isinstance(state.loss, torch.Tensor) and not state.loss.requires_grad:
                state.loss = state.loss.clone().requires_grad_()  # nothing trains, but backward() is called
                self._add_placeholder(state.optimizers, state.loss.device)
        elif event == Event.BATCH_END:
            self._remove_placeholder(state.optimizers)
        elif self._model is not None and self._layers is not None:
            self._model.train()
            self._in_eval_mode = freeze(self._model, self._layers, self.trainable, self.update_bn)
            for optimizer in state.optimizers:
                add_missing(optimizer, [p for p in self._model.parameters() if p.requires_grad])
                prime_momentum(optimizer)
            rewrap(state)

    def _add_placeholder(self, optimizers: Sequence[torch.optim.Optimizer], device: torch.device) -> None:
        """Add a dummy parameter for one batch.

        In fp16, the scaler raises on an optimizer without any gradient.
        """
        if self._placeholder is None:
            self._placeholder = nn.Parameter(torch.zeros(1, device=device))
            for optimizer in optimizers:
                optimizer.param_groups[0]["params"].append(self._placeholder)
        self._placeholder.grad = torch.zeros_like(self._placeholder)

    def _remove_placeholder(self, optimizers: Sequence[torch.optim.Optimizer]) -> None:
        if self._placeholder is None:
            return
        for optimizer in optimizers:
            optimizer.param_groups[0]["params"].pop()
            optimizer.state.pop(self._placeholder, None)
        self._placeholder = None
