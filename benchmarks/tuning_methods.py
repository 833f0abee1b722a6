"""Which ways of tuning lift a kernel head? Validation scores only: no test image is read.

    python benchmarks/tuning_methods.py SUITE --tasks letters trash [--methods lora deep]

SUITE has a folder for each task, with class folders under train/ and val/. Each method trains in a plain
PyTorch loop on one thread, without flips, and its model is then read in several ways. `lora` needs the
package peft. Each line of output is JSON, with the accuracy and the log loss at the best temperature.
"""

import argparse
import copy
import json
import time
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.nn import functional

from thawtune.spaces.config import TunedConfig
from thawtune.spaces.plan import LrCurve
from thawtune.spaces.portfolio import depth
from thawtune.spaces.sweep import Sweep
from thawtune.trainables.data.loaders.augmentation import normalise, rand_augment
from thawtune.trainables.inner_layers.taps import Tap, find_taps, tap_features
from thawtune.trainables.methods.probe.linear_model import LogisticRegression
from thawtune.trainables.methods.probe.solver.examples import ClassExamples
from thawtune.trainables.methods.probe.solver.head_search import solve_kernel_head
from thawtune.trainables.models.initial_weights import inspect_model

RESNET = ("resnet18.a1_in1k", 64)
DINO = ("facebook/dinov2-small", 112)
Features = dict[Tap, torch.Tensor]


class Method(NamedTuple):
    backbone: tuple[str, int]
    share: float  # of the blocks that train
    lr: float
    epochs: int
    batch: int
    starts_solved: bool = True
    is_augmented: bool = False
    lora_on: str | None = None  # a part of the name of each linear layer that gets an adapter of rank 8


METHODS = {
    "resnet-random": Method(RESNET, 0.7, 5e-3, 18, 32, starts_solved=False, is_augmented=True),
    "resnet": Method(RESNET, 0.7, 5e-3, 18, 32, is_augmented=True),
    "last-random": Method(DINO, 0.2, 2e-4, 4, 16, starts_solved=False),
    "last": Method(DINO, 0.2, 2e-4, 4, 16),
    "deep": Method(DINO, 0.7, 4e-5, 4, 16),
    "lora": Method(DINO, 0.0, 1e-3, 4, 16, lora_on="attention"),
    "lora-wide": Method(DINO, 0.0, 3e-4, 4, 16, lora_on="encoder"),
    "lora-wide-random": Method(DINO, 0.0, 1e-3, 4, 16, starts_solved=False, lora_on="encoder"),
}


class Frozen:
    """A backbone with a solved classifier, on one task's images."""

    def __init__(self, task: Path, model: str, size: int) -> None:
        self.classes = sorted(path.name for path in (task / "train").iterdir())
        self.train, self.train_labels = self._read(task / "train", size)
        self.val, self.val_labels = self._read(task / "val", size)
        sweep = Sweep(data={"path": str(task)}, model=model, cache=False)
        config = TunedConfig(model=model, image_size=size)
        self.info, self.network = inspect_model(sweep, config, None, len(self.classes))
        self.network.eval()
        self.taps = find_taps(self.network, self.info.layers, self.inputs(self.val[:1]))
        train, val = self.features(self.network)
        self.kernel_logits, self.chosen_taps = self.kernel_head(train, val, self.taps)
        features = train[self.taps[-1]]
        self.solved = copy.deepcopy(self.network)
        weight, bias, _ = LogisticRegression(
            features, self.train_labels, torch.ones(len(self.classes))
        ).solve()
        self.solved.get_submodule(self.info.layers.classifier).load_state_dict(
            {"weight": weight, "bias": bias}
        )

    def _read(self, folder: Path, size: int) -> tuple[torch.Tensor, torch.Tensor]:
        paths = sorted(folder.glob("*/*"))
        images = [Image.open(path).convert("RGB").resize((size, size), Image.BICUBIC) for path in paths]
        labels = [self.classes.index(path.parent.name) for path in paths]
        return torch.from_numpy(np.stack(images)), torch.tensor(labels)

    def inputs(self, pixels: torch.Tensor) -> torch.Tensor:
        return normalise(pixels, self.info.mean, self.info.std, False)

    @torch.no_grad()
    def logits(self, network: nn.Module) -> torch.Tensor:
        return torch.cat([network(self.inputs(batch)) for batch in self.val.split(32)])

    @torch.no_grad()
    def features(self, network: nn.Module) -> tuple[Features, Features]:
        """Return each tap's features of the training and of the validation images."""

        def of(pixels: torch.Tensor) -> Features:
            batches = [tap_features(network, self.inputs(batch), self.taps) for batch in pixels.split(32)]
            return dict(zip(self.taps, map(torch.cat, zip(*batches, strict=True)), strict=True))

        return of(self.train), of(self.val)

    def kernel_head(self, train: Features, val: Features, taps: list[Tap]) -> tuple[torch.Tensor, list[Tap]]:
        """Return the validation logits of a head on some of these taps, and the taps that it has chosen."""
        labels = self.train_labels.numpy()
        examples = ClassExamples(labels, [""] * len(labels), torch.ones(len(self.classes)))
        head = solve_kernel_head(
            lambda ids, read: (ids, [train[tap][ids] for tap in read]), taps, examples
        ).head
        return head.module().logits([val[tap] for tap in head.spec.taps]), list(head.spec.taps)


def tuned(frozen: Frozen, method: Method) -> nn.Module:
    torch.manual_seed(0)
    layers = frozen.info.layers
    network = copy.deepcopy(frozen.solved if method.starts_solved else frozen.network).requires_grad_(False)
    wrapped = None
    if method.lora_on:
        import peft

        linears = [name for name, module in network.named_modules() if isinstance(module, nn.Linear)]
        adapted = [name for name in linears if method.lora_on in name]
        settings = peft.LoraConfig(r=8, lora_alpha=8, target_modules=adapted)
        wrapped = peft.get_peft_model(network, settings)
    blocks = layers.blocks[-depth(layers, method.share) :] if method.share else layers.blocks[-1:]
    for layer in layers.layers:
        if layer.block in blocks:
            network.get_submodule(layer.name).train()
            for name in layer.parameters:
                network.get_parameter(name).requires_grad_()
    optimizer = torch.optim.AdamW([p for p in network.parameters() if p.requires_grad], fused=True)
    curve = LrCurve(method.lr, "cosine", method.epochs / 9, method.epochs)
    for epoch in range(method.epochs):
        batches = torch.randperm(len(frozen.train)).split(method.batch)
        for step, ids in enumerate(batches):
            optimizer.param_groups[0]["lr"] = curve.at(epoch + (step + 0.5) / len(batches))
            pixels = rand_augment(frozen.train[ids]) if method.is_augmented else frozen.train[ids]
            logits = network(frozen.inputs(pixels))
            functional.cross_entropy(logits, frozen.train_labels[ids], label_smoothing=0.1).backward()
            optimizer.step()
            optimizer.zero_grad()
    return (network if wrapped is None else wrapped.merge_and_unload()).eval()


def halfway(start: nn.Module, end: nn.Module) -> nn.Module:
    network = copy.deepcopy(end)
    first = start.state_dict()
    network.load_state_dict({name: (first[name] + last) / 2 for name, last in end.state_dict().items()})
    return network


def calibrated(logits: torch.Tensor, labels: torch.Tensor) -> torch.Tensor:
    candidates = [(logits * scale).log_softmax(1) for scale in np.geomspace(0.1, 10, 41)]
    return min(candidates, key=lambda scaled: functional.nll_loss(scaled, labels))


def scores(readings: dict[str, torch.Tensor], labels: torch.Tensor) -> dict[str, list[float]]:
    figures = {}
    for name, logits in readings.items():
        accuracy = (logits.argmax(1) == labels).float().mean()
        loss = functional.nll_loss(calibrated(logits, labels), labels)
        figures[name] = [round(float(accuracy), 3), round(float(loss), 3)]
    return figures


def compare(task: Path, names: list[str]) -> None:
    backbones = {backbone: Frozen(task, *backbone) for backbone in (RESNET, DINO)}
    labels = backbones[DINO].val_labels
    for frozen in backbones.values():
        readings = {"classifier": frozen.logits(frozen.solved), "kernel": frozen.kernel_logits}
        print(
            json.dumps({"task": task.name, "method": frozen.info.name} | scores(readings, labels)), flush=True
        )
    for name in names:
        method = METHODS[name]
        frozen = backbones[method.backbone]
        began = time.process_time()
        network = tuned(frozen, method)
        seconds = round(time.process_time() - began)
        own = calibrated(frozen.logits(network), labels)
        readings = {"classifier": own}
        readings["with the frozen DINOv2 head"] = own + calibrated(backbones[DINO].kernel_logits, labels)
        if method.starts_solved:
            readings["halfway weights"] = frozen.logits(halfway(frozen.solved, network))
            features = frozen.features(network)
            readings["kernel"] = frozen.kernel_head(*features, frozen.taps)[0]
            # The training images favour the layers that were tuned on them, so this keeps the earlier choice.
            readings["kernel on the frozen head's taps"] = frozen.kernel_head(*features, frozen.chosen_taps)[
                0
            ]
        figures = {"task": task.name, "method": name, "seconds": seconds} | scores(readings, labels)
        print(json.dumps(figures), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("suite", type=Path)
    parser.add_argument("--tasks", nargs="+", required=True)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    for task in arguments.tasks:
        compare(arguments.suite / task, arguments.methods)


if __name__ == "__main__":
    main()
