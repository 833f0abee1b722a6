"""The command ends promptly and resumably when Ray's processes are killed or stand still."""

import contextlib
import os
import signal
import time

import psutil
import pytest
from samples import finished, settings, sweep_file, thawtune_process, wait_for

import thawtune

pytestmark = pytest.mark.slow
PROMPTLY = 60  # seconds. Ray by itself waits for ten minutes.


@contextlib.contextmanager
def hanging_sweep(images, tmp_path):
    """Gives the driver once its trial hangs in the second epoch, and the processes that it has started."""
    space = {"custom": {"mishap": "wait", "marks": str(tmp_path)}}
    file = sweep_file(tmp_path, settings(images, space, callbacks="tiny:mishaps"))
    driver, started = thawtune_process("run", file, "--out", tmp_path / "run"), []
    try:
        wait_for((tmp_path / "0.01-None").exists, driver)
        started += psutil.Process(driver.pid).children(recursive=True)
        yield driver, started
    finally:
        for process in (driver, *started):
            with contextlib.suppress(psutil.NoSuchProcess):
                process.kill()


def ended_promptly(driver):
    began = time.monotonic()
    output = finished(driver, status=1)
    assert time.monotonic() - began < PROMPTLY and "Traceback" not in output
    assert "thawtune resume" in output
    return output


def assert_resumes(folder):
    (trial,) = thawtune.resume(folder, quiet=True).trials
    assert (trial.status, trial.epochs) == ("completed", 3)


@pytest.mark.usefixtures("inline")
def test_sigterm_ends_a_driver_whose_ray_stands_still_as_it_does_when_swapping(images, tmp_path):
    with hanging_sweep(images, tmp_path) as (driver, started):
        for process in started:
            process.suspend()
        time.sleep(3)  # until the driver waits for Ray
        driver.send_signal(signal.SIGTERM)
        assert "memory" in ended_promptly(driver)
    assert_resumes(tmp_path / "run")


@pytest.mark.usefixtures("inline")
def test_sigterm_does_not_wait_for_an_epoch(images, tmp_path):
    with hanging_sweep(images, tmp_path) as (driver, _):
        driver.send_signal(signal.SIGTERM)
        assert "Interrupted" in ended_promptly(driver)
    assert thawtune.load(tmp_path / "run").message == "it was interrupted"


@pytest.mark.usefixtures("inline")
@pytest.mark.parametrize("name", ["raylet", "gcs_server"])
def test_the_death_of_ray_itself_ends_the_sweep_and_names_memory(images, tmp_path, name):
    with hanging_sweep(images, tmp_path) as (driver, started):
        next(process for process in started if process.name() == name).kill()
        output = ended_promptly(driver)
    assert "lack of memory" in output and "actor" not in output
    assert_resumes(tmp_path / "run")


@pytest.mark.usefixtures("inline")
def test_workers_that_ray_kills_for_want_of_memory_end_the_sweep_with_that_cause(images, tmp_path):
    space = {"custom": {"mishap": "wait", "marks": str(tmp_path)}}
    file = sweep_file(tmp_path, settings(images, space, callbacks="tiny:mishaps"))
    short_of_memory = os.environ | {"RAY_memory_usage_threshold": "0.001"}
    output = finished(thawtune_process("run", file, "--out", tmp_path / "run", env=short_of_memory), status=1)
    assert "Error: The machine ran out of memory" in output and "thawtune resume" in output
    assert "Traceback" not in output and "actor" not in output
    (tmp_path / "calm").touch()
    assert_resumes(tmp_path / "run")
