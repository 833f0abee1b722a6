"""The command, started from awkward places."""

import subprocess
import sys
from pathlib import Path

import pytest
import tiny
from samples import settings, sweep_file

import thawtune

pytestmark = pytest.mark.slow
BREAKING_WORKERS = """
import sys
from thawtune.cli import main
from thawtune.search.tune import ray_start, watchdog

ray_start.shlex = type("Unaware", (), {"quote": str})
watchdog.NOTE_SECONDS, watchdog.GIVE_UP_SECONDS = 5, 10
sys.exit(main())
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


def test_workers_that_never_start_end_the_sweep_with_the_cause(images, tmp_path, python):
    sweep_file(tmp_path, settings(images))
    done = ran(tmp_path, python, "-c", BREAKING_WORKERS)
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "Error: No trial has run for" in done.stderr and "my env" in done.stderr
