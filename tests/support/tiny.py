"""A user's module: factories that the tests name in sweeps."""

import os
import signal
import time
from pathlib import Path

import torch
from torch import nn


class Block(nn.Module):
    def __init__(self, width):
        super().__init__()
        self.conv, self.bn = nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width)
        self.drop = nn.Dropout(0.1)

    def forward(self, x):
        return torch.relu(x + self.drop(self.bn(self.conv(x))))


class Network(nn.Module):
    """Its blocks are stem, blocks.0, blocks.1, neck and fc. The neck's BatchNorm sees one pixel."""

    def __init__(self, classes, width=16):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(3, width, 3, 2, 1), nn.BatchNorm2d(width), nn.MaxPool2d(2))
        self.blocks = nn.Sequential(Block(width), Block(width))
        self.neck = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Conv2d(width, width, 1), nn.BatchNorm2d(width))
        self.fc = nn.Linear(width, classes)

    def forward(self, x):
        return self.fc(self.neck(self.blocks(self.stem(x))).flatten(1))


def network(config, num_classes):
    return Network(num_classes)


def wide(config, num_classes):
    return Network(num_classes, config.get("width", 24))


def blind(config, num_classes):
    """All that a probe can read of it is zero, until its one block has trained."""
    block = nn.Sequential(nn.Conv2d(3, 16, 1), nn.BatchNorm2d(16))
    nn.init.zeros_(block[1].weight)
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), block, nn.Flatten(), nn.Linear(16, num_classes))


def composer_model(config, num_classes):
    from composer.models import ComposerClassifier
    from torchmetrics import MetricCollection
    from torchmetrics.classification import MulticlassCohenKappa

    def doubled_loss(logits, labels, **settings):
        return 2 * nn.functional.cross_entropy(logits, labels)

    metrics = MetricCollection({"kappa": MulticlassCohenKappa(num_classes)})
    return ComposerClassifier(Network(num_classes), num_classes, val_metrics=metrics, loss_fn=doubled_loss)


def mishaps(config):
    """Once per trial and `marks` folder, does `mishap` in the second batch of epoch `mishap_epoch`."""
    from composer import Callback

    class Mishap(Callback):
        def before_forward(self, state, logger):
            kind, now = config.mishap, state.timestamp
            if kind == "raise":
                raise ValueError("the user's own mistake")
            if kind == "memory" and len(state.batch[1]) > 3:
                raise torch.OutOfMemoryError("out of memory")
            due = (int(now.epoch), int(now.batch_in_epoch)) == (config.get("mishap_epoch", 1), 1)
            is_last_rank = int(os.environ.get("RANK", 0)) == int(os.environ.get("WORLD_SIZE", 1)) - 1
            if kind in ("die", "wait", "interrupt") and due and is_last_rank:
                once(kind, Path(config.marks), f"{config.lr}-{config.head_epoch}")

    return [Mishap()]


def once(kind, marks, name):
    if (marks / "calm").exists() or (marks / name).exists():
        return
    (marks / f".{name}").write_text(os.environ.get("THAWTUNE_CACHE", ""))
    (marks / f".{name}").rename(marks / name)
    if kind == "die":
        os.kill(os.getpid(), signal.SIGKILL)
    if kind == "interrupt":
        raise KeyboardInterrupt
    deadline = time.monotonic() + 120
    while not (marks / "calm").exists() and time.monotonic() < deadline:
        time.sleep(0.05)


def holds(config):
    """Waits before an epoch for as long as `marks` has a file named after the trial's rate and that epoch."""
    from composer import Callback

    class Hold(Callback):
        def epoch_start(self, state, logger):
            deadline = time.monotonic() + 180
            while Path(config.marks, f"{config.lr} {int(state.timestamp.epoch)}").exists():
                assert time.monotonic() < deadline
                time.sleep(0.05)

    return [Hold()]


def note_threads(config):
    if "RANK" in os.environ:
        Path(config.marks, f"threads {torch.get_num_threads()}").touch()
    return []


def rank_digests(config):
    """Every rank writes a hash of its weights after each epoch."""
    from composer import Callback
    from composer.utils import dist

    from thawtune.trainables.io.tensor_files import tensors_digest

    class Digests(Callback):
        def eval_end(self, state, logger):
            name = f"digest {config.head_mode} {int(state.timestamp.epoch)} {dist.get_global_rank()}"
            (Path(config.marks) / name).write_text(tensors_digest(state.model.state_dict()))

    return [*mishaps(config), Digests()]


class Moody(Network):
    """It asks how large its batch is, which a traced graph cannot."""

    def forward(self, x):
        return super().forward(x) * (1 if len(x) == 2 else 3)


def moody(config, num_classes):
    return Moody(num_classes)


class Colours(nn.Module):
    """Its features are the mean colours of the quarters of a picture."""

    def __init__(self, classes):
        super().__init__()
        self.pool, self.fc = nn.AdaptiveAvgPool2d(2), nn.Linear(12, classes)

    def forward(self, x):
        return self.fc(self.pool(x).flatten(1))


def colours(config, num_classes):
    return Colours(num_classes)


def unbiased(config, num_classes):
    model = Network(num_classes)
    model.fc = nn.Linear(model.fc.in_features, num_classes, bias=False)
    return model


class Cramped(Network):
    def forward(self, x):
        if len(x) > 5:
            raise torch.OutOfMemoryError("out of memory")
        return super().forward(x)


def cramped(config, num_classes):
    return Cramped(num_classes)
