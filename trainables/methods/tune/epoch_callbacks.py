"""The callbacks by which a trial sets its learning rate, watches its loss and scores its images."""

import math
import time
from collections.abc import Callable

import numpy as np
import torch
from composer import Callback, Logger, State
from composer.utils import dist

from thawtune.spaces.plan import LrCurve
from thawtune.trainables.algorithms.parameter_changes import unwrap_model
from thawtune.trainables.data.loaders.loader import Loader
from thawtune.trainables.methods.learner import Diverged
from thawtune.trainables.problems.problem import Problem
from thawtune.trainables.problems.scores import Scores, join_scores

# This many logits are collected on the device before they are read, so that no single batch waits for it.
_HELD_LOGITS = 2**20


class StepMonitor(Callback):
    curve: LrCurve

    def __init__(self, at_start: Callable[[State], None]) -> None:
        self._at_start = at_start
        self.loss = 0.0
        self.seconds = 0.0
        self._began = 0.0
        self.samples = 0
        self._losses: list[torch.Tensor] = []  # of each batch, on the device until the epoch ends
        self._sizes: list[int] = []

    def add_loss(self, loss: torch.Tensor) -> None:
        self._losses.append(loss)

    def epoch_start(self, state: State, logger: Logger) -> None:
        self._losses = []
        self._sizes = []
        self.samples = 0
        self._began = time.perf_counter()
        self._at_start(state)

    def batch_start(self, state: State, logger: Logger) -> None:
        # Composer's schedulers count batches, so a larger batch would bend them.
        assert state.dataloader_len is not None
        now = state.timestamp
        rate = self.curve.at(now.epoch.value + (now.batch_in_epoch.value + 0.5) / state.dataloader_len.value)
        for group in state.optimizers[0].param_groups:
            group["lr"] = rate * group["lr_share"]

    def batch_end(self, state: State, logger: Logger) -> None:
        self._sizes.append(state.timestamp.sample_in_epoch.value - self.samples)
        self.samples += self._sizes[-1]

    def epoch_end(self, state: State, logger: Logger) -> None:
        losses = torch.cat(self._losses or [torch.zeros(0)])
        ranks = dist.get_world_size()
        dist.all_reduce(losses)
        self.loss = 0.0
        for loss, size in zip(losses.tolist(), self._sizes, strict=True):
            if not math.isfinite(loss):
                raise Diverged(f"the training loss became {loss} in epoch {state.timestamp.epoch.value - 1}")
            self.loss += loss / ranks * size
        self.loss /= max(1, self.samples)
        self.seconds = time.perf_counter() - self._began
        _share_buffers(state)


class ScoreCollector(Callback):
    """Notes what the model makes of each image, on all ranks, and the weights with which it did so."""

    def __init__(self, problem: Problem, at_start: Callable[[], None]) -> None:
        self._problem = problem
        self._at_start = at_start
        self._parts: list[Scores] = []
        self._held: list[tuple[np.ndarray, torch.Tensor]] = []  # ids and logits
        self.scores: Scores | None = None

    def eval_start(self, state: State, logger: Logger) -> None:
        self._parts = []
        self._held = []
        _share_buffers(state)  # again, since an algorithm such as EMA may just have swapped them
        self._at_start()

    def eval_after_forward(self, state: State, logger: Logger) -> None:
        loader = state.dataloader
        assert isinstance(loader, Loader) and isinstance(state.outputs, torch.Tensor)
        self._held.append((loader.ids, state.outputs.to(torch.float32, copy=True)))
        if len(self._held) * state.outputs.numel() >= _HELD_LOGITS:
            self._score_held(loader)

    def _score_held(self, loader: Loader) -> None:
        if self._held:
            ids = np.concatenate([ids for ids, _ in self._held])
            logits: np.ndarray = torch.cat([logits for _, logits in self._held]).cpu().numpy()
            self._parts.append(loader.reader.split.score(self._problem, ids, logits))
        self._held = []

    def eval_end(self, state: State, logger: Logger) -> None:
        assert isinstance(state.dataloader, Loader)
        self._score_held(state.dataloader)
        self.scores = join_scores([part for parts in dist.all_gather_object(self._parts) for part in parts])
        label = state.dataloader_label
        logger.log_metrics({f"metrics/{label}/{k}": value for k, value in self.scores.metrics().items()})


def _share_buffers(state: State) -> None:
    """Give all ranks the BatchNorm statistics of rank 0, which are the ones that are saved."""
    if dist.get_world_size() > 1:
        for buffer in unwrap_model(state).buffers():
            shared = buffer.contiguous()
            dist.broadcast(shared, src=0)
            buffer.copy_(shared)
