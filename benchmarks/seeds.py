"""Whether thawtune trains as well as the script: one config of the reference work, with several seeds.

    python benchmarks/seeds.py FLOWERS [--seeds 5] [--rivals expert plain square]

`square` is thawtune with `data.fit: square`, which resizes as the scripts do, whatever the model asks for.
Each line of output is JSON, and the last has each side's mean and standard deviation.
"""

import argparse
import json
import statistics
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from sweeps import race, write_work

CONFIG = {"lr": 0.001, "unfreeze_from_epoch": 0, "unfreeze_layer_step": 2}


def accuracy(flowers: Path, contestant: str, seed: int) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        data = {"fit": "square"} if contestant == "square" else {}
        write_work(flowers, "reference", Path(scratch), space=CONFIG, seed=seed, data=data)
        found = race(Path(scratch), "thawtune" if data else contestant)["accuracy"]
    print(json.dumps({"contestant": contestant, "seed": seed, "accuracy": found}), flush=True)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("flowers", type=Path)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--rivals", nargs="*", choices=("expert", "plain", "square"), default=["expert"])
    arguments = parser.parse_args()
    with ThreadPoolExecutor(2) as pool:  # nothing is timed
        runs = {
            side: [pool.submit(accuracy, arguments.flowers, side, seed) for seed in range(arguments.seeds)]
            for side in ("thawtune", *arguments.rivals)
        }
    scores = {side: [run.result() for run in seeds] for side, seeds in runs.items()}
    spread = {"mean": statistics.mean, "deviation": statistics.stdev}
    print(json.dumps({side: {k: round(f(s), 4) for k, f in spread.items()} for side, s in scores.items()}))


if __name__ == "__main__":
    main()
