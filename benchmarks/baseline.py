"""The script that the Ray Tune and Composer tutorials lead to, for a grid over a timm ResNet.

    python benchmarks/baseline.py SWEEP.yaml OUT [--expert] [--without-ray]

Plain: fp32, ImageFolder, a checkpoint an epoch. Expert: also reused actors, channels_last, a fused
optimizer, and bf16 where the CPU has it. On a GPU it is always an expert's, with mixed precision, cuDNN's
autotuner and loader processes that pin their batches and last from trial to trial. It trains the same
schedules as thawtune, and takes only its quiet Ray start and its check for bf16 from it.
The last line is JSON.
"""

import argparse
import itertools
import json
import math
import os
import time
from pathlib import Path

from ruamel.yaml import YAML

LOADERS = min(8, len(os.sched_getaffinity(0)))  # processes, for a GPU
DEFAULTS = {
    "lr": 1e-3,
    "batch_size": 32,
    "unfreeze_from_epoch": 0,
    "unfreeze_layers_initial": 1,
    "unfreeze_layer_step": 1,
    "unfreeze_layers_max": -1,
    "head_epoch": None,
    "head_init": "identity",
    "batch_multiplier": 1,
}


def image_folders(data):
    from torchvision import datasets
    from torchvision import transforms as t

    size = data["image_size"]
    crop = [t.Resize(size), t.CenterCrop(size)]
    augmented = {
        "none": crop,
        "flip": [*crop, t.RandomHorizontalFlip()],
        "standard": [t.RandomResizedCrop(size, scale=(0.35, 1)), t.RandomHorizontalFlip()],
        "strong": [
            *crop,
            t.RandomHorizontalFlip(),
            t.RandAugment(interpolation=t.InterpolationMode.BILINEAR),
        ],
    }[data["augment"]]
    tensor = [t.ToTensor(), t.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))]
    steps = {"train": augmented, "val": crop}
    return [
        datasets.ImageFolder(f"{data['path']}/{split}", t.Compose(steps[split] + tensor)) for split in steps
    ]


def new_model(sweep, classes, expert):
    import timm
    import torch
    from composer.models import ComposerClassifier

    from thawtune.trainables.backend.numerics import gains_by_bf16

    # Where a CPU has to emulate bf16, an expert leaves it off: it would be slower than fp32.
    bf16 = expert and not sweep["resources"]["gpus"] and gains_by_bf16("cpu")
    name = sweep["model"]
    pretrained = sweep.get("weights") != "none"

    class Model(ComposerClassifier):
        def __init__(self):
            super().__init__(timm.create_model(name, pretrained=pretrained, num_classes=classes), classes)
            self.head = torch.nn.Identity()
            self.frozen = []

        def forward(self, batch):
            images = batch[0].to(memory_format=torch.channels_last) if expert else batch[0]
            with torch.autocast("cpu", torch.bfloat16, enabled=bf16):
                return self.head(self.module(images)).float()

        def train(self, mode=True):
            super().train(mode)
            for block in self.frozen:
                block.eval()
            return self

    return Model().to(memory_format=torch.channels_last) if expert else Model()


class Steps:
    """The methods of a Trainable."""

    def setup(self, config, sweep, expert):
        self.sweep = sweep
        self.expert = expert
        self.trainer = None
        self.loaders = {}
        self.device = "cuda" if sweep["resources"]["gpus"] else "cpu"
        self.reset_config(config)

    def loader(self, split, batch_size):
        from composer import DataSpec
        from torch.utils.data import DataLoader

        settings = (self.images[split == "val"], batch_size, split == "train")
        if self.device == "cpu":
            return DataLoader(*settings)
        lasting = DataLoader(*settings, num_workers=LOADERS, pin_memory=True, persistent_workers=True)
        # Composer refuses a loader whose workers are running, unless it was wrapped before they started.
        return self.loaders.setdefault((split, batch_size), DataSpec(lasting))

    def reset_config(self, config):
        import torch
        from composer import Callback, Trainer

        epochs = self.sweep["epochs"]

        class Cosine(Callback):
            def batch_start(self, state, logger):
                now = int(state.timestamp.epoch) + int(state.timestamp.batch_in_epoch) / int(
                    state.dataloader_len
                )
                for group in state.optimizers[0].param_groups:
                    group["lr"] = config["lr"] * (1 + math.cos(math.pi * now / epochs)) / 2

        self.cleanup()
        torch.manual_seed(self.sweep.get("seed", 0))
        self.images = image_folders(self.sweep["data"])
        device = {"device": "cpu"}
        if self.device == "cuda":
            torch.backends.cudnn.benchmark = True
            has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
            device = {"device": "gpu", "precision": "amp_bf16" if has_bf16 else "amp_fp16"}
        self.model = new_model(self.sweep, len(self.images[1].classes), self.expert).to(self.device)
        self.optimizer = torch.optim.AdamW(self.model.parameters(), config["lr"], fused=self.expert or None)
        self.trainer = Trainer(
            model=self.model,
            optimizers=self.optimizer,
            eval_dataloader=self.loader("val", 64),
            callbacks=[Cosine()],
            seed=self.sweep.get("seed", 0),
            progress_bar=False,
            **device,
        )
        return True

    def step(self):
        import torch

        config = self.config
        epoch = self.iteration
        net = self.model.module
        stages = (net.layer1, net.layer2, net.layer3, net.layer4)
        blocks = [
            torch.nn.Sequential(net.conv1, net.bn1),
            *(block for stage in stages for block in stage),
            net.fc,
        ]
        count = len(blocks)
        if config["unfreeze_from_epoch"] != -1:
            steps = max(0, epoch - config["unfreeze_from_epoch"])
            most = count if config["unfreeze_layers_max"] == -1 else config["unfreeze_layers_max"]
            count = min(most, config["unfreeze_layers_initial"] + config["unfreeze_layer_step"] * steps)
        self.model.requires_grad_(True)
        self.model.frozen = blocks[: len(blocks) - count]
        for block in self.model.frozen:
            block.requires_grad_(False)
        if epoch == config["head_epoch"]:
            self.model.head = torch.nn.Linear(net.num_classes, net.num_classes).to(self.device)
            if config["head_init"] == "identity":
                torch.nn.init.eye_(self.model.head.weight)
                torch.nn.init.zeros_(self.model.head.bias)
            self.optimizer.add_param_group({"params": list(self.model.head.parameters())})
        grown = config["head_epoch"] is not None and epoch >= config["head_epoch"]
        batch_size = config["batch_size"] * (config["batch_multiplier"] if grown else 1)
        self.trainer.fit(
            duration="1ep",
            train_dataloader=self.loader("train", batch_size),
            device_train_microbatch_size=config["batch_size"],
            spin_dataloaders=False,
        )
        return {"accuracy": float(self.trainer.state.eval_metric_values["MulticlassAccuracy"])}

    def save_checkpoint(self, folder):
        import torch

        torch.save(
            {"model": self.model.state_dict(), "optimizer": self.optimizer.state_dict()}, f"{folder}/state.pt"
        )

    def cleanup(self):
        import atexit

        if self.trainer is not None:
            self.trainer.close()
            atexit.unregister(self.trainer.engine._close)  # noqa: SLF001


def on_ray(sweep, out, expert):
    """Each trial's accuracies, and the seconds in all epochs."""
    from ray import tune

    from thawtune import embedded_ray

    class Trial(Steps, tune.Trainable):
        pass

    space = {
        key: tune.grid_search(v) if isinstance(v, list) else v
        for key, v in (DEFAULTS | sweep["space"]).items()
    }
    resources = {"cpu": LOADERS, "gpu": 1} if sweep["resources"]["gpus"] else {"cpu": 1}
    with embedded_ray():
        grid = tune.Tuner(
            tune.with_resources(tune.with_parameters(Trial, sweep=sweep, expert=expert), resources),
            param_space=space,
            tune_config=tune.TuneConfig(reuse_actors=expert, max_concurrent_trials=resources.get("gpu")),
            run_config=tune.RunConfig(
                storage_path=os.path.abspath(out),
                stop={"training_iteration": sweep["epochs"]},
                checkpoint_config=tune.CheckpointConfig(checkpoint_frequency=1, num_to_keep=1),
                verbose=0,
            ),
        ).fit()
        if grid.errors:
            raise grid.errors[0]
        curves = [result.metrics_dataframe["accuracy"] for result in grid]
        return curves, sum(result.metrics["time_total_s"] for result in grid)


def without_ray(sweep, out, expert):
    """One trial after another."""
    space = {key: v if isinstance(v, list) else [v] for key, v in (DEFAULTS | sweep["space"]).items()}
    configs = [dict(zip(space, values, strict=True)) for values in itertools.product(*space.values())]
    steps = Steps()
    curves = []
    seconds = 0.0
    steps.setup(configs[0], sweep, expert)
    for number, config in enumerate(configs):
        steps.config = config
        os.makedirs(folder := f"{out}/{number}")
        if number:
            steps.reset_config(config)
        curves.append([])
        for epoch in range(sweep["epochs"]):
            steps.iteration = epoch
            began = time.perf_counter()
            curves[-1].append(steps.step()["accuracy"])
            seconds += time.perf_counter() - began
            steps.save_checkpoint(folder)
    return curves, seconds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sweep", type=Path)
    parser.add_argument("out")
    parser.add_argument("--expert", action="store_true")
    parser.add_argument("--without-ray", action="store_true")
    arguments = parser.parse_args()
    sweep = YAML(typ="safe").load(arguments.sweep)
    sweep["data"]["path"] = str((arguments.sweep.parent / sweep["data"]["path"]).absolute())
    sweep["resources"] = {"gpus": 1} | sweep["resources"]  # as for thawtune, which is then left to choose
    run = without_ray if arguments.without_ray else on_ray
    curves, seconds = run(sweep, arguments.out, arguments.expert or bool(sweep["resources"]["gpus"]))
    print(json.dumps({"accuracy": round(max(map(max, curves)), 3), "worker_seconds": round(seconds)}))


if __name__ == "__main__":
    main()
