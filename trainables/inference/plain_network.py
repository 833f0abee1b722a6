"""Builds a trained network as its library or its factory makes it, with nothing of thawtune's in it."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from thawtune.spaces.config import TrialConfig
from thawtune.spaces.errors import InputError
from thawtune.spaces.factories import is_factory
from thawtune.trainables.inference.model_card import ModelCard
from thawtune.trainables.inner_layers.taps import empty_layers, without_layers
from thawtune.trainables.io.state_dicts import StateDict
from thawtune.trainables.models import builder, hugging_face
from thawtune.trainables.models.classifier import fold_head
from thawtune.trainables.patches import restoring_signal_handlers
from thawtune.trainables.user_code import import_factory


def is_of_transformers(card: ModelCard) -> bool:
    return card.architecture is not None and card.architecture.library == "transformers"


def problem_type(card: ModelCard) -> dict[str, str]:
    """Return what tells transformers, and so its pipeline, that the outputs are not of one class."""
    names = {"multilabel": "multi_label_classification", "regression": "regression"}
    return {"problem_type": names[card.problem.task]} if card.problem.task in names else {}


def plain_network(card: ModelCard, weights: StateDict, given: dict[str, Any]) -> nn.Module:
    """Build the network, with any stacked head folded in. `given` has the factories that the user passed."""

    def factory(key: str, name: str) -> Callable[..., Any]:
        return import_factory(key, given.get(name) or given.get(key) or name, card.code_folder)

    config = TrialConfig(card.config)
    count = len(card.classes)
    weights = fold_head(weights, card.classifier)
    with builder.seeded(0), restoring_signal_handlers():
        if card.architecture is not None and is_of_transformers(card):
            network = hugging_face.plain_from_config(card.architecture.config, count)
            network.config.id2label = dict(enumerate(card.classes))
            network.config.label2id = {name: index for index, name in enumerate(card.classes)}
            network.config.problem_type = problem_type(card).get("problem_type")
        else:
            source = factory("model", card.model) if is_factory(card.model) else card.model
            network = builder.build(source, config, count, card.image_size, architecture=card.architecture)
        builder.set_batch_norm_epsilon(network, card.epsilon)
        classifier: nn.Linear = builder.fit_classifier(network, card.classifier, count)
        classifier.__class__ = nn.Linear
        if classifier.bias is None and f"{card.classifier}.bias" in weights:  # from a head that was folded in
            classifier.bias = nn.Parameter(torch.zeros(count))
        if card.algorithms is not None:
            from thawtune.trainables.methods.tune.extensions import redo_surgery

            redo_surgery(network, factory("algorithms", card.algorithms), config)
    unread = card.kernel_head.unread if card.kernel_head else ()
    needed = without_layers(network.state_dict(), unread)
    if missing := needed.keys() - weights.keys():
        raise InputError(f"model: {card.model} has changed since it was trained: it now has {min(missing)}.")
    network.load_state_dict({name: weights[name] for name in needed}, strict=not unread)
    empty_layers(network, unread)
    return network.eval()
