import numpy as np
import pytest
import torch

from thawtune.trainables.problems.multiclass import Multiclass
from thawtune.trainables.problems.multilabel import Multilabel

IS_RARE = np.arange(100) < 2


@pytest.mark.parametrize("weighting", ["none", "sqrt", "balanced"])
def test_with_any_class_weights_smoothing_teaches_each_image_its_own_class(weighting):
    labels = IS_RARE.astype(int)
    loss = Multiclass(classes=("common", "rare")).loss_function(labels, weighting, 0.2, "cpu")
    logits = torch.tensor([[0.9, 0.1], [0.1, 0.9]])[labels].log().requires_grad_()
    loss(logits, torch.from_numpy(labels)).backward()
    assert logits.grad.abs().max() < 1e-6


@pytest.mark.parametrize("weighting", ["none", "sqrt", "balanced"])
def test_with_any_class_weights_smoothing_teaches_each_image_its_own_tags(weighting):
    labels = np.stack([IS_RARE, ~IS_RARE], axis=1).astype(np.float32)
    loss = Multilabel(classes=("rare", "common"), rarest_first=(0, 1)).loss_function(
        labels, weighting, 0.2, "cpu"
    )
    logits = torch.from_numpy(0.1 + 0.8 * labels).logit().requires_grad_()
    loss(logits, torch.from_numpy(labels)).backward()
    assert logits.grad.abs().max() < 1e-6


def test_balanced_weights_give_each_class_the_same_share_of_the_loss():
    labels = IS_RARE.astype(int)
    loss = Multiclass(classes=("common", "rare")).loss_function(labels, "balanced", 0.0, "cpu")
    always_common = torch.tensor([[0.9, 0.1]] * len(labels)).log()
    assert float(loss(always_common, torch.from_numpy(labels))) == pytest.approx(-np.log([0.9, 0.1]).mean())
