"""A ComposerModel with its own loss and metric, stock algorithms, and a transform."""

import timm
import torch
from composer.algorithms import EMA, MixUp
from composer.models import ComposerClassifier
from torchmetrics import MetricCollection
from torchmetrics.classification import MulticlassCohenKappa
from torchvision.transforms import v2


def model(config, num_classes):
    def focal_loss(logits, targets, **_):
        losses = torch.nn.functional.cross_entropy(logits, targets, reduction="none")
        return ((1 - torch.exp(-losses)) ** config.focal_gamma * losses).mean()

    network = timm.create_model(config.backbone, pretrained=config.pretrained, num_classes=num_classes)
    metrics = MetricCollection({"kappa": MulticlassCohenKappa(num_classes)})
    return ComposerClassifier(network, num_classes, val_metrics=metrics, loss_fn=focal_loss)


def algorithms(config):
    return [MixUp(alpha=config.mixup_alpha), EMA(half_life="20ba", ema_start="0.5dur")]


def transform(config):
    return v2.ColorJitter(brightness=0.2, contrast=0.2)
