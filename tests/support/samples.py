"""Small data sets and sweeps that the tests write."""

import json
import subprocess
import sys
import time

import numpy as np
import pytest
from PIL import Image

CLASSES = ("blue", "green", "red")
COMMAND = (sys.executable, "-m", "thawtune")


def skip_unless_downloaded(*names):
    hub = pytest.importorskip("huggingface_hub")
    for name in names:
        if not isinstance(hub.try_to_load_from_cache(name.removeprefix("hf-hub:"), "config.json"), str):
            pytest.skip(f"{name} has not been downloaded")


def picture(label, rng, size=(40, 32), tint=25):
    """Smooth noise with a faint tint, so that the classes can be learnt but not at once."""
    coarse = rng.integers(30, 200, (4, 5, 3))
    coarse[:, :, 2 - label % 3] += tint
    return Image.fromarray(coarse.astype(np.uint8)).resize(size, Image.Resampling.BICUBIC)


def write_folder(root, per_class, seed=0, classes=CLASSES, tint=25):
    rng = np.random.default_rng(seed)
    counts = per_class if isinstance(per_class, tuple) else (per_class,) * len(classes)
    for label, (name, count) in enumerate(zip(classes, counts, strict=True)):
        (root / name).mkdir(parents=True)
        for index in range(count):
            picture(label, rng, tint=tint).save(root / name / f"{index:03}.png")
    return root


def settings(images, space=None, **changes):
    """A grid of a tiny user's model, unless changed. A changed section is merged into the one here."""
    values = {
        "data": {"path": str(images), "image_size": 16},
        "model": "tiny:network",
        "epochs": 3,
        "space": {"batch_size": 8, "lr": 0.01} | (space or {}),
        "search": {"algorithm": "grid", "pruner": "none"},
        "resources": {"cpus": 1, "gpus": 0},
        "precision": "fp32",
        "modules": __file__.rpartition("/")[0],
    }
    for key, value in changes.items():
        values[key] = values[key] | value if isinstance(values.get(key), dict) else value
    return values


def sweep_file(folder, values):
    (folder / "sweep.yaml").write_text(json.dumps(values))
    return folder / "sweep.yaml"


def thawtune_process(*arguments, **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)


def finished(process, status=0):
    try:
        output = process.communicate(timeout=400)[0]
    finally:
        process.kill()
    assert process.returncode == status, output
    return output


def wait_for(condition, process=None, seconds=180):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert process is None or process.poll() is None, process.stdout.read()
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.05)
    return value


def curves(results):
    """Every metric of every epoch, by config."""
    return {
        json.dumps(trial.tuned_config): [(epoch.metrics, epoch.train_loss) for epoch in trial.history]
        for trial in results.trials
    }
