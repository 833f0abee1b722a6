"""Sweeps whose checkpoints are written behind, as those of trials with a GPU are, even a logical one."""

import threading
import time

import pytest
from samples import curves, settings

import thawtune
from thawtune.search.store import recorder
from thawtune.search.store.run_folder import RunFolder
from thawtune.spaces.errors import StorageError
from thawtune.trainables.backend import numerics
from thawtune.trainables.io.checkpoint_names import checkpoint_file
from thawtune.trainables.io.tensor_files import PackedTree
from thawtune.trainables.runtime.worker import Worker

SPACE = {"head_epoch": [None, 1, 2]}


@pytest.fixture(autouse=True)
def _a_logical_gpu(monkeypatch, inline):
    monkeypatch.setattr("thawtune.search.launch.this_machine", lambda: {"CPU": 1, "GPU": 1})
    monkeypatch.setattr(numerics, "best_device", lambda: "cpu")


@pytest.fixture(scope="module")
def unbroken(images, tmp_path_factory, inline):
    return curves(thawtune.run(settings(images, SPACE), tmp_path_factory.mktemp("unbroken"), quiet=True))


@pytest.fixture(autouse=True)
def _records_name_only_whole_files(monkeypatch):
    def check(folder, trials):
        present = {f"checkpoints/{name}" for name in folder.files.sizes("checkpoints")}
        for epoch in (epoch for trial in trials for epoch in trial.history):
            assert {checkpoint_file(epoch.checkpoint, part) for part in ("weights", "val")} <= present

    commit, write = RunFolder.commit_trial, RunFolder.write_views
    monkeypatch.setattr(RunFolder, "commit_trial", lambda f, trial: check(f, [trial]) or commit(f, trial))
    monkeypatch.setattr(RunFolder, "write_views", lambda f, whole: check(f, whole.trials) or write(f, whole))


def behind(monkeypatch, action):
    """Has `action` run before each write of a thread."""
    write = PackedTree.write

    def hooked(tree, folder, name):
        if threading.current_thread() is not threading.main_thread():
            action(name)
        return write(tree, folder, name)

    monkeypatch.setattr(PackedTree, "write", hooked)


def test_the_next_epoch_trains_while_a_checkpoint_is_written(images, tmp_path, monkeypatch, unbroken):
    trained, overlaps, run_epoch = threading.Event(), [], Worker._train
    monkeypatch.setattr(Worker, "_train", lambda *given: (run_epoch(*given), trained.set())[0])

    def slowly(name):
        if not overlaps:
            trained.clear()
            overlaps.append(trained.wait(30))
        time.sleep(0.05)

    behind(monkeypatch, slowly)
    results = thawtune.run(settings(images, SPACE, resources={"gpus": 1}), tmp_path, quiet=True)
    assert overlaps == [True]
    assert (results.state, curves(results), results.epochs_recomputed) == ("finished", unbroken, 0)
    assert results.epochs_reused


@pytest.mark.matrix
@pytest.mark.parametrize("failing", [2, 5], ids=["within a trial", "at its end"])
def test_a_write_that_fails_loses_its_epoch_and_no_other(images, tmp_path, monkeypatch, unbroken, failing):
    names = []

    def fill_the_disk(name):
        names.append(name)
        if len(names) == failing:
            raise StorageError("No space left on device")

    behind(monkeypatch, fill_the_disk)
    with pytest.raises(StorageError, match="No space"):
        thawtune.run(settings(images, SPACE, resources={"gpus": 1}), tmp_path, quiet=True)
    first = thawtune.load(tmp_path).trials[0]
    assert (first.status, first.epochs) == ("interrupted", (failing - 1) // 2)
    assert curves(thawtune.resume(tmp_path, quiet=True)) == unbroken


def test_a_last_checkpoint_that_never_arrives_is_computed_again(images, tmp_path, monkeypatch):
    monkeypatch.setattr(recorder, "WRITING_SECONDS", 0.2)
    monkeypatch.setattr(
        "thawtune.trainables.runtime.checkpoint_writer.CheckpointWriter.begin", lambda *_: None
    )
    results = thawtune.run(settings(images, resources={"gpus": 1}, epochs=1), tmp_path, quiet=True)
    assert (results.state, results.best_trial.status, results.epochs_recomputed) == (
        "finished",
        "completed",
        1,
    )
