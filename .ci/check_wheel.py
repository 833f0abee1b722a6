"""Run by the wheel's own Python: checks that it is whole, and runs the demo outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import thawtune

checkout, installed = Path(__file__).resolve().parents[1], Path(thawtune.__file__).parent
assert checkout not in installed.parents, installed
for package in ("spaces", "trainables", "search"):
    for file in (checkout / package).rglob("*.*"):
        assert file.suffix == ".pyc" or (installed / file.relative_to(checkout)).exists(), (
            f"the wheel lacks {file}"
        )

os.chdir(sys.argv[1])
os.environ["THAWTUNE_CACHE"] = os.path.abspath("cache")
subprocess.run([sys.executable, shutil.copy(checkout / "examples/digits.py", "."), "run"], check=True)
subprocess.run([Path(sys.executable).with_name("thawtune"), "report", "run"], check=True)
assert thawtune.load("run").best_trial.best_value > 0.9
