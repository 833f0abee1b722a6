"""Times the live page in Chromium with 2,000 trials and 1,000 classes, beside Optuna Dashboard.

    python benchmarks/page.py [--trials 2000] [--classes 1000] [--keep FOLDER]

One trial of a tiny model really runs. The others are copies of its record with other rates and scores, and
this script stands in for the driver. Each time is the median of five.
"""

import argparse
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import psutil

sys.path.append(str(Path(__file__).parents[1] / "tests/support"))

from browsing import Chromium, dashboard
from inline import without_ray
from records import many_like
from samples import finished, settings, thawtune_process, wait_for, write_folder

import thawtune
from thawtune.search.store.lease import Lease
from thawtune.search.store.records import Summary

TIMED = """const [action, done] = arguments, began = performance.now();
    document.querySelector(action).click();
    requestAnimationFrame(() => setTimeout(() => done((performance.now() - began) / 1000)))"""


def large_run(root: Path, trials: int, classes: int) -> thawtune.Results:
    images = write_folder(root / "images", 5, classes=[f"species number {n:04}" for n in range(classes)])
    space = {"lr": {"min": 1e-3, "max": 1e-1, "log": True}, "batch_size": 128, "head_epoch": 4}
    search = {"algorithm": "random", "trials": 1, "baselines": False}
    with without_ray():
        real = thawtune.run(settings(images, space, epochs=9, search=search), root / "run", quiet=True)
    copies = list(many_like(real.trials[0], trials))
    for trial in copies:
        real.folder.commit_trial(trial)
    real.folder.write_views(Summary(state="running", trials=copies))
    return thawtune.load(root / "run")


def median_seconds(work: Callable[[], Any]) -> float:
    def once() -> float:
        began = time.monotonic()
        work()
        return time.monotonic() - began

    return statistics.median(once() for _ in range(5))


def measure(results: thawtune.Results, browser: Chromium) -> dict[str, float]:
    folder = results.folder
    trials = list(results.trials)
    seconds = {}

    def first_look(tool: int, path: str, selector: str) -> Callable[[], None]:
        def look() -> None:
            with dashboard(folder.location) as addresses:
                browser.visit(addresses[tool].replace("/?", f"/{path}?"))
                wait_for(lambda: browser.texts(selector))

        return look

    def new_trial() -> None:
        trials.append(trials[0].changed(trial=len(trials), status="running", history=trials[0].history[:1]))
        folder.commit_trial(trials[-1])
        wait_for(lambda: browser.texts(f"#running-{trials[-1].trial}"))

    seconds["Optuna Dashboard, from the command to its chart"] = median_seconds(first_look(2, "", ".point"))
    seconds["The page, from the command to its charts"] = median_seconds(first_look(0, "", ".point"))
    with dashboard(folder.location) as (page, *_):
        browser.visit(page)
        wait_for(lambda: browser.texts("#confusions figure") and browser.texts("#importance"))
        browser.execute_script("document.getElementById('leaderboard').scrollIntoView()")
        sorts = (browser.execute_async_script(TIMED, "[data-sort='key lr']") for _ in range(5))
        seconds["Sorting the leaderboard"] = statistics.median(sorts)
        (server,) = (child for child in psutil.Process().children() if "dashboard" in child.cmdline())
        began = time.monotonic()
        used = sum(server.cpu_times()[:2])
        seconds["From a new record to the screen"] = median_seconds(new_trial)
        share = (sum(server.cpu_times()[:2]) - used) / (time.monotonic() - began)
        print(f"Meanwhile the server took {share:.0%} of a core and {server.memory_info().rss / 1e6:.0f} MB.")
    seconds["thawtune report"] = median_seconds(lambda: finished(thawtune_process("report", folder.location)))
    print(f"The report has {folder.files.sizes()['report.html'] / 1e6:.1f} MB.")
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000)
    parser.add_argument("--classes", type=int, default=1000)
    parser.add_argument("--keep", type=Path, help="a new folder for the images and the run folder")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch, Chromium() as browser:
        results = large_run(arguments.keep or Path(scratch), arguments.trials, arguments.classes)
        with Lease(results.folder.files):
            seconds = measure(results, browser)
    baseline = next(iter(seconds.values()))
    for name, value in seconds.items():
        print(f"{name:<50}{value:6.2f} s  {value / baseline:5.2f} of the first")


if __name__ == "__main__":
    main()
