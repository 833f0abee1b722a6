"""Time and peak memory of `thawtune predict --csv`, beside the model's own library with a DataLoader.

    python benchmarks/predict.py MODEL IMAGES [--copies 1 20]

MODEL is an export of a model of timm's. IMAGES is linked so many times into one folder. Each line of output
is JSON, and times are of whole processes.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SCRIPT = """
import sys, timm, torch, torchvision
network = timm.create_model(f"local-dir:{sys.argv[1]}", pretrained=True).eval()
prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(network))
images = torchvision.datasets.ImageFolder(sys.argv[2], prepare)
with torch.inference_mode():
    rows = [network(x).softmax(1).max(1) for x, _ in torch.utils.data.DataLoader(images, 64, num_workers=2)]
"""


def measured(*arguments: object) -> dict[str, float]:
    began = time.monotonic()
    process = subprocess.Popen([sys.executable, *map(str, arguments)], stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0, arguments
    return {"seconds": round(time.monotonic() - began, 1), "peak_mb": round(usage.ru_maxrss / 1024)}


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("model")
    parser.add_argument("images", type=Path)
    parser.add_argument("--copies", type=int, nargs="+", default=[1, 20])
    arguments = parser.parse_args()
    files = [path.resolve() for path in arguments.images.rglob("*") if path.is_file()]
    for copies in arguments.copies:
        with tempfile.TemporaryDirectory() as scratch:
            for copy in range(copies):
                (folder := Path(scratch, "images", str(copy))).mkdir(parents=True)
                for place, file in enumerate(files):
                    (folder / f"{place}{file.suffix}").symlink_to(file)
            given = arguments.model, folder.parent
            ours = measured("-m", "thawtune", "predict", *given, "--csv", Path(scratch, "out.csv"))
            theirs = measured("-c", SCRIPT, *given)
        ratio = round(ours["seconds"] / theirs["seconds"], 2)
        print(
            json.dumps({"images": copies * len(files), "ours": ours, "script": theirs, "ratio": ratio}),
            flush=True,
        )


if __name__ == "__main__":
    main()
