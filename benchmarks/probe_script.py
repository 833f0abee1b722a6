"""An expert's script for a linear probe: features from a DataLoader, and scikit-learn's logistic regression.

    python benchmarks/probe_script.py SWEEP.yaml

It reads the same file as baseline.py. The last line is JSON.
"""

import json
import sys
from pathlib import Path

import timm
import torch
from baseline import LOADERS, image_folders
from ruamel.yaml import YAML
from sklearn.linear_model import LogisticRegressionCV
from torch.utils.data import DataLoader


@torch.no_grad()
def features_of(model, images, device):
    has_gpu = device == "cuda"
    loader = DataLoader(images, 64, num_workers=LOADERS * has_gpu, pin_memory=has_gpu)
    parts = []
    for batch, _ in loader:
        with torch.autocast(device, torch.float16, enabled=has_gpu):
            parts.append(model(batch.to(device, non_blocking=True, memory_format=torch.channels_last)))
    return torch.cat(parts).float().cpu().numpy(), images.targets


def main(path):
    sweep = YAML(typ="safe").load(path)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = timm.create_model(sweep["model"], pretrained=sweep.get("weights") != "none", num_classes=0)
    model = model.to(device, memory_format=torch.channels_last).eval()
    data = sweep["data"] | {"path": str(path.parent / sweep["data"]["path"]), "augment": "none"}
    train, val = (features_of(model, images, device) for images in image_folders(data))
    classifier = LogisticRegressionCV(Cs=5, cv=3).fit(*train)
    print(json.dumps({"accuracy": round(classifier.score(*val), 3)}))


if __name__ == "__main__":
    main(Path(sys.argv[1]))
