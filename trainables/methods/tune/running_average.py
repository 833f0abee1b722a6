"""A running average of a network's weights, which is scored and saved in place of the latest weights."""

import torch
from composer import Callback, Logger, State
from torch import nn

from thawtune.trainables.internals.torch_internals import move_towards
from thawtune.trainables.io.state_dicts import StateDict

# Step s gets a weight in proportion to about s ** (_RECENCY - 1). So the average reaches back over a tenth of
# the steps so far, whatever the length of the trial.
_RECENCY = 9
_STEPS_BETWEEN_UPDATES = 4


class RunningAverage(Callback):
    """Averages what trains, with its BatchNorm statistics. It must come before the callbacks that score."""

    def __init__(self, network: nn.Module) -> None:
        self._network = network
        self._averages: StateDict = {}
        self._averaged: list[torch.Tensor] = []  # those of `_averages` that change in this epoch
        self._latest: list[torch.Tensor] = []  # the network's own tensors, in the same order
        self._steps_since_update = 0
        self.includes_frozen_statistics = False

    def restore(self, averages: StateDict) -> None:
        own = self._network.state_dict()
        self._averages = {name: torch.empty_like(own[name]).copy_(averages[name]) for name in own}

    def forget(self, module: str) -> None:
        """Start the average of a module afresh, because the module has been replaced."""
        self._averages = {
            name: tensor for name, tensor in self._averages.items() if name.rpartition(".")[0] != module
        }

    def _changing_tensors(self) -> StateDict:
        network = self._network
        tensors: StateDict = {name: p.detach() for name, p in network.named_parameters() if p.requires_grad}
        trained_modules = {name.rpartition(".")[0] for name in tensors}
        stored = network.state_dict().keys()
        for name, buffer in network.named_buffers():
            changes = self.includes_frozen_statistics or name.rpartition(".")[0] in trained_modules
            if changes and name in stored and buffer.is_floating_point():
                tensors[name] = buffer
        return tensors

    def epoch_start(self, state: State, logger: Logger) -> None:
        changing = self._changing_tensors()
        for name in changing.keys() - self._averages.keys():
            self._averages[name] = changing[name].clone()
        self._averaged = [self._averages[name] for name in changing]
        self._latest = list(changing.values())

    def batch_end(self, state: State, logger: Logger) -> None:
        self._steps_since_update += 1
        if self._steps_since_update == _STEPS_BETWEEN_UPDATES:
            self._update(state)

    def epoch_end(self, state: State, logger: Logger) -> None:
        self._update(state)

    def _update(self, state: State) -> None:
        share = min(1.0, self._steps_since_update * _RECENCY / (state.timestamp.batch.value + _RECENCY - 1))
        self._steps_since_update = 0
        if share and self._averaged:
            move_towards(self._averaged, self._latest, share)

    def _swap(self) -> None:
        for averaged, latest in zip(self._averaged, self._latest, strict=True):
            held = latest.clone()
            latest.copy_(averaged)
            averaged.copy_(held)

    def eval_start(self, state: State, logger: Logger) -> None:
        self._swap()

    def eval_end(self, state: State, logger: Logger) -> None:
        self._swap()
