"""Takes the model out of training, to measure everything else."""

from typing import Any

import torch
from composer import Algorithm, Event, Logger, State
from composer.core import Precision

from thawtune.trainables.models.classifier import last_linear


class NoOpModel(Algorithm):
    """Swaps the model's forward pass for one that returns zero logits at once.

    Data loading, the loss, the metrics and Composer's loop all still run. No weight changes.
    """

    find_unused_parameters = True

    def match(self, event: Event, state: State) -> bool:
        return event in (Event.INIT, Event.FIT_START)

    def apply(self, event: Event, state: State, logger: Logger) -> None:
        if state.precision == Precision.AMP_FP16:  # its loss scaler raises where there are no gradients
            state.precision = Precision.FP32
        if event == Event.FIT_START:
            return
        classifier = state.model.get_submodule(last_linear(state.model))

        def forward(batch: Any, outputs: torch.Tensor | None = None) -> torch.Tensor:
            inputs = next(iter(batch.values())) if isinstance(batch, dict) else batch[0]
            width = getattr(getattr(classifier, "stacked", None) or classifier, "out_features")  # noqa: B009
            logits = torch.zeros(len(inputs), width, device=inputs.device)
            return logits.requires_grad_(torch.is_grad_enabled())

        vars(state.model).update(forward=forward, eval_forward=forward)


def no_op(config: object) -> list[Algorithm]:
    """Return the no-op algorithm. This is the factory for `algorithms: thawtune:no_op` in a sweep file."""
    return [NoOpModel()]
