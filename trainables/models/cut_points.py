"""Runs a model from a cut onward, given what its frozen front put out there.

No graph is rewritten. The modules before the cut return a stand-in at once, and the real features are
swapped in at the cut. The stand-ins are NaN, so a path around the cut shows when a cut is checked.
"""

import contextlib
from collections import Counter
from collections.abc import Container, Iterator, Sequence
from typing import Any

import torch
from torch import nn

from thawtune.spaces.layers import Cut, LayerMap
from thawtune.trainables.models.forward_trace import Trace, evaluating, trace
from thawtune.trainables.models.layer_discovery import is_inside


class _AllCaptured(Exception):
    pass


def capture(model: nn.Module, images: torch.Tensor, cuts: Sequence[Cut]) -> list[torch.Tensor]:
    """Return the input at each cut, computed no further than the last."""
    found: dict[nn.Module, torch.Tensor] = {}
    modules = [model.get_submodule(cut.module) for cut in cuts]

    def keep(module: nn.Module, inputs: tuple[Any, ...]) -> None:
        is_tensor = bool(inputs) and isinstance(inputs[0], torch.Tensor)
        found[module] = inputs[0].clone() if is_tensor else torch.empty(0)
        if len(found) == len(modules):
            raise _AllCaptured

    with contextlib.ExitStack() as stack, contextlib.suppress(_AllCaptured), torch.no_grad():
        for module in modules:
            stack.enter_context(module.register_forward_pre_hook(keep))
        model(images)
    return [found[module] for module in modules]


class Shortcut:
    def __init__(self, model: nn.Module, cut: Cut, example: torch.Tensor, seen: Trace) -> None:
        """`seen` traces `example`, a batch of one image."""
        self._model = model
        self._entry = model.get_submodule(cut.module)
        self._stand_in = torch.full_like(example, torch.nan)
        start = next(call.start for call in seen.calls if call.module == cut.module)
        times = Counter(call.module for call in seen.calls)
        outputs = {
            call.module: torch.full_like(call.output, torch.nan, device=example.device)
            for call in seen.calls
            if call.end < start and (call.parent is None or call.parent.end > start)
            if times[call.module] == 1 and call.output is not None and call.output.is_floating_point()
        }
        self.skipped_names = list(outputs)
        self._skipped = {model.get_submodule(name): output for name, output in outputs.items()}

    def run(self, features: torch.Tensor) -> Any:
        with self._entry.register_forward_pre_hook(lambda module, inputs: (features, *inputs[1:])):
            for module, output in self._skipped.items():
                vars(module)["forward"] = lambda *args, output=output, **kwargs: output
            try:
                return self._model(self._stand_in)
            finally:
                for module in self._skipped:
                    del vars(module)["forward"]


def _candidates(layers: LayerMap, seen: Trace) -> Iterator[Cut]:
    times = Counter(call.module for call in seen.calls)
    starts = {call.module: call.start for call in seen.calls}
    position = {name: index for index, layer in enumerate(layers.layers) for name in layer.parameters}
    for block in layers.blocks[1:]:
        index, first = next((i, layer) for i, layer in enumerate(layers.layers) if layer.block == block)
        dropouts = [name for name, layer in layers.followers if layer == layers.classifier == block]
        entries = [name for name in (block, first.name, *dropouts) if name in starts]
        module = min(entries, key=starts.__getitem__, default=None)
        if module is not None and times[module] == 1:
            before = [position[name] for name, time in seen.first_use.items() if time < starts[module]]
            if max(before, default=index) < index:
                yield Cut(module, block, index)


def find_cuts(
    model: nn.Module, layers: LayerMap, images: torch.Tensor, blocks: Container[str] | None = None
) -> tuple[Cut, ...]:
    """Return the block boundaries from which the model gives the same output as from two `images`.

    `blocks` limits the search to the inputs of those.
    """
    seen = trace(model, lambda: model(images[:1]))
    candidates = [cut for cut in _candidates(layers, seen) if blocks is None or cut.block in blocks]
    if not candidates:
        return ()
    cuts = []
    with evaluating(model):
        expected = model(images)
        features = capture(model, images, candidates)
        # What holds a cut stays in training mode when all before the cut is frozen, and may drop out there.
        for name, module in model.named_modules():
            holds = any(is_inside(cut.module, name) and name != cut.module for cut in candidates)
            module.training = holds or not name
        in_training = capture(model, images, candidates)
        model.eval()
        for cut, feature, other in zip(candidates, features, in_training, strict=True):
            if feature.is_floating_point() and len(feature) == len(images) and torch.equal(feature, other):
                with contextlib.suppress(Exception):  # whatever the model makes of a stand-in, this is no cut
                    output = Shortcut(model, cut, images[:1], seen).run(feature)
                    if output.shape == expected.shape and torch.allclose(output, expected, 1e-4, 1e-5):
                        cuts.append(cut)
    return tuple(cuts)
