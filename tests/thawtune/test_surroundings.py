"""The command, started from awkward places."""

import subprocess
import sys
from pathlib import Path

import pytest
import tiny
from samples import settings, sweep_file

import thawtune

pytestmark = pytest.mark.slow
IMPATIENT = """
import sys
from thawtune.cli import main
from thawtune.search.tune import watchdog

watchdog.NOTE_SECONDS, watchdog.GIVE_UP_SECONDS = 5, 10
sys.exit(main())
"""
IN_OWN_RAY = """
import sys, thawtune
from thawtune.cli import main
from thawtune.search.setup import preflight

preflight.PROBE_SECONDS = 3
with thawtune.embedded_ray():
    sys.exit(main())
"""
BREAKING_WORKERS = """
import os, sys
if any("default_worker.py" in word for word in sys.orig_argv):
    print("a broken site", file=sys.stderr, flush=True)
    os._exit(1)
"""


@pytest.fixture
def python(tmp_path):
    (tmp_path / "my env (1)").symlink_to(sys.prefix)
    return tmp_path / "my env (1)" / Path(sys.executable).relative_to(sys.prefix)


def ran(folder, *command):
    return subprocess.run(
        [*command, "run", "sweep.yaml", "--out", "run"],
        cwd=folder,
        capture_output=True,
        text=True,
        timeout=300,
    )


def test_a_space_in_the_interpreters_path_and_files_named_like_pythons_own_do_no_harm(
    images, tmp_path, python
):
    for name in ("random", "statistics", "profile", "fractions"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit('the wrong module')")
    (tmp_path / "mine.py").write_text(Path(tiny.__file__).read_text())
    sweep_file(tmp_path, settings(images, epochs=1, model="mine:network", modules=None))
    done = ran(tmp_path, python, "-m", "thawtune")
    assert done.returncode == 0, done.stderr
    assert thawtune.load(tmp_path / "run").best_trial.status == "completed"


@pytest.fixture
def broken_workers(tmp_path, monkeypatch):
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text(BREAKING_WORKERS)
    monkeypatch.setenv("PYTHONPATH", str(site))


@pytest.mark.usefixtures("broken_workers")
def test_a_ray_of_ones_own_starts_without_workers_and_a_sweep_then_misses_them(images, tmp_path):
    sweep_file(tmp_path, settings(images))
    done = ran(tmp_path, sys.executable, "-c", IN_OWN_RAY)
    assert done.returncode == 2 and "Traceback" not in done.stderr
    assert "has not answered from a worker in 3 s" in done.stderr


@pytest.mark.usefixtures("broken_workers")
def test_workers_that_never_start_end_the_sweep_with_the_cause(images, tmp_path):
    sweep_file(tmp_path, settings(images))
    done = ran(tmp_path, sys.executable, "-c", IMPATIENT)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "Error: No trial has run for" in done.stderr and "a broken site" in done.stderr


SLOW_WORKERS = """
import sys, time
if any("default_worker.py" in word for word in sys.orig_argv):
    end = time.monotonic() + 15
    while time.monotonic() < end:
        pass
"""


def test_workers_that_are_only_slow_to_start_are_waited_for_without_an_alarm(images, tmp_path, monkeypatch):
    (site := tmp_path / "site").mkdir()
    (site / "sitecustomize.py").write_text(SLOW_WORKERS)
    monkeypatch.setenv("PYTHONPATH", str(site))
    sweep_file(tmp_path, settings(images, epochs=1))
    done = ran(tmp_path, sys.executable, "-c", IMPATIENT)
    assert done.returncode == 0 and "starts no worker" not in done.stderr and "still starting" in done.stderr
