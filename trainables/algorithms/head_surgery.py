"""Gives a model a new head at the start of an epoch."""

import inspect
from collections.abc import Mapping
from typing import Any

import torch
from composer import Algorithm, Event, Logger, State
from composer.utils import dist
from torch import nn
from torchmetrics import Metric, MetricCollection

from thawtune.spaces.config import TunedConfig
from thawtune.trainables.algorithms.parameter_changes import add_beside, prime_momentum, rewrap, unwrap_model
from thawtune.trainables.internals.torch_internals import reset_compute_groups
from thawtune.trainables.models.classifier import Classifier, last_linear


class HeadSurgery(Algorithm):
    """Gives the model a new head. `head_epoch`, `head_mode` and `head_init` are as in a config.

    The head has `num_classes` outputs, by default as many as the model has now. Left out, `head_init` is
    `identity` where the two agree and `random` elsewhere. `classifier` names the model's last nn.Linear,
    if that is not the one that was registered last.
    """

    def __init__(
        self,
        head_epoch: int = 0,
        *,
        head_mode: str = "stack",
        head_init: str | None = None,
        num_classes: int | None = None,
        classifier: str | None = None,
    ) -> None:
        self._config = TunedConfig(
            head_epoch=head_epoch, head_mode=head_mode, head_init=head_init or "identity"
        )
        self._init_is_given = head_init is not None
        self._classes = num_classes
        self._name = classifier
        self._state: State | None = None
        self._done = False
        self._base_counts = torch.zeros(2)
        self.base_accuracy: float | None = None  # of the old head under a detached one, as last scored

    def match(self, event: Event, state: State) -> bool:
        if event == Event.EPOCH_START:
            return not self._done and int(state.timestamp.epoch) >= (self._config.head_epoch or 0)
        both_heads = self._done and self._config.head_mode == "detached"
        scoring = (Event.AFTER_LOSS, Event.EVAL_START, Event.EVAL_AFTER_FORWARD, Event.EVAL_END)
        return event == Event.INIT or (both_heads and event in scoring)

    def apply(self, event: Event, state: State, logger: Logger) -> None:
        if event == Event.INIT:
            self._state = state
            self._name = self._name or last_linear(state.model)
            state.model.register_load_state_dict_pre_hook(self._before_load)
        elif event == Event.EPOCH_START:
            self.operate(state)
            rewrap(state)
        elif event == Event.EVAL_START:
            self._base_counts = state.device.tensor_to_device(torch.zeros(2))
        elif event == Event.EVAL_END:
            dist.all_reduce(self._base_counts)
            right, total = self._base_counts.tolist()
            if total:
                self.base_accuracy = right / total
                logger.log_metrics({f"metrics/{state.dataloader_label}/base_accuracy": self.base_accuracy})
        else:
            self._use_base_logits(event, state)

    def _classifier(self, state: State) -> Classifier:
        assert self._name is not None
        return Classifier.adopt(unwrap_model(state).get_submodule(self._name))

    def operate(self, state: State) -> None:
        """Do the surgery now, unless it is done."""
        if self._done:
            return
        classifier = self._classifier(state)
        old = list(classifier.parameters())
        outputs = classifier.out_features
        classes = self._classes or outputs
        mode = self._config.head_mode
        if mode == "replace":
            classifier.renew(classes)
        else:
            identity = self._config.head_init == "identity" and (self._init_is_given or classes == outputs)
            classifier.stack(classes, identity, detached=mode == "detached")
        for optimizer in state.optimizers:
            for index, parameter in enumerate((classifier.stacked or classifier).parameters()):
                add_beside(optimizer, old[min(index, len(old) - 1)], parameter, replace=mode == "replace")
            prime_momentum(optimizer)
        if classes != outputs:
            _resize_metrics(state, outputs, classes)
        self._done = True

    def _use_base_logits(self, event: Event, state: State) -> None:
        classifier = self._classifier(state)
        logits = classifier.base_logits
        classifier.base_logits = None
        if logits is None:
            return
        if event == Event.AFTER_LOSS:
            state.loss = _added(state.loss, unwrap_model(state).loss(logits, state.batch))  # type: ignore[operator]
            return
        labels = state.batch_get_item(1)
        if labels.dim() == 1:  # tags and numbers have no accuracy
            right = logits.argmax(dim=1) == labels
            self._base_counts += torch.stack([right.sum(), torch.ones_like(right).sum()])

    def _before_load(self, model: nn.Module, weights: Mapping[str, Any], prefix: str, *_: Any) -> None:
        """Composer loads a checkpoint's weights first, so the head that they have must be in place."""
        assert self._state is not None and self._name is not None
        saved = weights.get(f"{prefix}{self._name}.weight")
        resized = saved is not None and saved.shape != model.get_parameter(f"{self._name}.weight").shape
        if resized or f"{prefix}{self._name}.head.weight" in weights:
            self.operate(self._state)

    def __getstate__(self) -> dict[str, Any]:
        # The hook ties this object to the model, whose copies should not drag the Trainer along.
        return vars(self) | {"_state": None, "_done": True}

    def state_dict(self) -> dict[str, Any]:
        return super().state_dict() | {"done": self._done}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self._done = self._done or state["done"]


def _added(first: Any, second: Any) -> Any:
    if isinstance(first, dict):
        return {name: loss + second[name] for name, loss in first.items()}
    return first + second  # the sum of two tensors; two sequences of losses are joined, and summed later


def _resize_metrics(state: State, outputs: int, classes: int) -> None:
    """Remake the metrics that were sized for the old outputs."""

    def resized(metric: Any) -> Any:
        if not isinstance(metric, Metric) or getattr(metric, "num_classes", None) != outputs:
            return metric
        names = inspect.signature(type(metric).__init__).parameters
        settings = {name: getattr(metric, name) for name in names if hasattr(metric, name)}
        return type(metric)(**settings | {"num_classes": classes}).to(metric.device)

    model = unwrap_model(state)
    for collection in (state.train_metrics or {}, *state.eval_metrics.values()):
        collection.update({name: resized(metric) for name, metric in collection.items()})
    for module in list(model.modules()):
        for name, child in list(module.named_children()):
            setattr(module, name, resized(child))
        if isinstance(module, MetricCollection):
            reset_compute_groups(module)
    if getattr(model, "num_classes", None) == outputs:
        vars(model)["num_classes"] = classes
