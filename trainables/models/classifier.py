"""A network's last linear layer, and the surgery on it."""

from collections.abc import Iterable
from typing import cast

import torch
from torch import nn

from thawtune.spaces.errors import InputError
from thawtune.trainables.problems.scaling import Scaling


class Classifier(nn.Linear):
    """A linear layer that may carry a stacked head. Its own parameters keep their names.

    It computes in full precision, which costs little and lets a head be folded in without changing results.
    """

    detached = False
    base_logits: torch.Tensor | None = None  # under a detached head, those of the last forward pass

    @classmethod
    def adopt(cls, linear: nn.Module) -> "Classifier":
        """Convert a linear layer in place, so that every reference to it stays right."""
        if not isinstance(linear, nn.Linear):
            raise InputError(f"The classifier must be an nn.Linear; got {type(linear).__name__}.")
        linear.__class__ = cls
        return cast(Classifier, linear)

    @property
    def stacked(self) -> nn.Linear | None:
        return cast("nn.Linear | None", dict(self.named_children()).get("head"))

    def forward(self, features: torch.Tensor) -> torch.Tensor:
        with torch.autocast(features.device.type, enabled=False):
            logits = super().forward(features.to(self.weight.dtype))
            if self.stacked is None:
                return logits
            if self.detached:
                self.base_logits = logits
                logits = logits.detach()
            return cast(torch.Tensor, self.stacked(logits))

    def _new_linear(self, inputs: int, outputs: int, bias: bool) -> nn.Linear:
        # Drawn on the CPU, so that a seed gives the same weights on every device.
        return nn.Linear(inputs, outputs, bias).to(self.weight.device, self.weight.dtype)

    def renew(self, classes: int) -> None:
        fresh = self._new_linear(self.in_features, classes, self.bias is not None)
        fresh.requires_grad_(self.weight.requires_grad)
        self.weight = fresh.weight
        self.bias = fresh.bias
        self.out_features = classes

    def stack(self, classes: int, identity: bool, detached: bool) -> None:
        if identity and classes != self.out_features:
            raise InputError(f"An identity head cannot map {self.out_features} outputs to {classes} classes.")
        head = self._new_linear(self.out_features, classes, bias=True)
        if identity:
            nn.init.eye_(head.weight)
            nn.init.zeros_(head.bias)
        self.head = head
        self.detached = detached


def fold_head(state: dict[str, torch.Tensor], classifier: str) -> dict[str, torch.Tensor]:
    """Return the state dict with a stacked head multiplied into the classifier."""
    state = dict(state)
    if f"{classifier}.head.weight" in state:
        weight, bias = (state.pop(f"{classifier}.head.{name}").double() for name in ("weight", "bias"))
        if f"{classifier}.bias" in state:
            bias = weight @ state[f"{classifier}.bias"].double() + bias
        state[f"{classifier}.weight"] = (weight @ state[f"{classifier}.weight"].double()).float()
        state[f"{classifier}.bias"] = bias.float()
    return state


def scale_outputs(
    state: dict[str, torch.Tensor], linears: Iterable[str], factor: float
) -> dict[str, torch.Tensor]:
    """Return the state dict with the output of these layers multiplied by `factor`."""
    names = {f"{linear}.{part}" for linear in linears for part in ("weight", "bias", "products")}
    return {name: tensor * factor if name in names else tensor for name, tensor in state.items()}


def with_scaling(
    state: dict[str, torch.Tensor], linears: Iterable[str], scaling: Scaling
) -> dict[str, torch.Tensor]:
    """Return the state dict with the scaling in these layers, each of which needs a bias."""
    state = dict(state)
    factors, offsets = (torch.tensor(values, dtype=torch.float64) for values in scaling)
    for linear in linears:
        state[f"{linear}.weight"] = (state[f"{linear}.weight"] * factors[:, None]).float()
        state[f"{linear}.bias"] = (state[f"{linear}.bias"] * factors + offsets).float()
        if (products := f"{linear}.products") in state:  # of a quadratic kernel head
            state[products] = (state[products] * factors[:, None, None]).float()
    return state


def last_linear(model: nn.Module) -> str:
    """Return the name of the classifier, going by the model's structure alone."""
    names = {module: name for name, module in model.named_modules()}
    for module in names:
        if hasattr(module, "get_classifier") and (found := module.get_classifier()) in names:
            return names[found]
    heads = {module.stacked for module in names if isinstance(module, Classifier)}
    linears = [name for m, name in names.items() if isinstance(m, nn.Linear) and m not in heads]
    if not linears:
        raise InputError("The model has no nn.Linear that could be its classifier.")
    return linears[-1]
