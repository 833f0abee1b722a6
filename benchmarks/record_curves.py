"""Records a table of learning curves for pruning.py: random, unpruned trials from the default space.

python benchmarks/record_curves.py IMAGES CURVES.json --epochs 9 --image-size 64
"""

import argparse
import json
import tempfile
from pathlib import Path

import thawtune


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("images")
    parser.add_argument("curves", type=Path)
    parser.add_argument("--epochs", type=int, default=9)
    parser.add_argument("--image-size", type=int, default=64)
    parser.add_argument("--trials", type=int, default=64)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    sweep = thawtune.Sweep(
        data=thawtune.Data(path=arguments.images, image_size=arguments.image_size),
        epochs=arguments.epochs,
        search=thawtune.Search(algorithm="random", pruner="none", trials=arguments.trials, baselines=False),
        seed=arguments.seed,
    )
    with tempfile.TemporaryDirectory() as scratch:
        trials = thawtune.run(sweep, out=scratch).trials
    table = [
        {
            "config": trial.tuned_config,
            "epochs": [
                {
                    "trainable_blocks": epoch.trainable_layers,
                    "new_head": epoch.head,
                    "batch_size": epoch.batch_size,
                    "accuracy": round(epoch.metrics["val_accuracy"], 4),
                    "loss": round(epoch.metrics["val_loss"], 4),
                    "cpu_seconds": round(epoch.seconds, 3),
                }
                for epoch in trial.history
            ],
        }
        for trial in trials
        if trial.status == "completed"
    ]
    arguments.curves.write_text("[\n" + ",\n".join(map(json.dumps, table)) + "\n]\n")


if __name__ == "__main__":
    main()
