"""Reads inner layers of a network. The model card's script copies this source, so it imports only PyTorch."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import nn


class _AllRead(Exception):
    """Ends a forward pass, since none of the later layers is needed."""


@contextlib.contextmanager
def watched_layers(
    network: nn.Module, taps: Sequence[dict[str, Any]], ends_pass: bool = False
) -> Iterator[dict[int, torch.Tensor]]:
    """Collect each tap's values, as image x position x channel, from a forward pass within the block."""
    found: dict[int, torch.Tensor] = {}
    thread = threading.get_ident()

    def reader(place: int) -> Callable[..., None]:
        def read(module: nn.Module, inputs: Any, output: Any = None) -> None:
            if threading.get_ident() != thread:  # another thread is running the same network
                return
            values = inputs if taps[place]["reads"] == "input" else output
            values = values[0] if isinstance(values, tuple) else values
            if taps[place]["channels_first"]:
                values = values.permute(0, 2, 3, 1)
            # A copy, because the next layer may change its input in place.
            found[place] = values.reshape(values.shape[0], -1, values.shape[-1]).to(torch.float32, copy=True)
            if ends_pass and len(found) == len(taps):
                raise _AllRead

        return read

    with contextlib.ExitStack() as hooks:
        for place, tap in enumerate(taps):
            module = network.get_submodule(tap["module"])
            if tap["reads"] == "input":
                hooks.enter_context(module.register_forward_pre_hook(reader(place)))
            else:
                hooks.enter_context(module.register_forward_hook(reader(place)))
        yield found


def read_layers(
    network: nn.Module, forward: Callable[[], Any], taps: Sequence[dict[str, Any]]
) -> list[torch.Tensor]:
    """Run the network as far as the last tap, and return each tap's values."""
    with watched_layers(network, taps, ends_pass=True) as found, contextlib.suppress(_AllRead):
        forward()
    return [found[place] for place in range(len(taps))]


def pool(values: torch.Tensor, pooling: torch.Tensor) -> torch.Tensor:
    """Return one vector for each image. Each row of `pooling` is a weighted mean over the positions."""
    with torch.autocast(values.device.type, enabled=False):
        return (pooling @ values).flatten(1)
