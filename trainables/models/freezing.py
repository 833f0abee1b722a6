"""Freezes a model's layers: no gradients, and the behaviour of evaluation."""

from collections.abc import Container, Mapping

from torch import nn

from thawtune.spaces.layers import LayerMap


def _nearest(name: str, owners: Mapping[str, str]) -> str | None:
    """The owner of `name` or of its nearest ancestor, so that modules added by surgery find a layer."""
    while name and name not in owners:
        name = name.rpartition(".")[0]
    return owners.get(name)


def layer_of_parameters(model: nn.Module, layers: LayerMap) -> dict[str, str | None]:
    owners = {name: layer.name for layer in layers.layers for name in (layer.name, *layer.parameters)}
    owners |= dict(layers.followers)
    return {name: _nearest(name, owners) for name, _ in model.named_parameters()}


def freeze(model: nn.Module, layers: LayerMap, trainable: Container[str], update_bn: bool) -> list[nn.Module]:
    """Sets `requires_grad` everywhere, and returns the modules that have to run in eval mode."""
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
        if not trains and not (update_bn and isinstance(module, nn.modules.batchnorm._BatchNorm)):
            in_eval_mode.append(module)
    return in_eval_mode
