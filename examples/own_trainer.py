"""thawtune's algorithms in a plain Composer Trainer, without Ray. IMAGES holds train/ and val/."""

import argparse

import timm
import torch
from composer import Trainer
from composer.models import ComposerClassifier
from composer.optim import CosineAnnealingScheduler
from torch.utils.data import DataLoader
from torchvision import datasets, transforms

from thawtune import BatchGrowth, GradualUnfreezing, HeadSurgery

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("images")
parser.add_argument("--model", default="resnet18.a1_in1k")
parser.add_argument("--pretrained", action=argparse.BooleanOptionalAction, default=True)
arguments = parser.parse_args()

normalise = transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
prepare = transforms.Compose(
    [transforms.Resize(64), transforms.CenterCrop(64), transforms.ToTensor(), normalise]
)
train, val = (datasets.ImageFolder(f"{arguments.images}/{split}", prepare) for split in ("train", "val"))
model = ComposerClassifier(
    timm.create_model(arguments.model, pretrained=arguments.pretrained), num_classes=1000
)

trainer = Trainer(
    model=model,
    optimizers=torch.optim.AdamW(model.parameters(), lr=1e-3),
    schedulers=CosineAnnealingScheduler(),
    train_dataloader=DataLoader(train, batch_size=32, shuffle=True, drop_last=True),
    eval_dataloader=DataLoader(val, batch_size=64),
    max_duration="4ep",
    algorithms=[
        HeadSurgery(head_epoch=0, num_classes=len(train.classes)),  # from ImageNet's 1,000 logits
        GradualUnfreezing(unfreeze_layer_step=2),
        BatchGrowth(batch_multiplier=2, batch_multiplier_epoch=2),
    ],
    progress_bar=False,
)
trainer.fit()
print(f"accuracy {trainer.state.eval_metric_values['MulticlassAccuracy']:.3f}")
