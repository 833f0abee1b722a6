"""How many epochs a second a driver can commit to a bucket, with overlapped requests and one after another.

    python benchmarks/remote_commits.py [--milliseconds 50] [--trials 32] [--epochs 8]

The bucket is a folder whose every write and listing is delayed. The last line is JSON.
"""

import argparse
import contextlib
import json
import tempfile
import time
from types import SimpleNamespace
from unittest import mock

from scale import UNTRAINED

from thawtune import Sweep
from thawtune.search.store import recorder
from thawtune.search.store.lease import Lease
from thawtune.search.store.records import Epoch, Goal, Trial
from thawtune.search.store.run_folder import RunFolder
from thawtune.trainables.io.storage import Folder

GOAL = Goal(metric="val_accuracy", maximise=True)


def delayed(method, seconds):
    def request(*arguments):
        time.sleep(seconds)
        return method(*arguments)

    return request


def trial_after(number: int, epochs: int) -> Trial:
    metrics = {"val_accuracy": 0.5, "val_loss": 1.0}
    history = [
        Epoch(key=name, checkpoint=name, metrics=metrics, seconds=1, finished_at=0, **UNTRAINED)
        for name in (f"{number}-{epoch}" for epoch in range(epochs))
    ]
    return Trial(trial=number, goal=GOAL, config={}, tuned=(), drawn={}, history=history)


def epochs_a_second(arguments: argparse.Namespace, overlaps: bool) -> float:
    job = SimpleNamespace(sweep=Sweep(data="."), sweep_id="a", models={"": SimpleNamespace(parameters=1)})
    with contextlib.ExitStack() as stack:
        folder = RunFolder(stack.enter_context(tempfile.TemporaryDirectory()))
        stack.enter_context(mock.patch.object(recorder, "is_remote", lambda location: overlaps))
        records = recorder.Recorder(folder, stack.enter_context(Lease(folder.files)), job, [])
        for name in ("write", "sizes"):
            slow = delayed(getattr(Folder, name), arguments.milliseconds / 1000)
            stack.enter_context(mock.patch.object(Folder, name, slow))
        began = time.perf_counter()
        for epochs in range(arguments.epochs + 1):
            for number in range(arguments.trials):
                records.commit(trial_after(number, epochs))
        records.publish("running")
        return arguments.trials * arguments.epochs / (time.perf_counter() - began)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    for flag, default in (("--milliseconds", 50), ("--trials", 32), ("--epochs", 8)):
        parser.add_argument(flag, type=int, default=default)
    given = parser.parse_args()
    in_turn, overlapped = (epochs_a_second(given, overlaps) for overlaps in (False, True))
    figures = {"in_turn": in_turn, "overlapped": overlapped, "ratio": overlapped / in_turn}
    print(json.dumps({name: round(value, 1) for name, value in figures.items()}))
