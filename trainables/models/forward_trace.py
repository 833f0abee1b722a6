"""Watches one forward pass: the order of modules and of the first use of each parameter."""

import contextlib
import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import nn
from torch.overrides import TorchFunctionMode


@dataclass
class Call:
    module: str
    start: int
    end: int = -1
    parent: "Call | None" = None
    output: torch.Tensor | None = None  # only its shape and type, where it is a single tensor
    input_values: int = 0  # the size of its first argument, where that is a tensor


@dataclass
class Trace:
    """Times are counts of the events before."""

    calls: list[Call] = field(default_factory=list)
    first_use: dict[str, int] = field(default_factory=dict)


def example_images(count: int, image_size: int) -> torch.Tensor:
    images = torch.randn(count, image_size, image_size, 3, generator=torch.Generator().manual_seed(0))
    return images.permute(0, 3, 1, 2)


def _leaves(value: Any) -> Iterator[Any]:
    """Yield the values inside nested lists, tuples and dicts."""
    if isinstance(value, Mapping):
        value = list(value.values())
    if not isinstance(value, list | tuple):
        yield value
        return
    for item in value:
        yield from _leaves(item)


@contextlib.contextmanager
def evaluating(model: nn.Module) -> Iterator[None]:
    modes = {module: module.training for module in model.modules()}
    model.eval()
    try:
        with torch.no_grad():
            yield
    finally:
        for module, mode in modes.items():
            module.training = mode


def trace(model: nn.Module, forward: Callable[[], Any]) -> Trace:
    seen = Trace()
    stack = list[Call]()
    clock = iter(range(2**62))
    parameters = {id(parameter): name for name, parameter in model.named_parameters()}
    names = {module: name for name, module in model.named_modules()}

    class Uses(TorchFunctionMode):
        def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            if getattr(func, "__name__", "") != "__get__":  # asking for a shape or a dtype is no use
                for value in _leaves((args, kwargs)):
                    if id(value) in parameters:
                        seen.first_use.setdefault(parameters[id(value)], next(clock))
            return func(*args, **(kwargs or {}))

    def enter(module: nn.Module, inputs: Any) -> None:
        stack.append(Call(names[module], next(clock), parent=stack[-1] if stack else None))
        seen.calls.append(stack[-1])
        if inputs and isinstance(inputs[0], torch.Tensor):
            stack[-1].input_values = math.prod(inputs[0].shape)

    def leave(module: nn.Module, inputs: Any, output: Any) -> None:
        call = stack.pop()
        call.end = next(clock)
        call.output = output.to("meta") if isinstance(output, torch.Tensor) else None

    with contextlib.ExitStack() as hooks, evaluating(model):
        for module in names:
            hooks.enter_context(module.register_forward_pre_hook(enter))
            hooks.enter_context(module.register_forward_hook(leave))
        with Uses():
            forward()
    return seen
