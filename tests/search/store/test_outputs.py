"""An output lands whole in a lasting place, or leaves nothing behind."""

import errno
import os

import pytest
from samples import settings

import thawtune
from thawtune.cli import main
from thawtune.trainables.io import node_cache, storage
from thawtune.trainables.io.storage import Folder

pytestmark = pytest.mark.usefixtures("inline")


@pytest.fixture(scope="module")
def results(images, tmp_path_factory):
    return thawtune.run(settings(images, epochs=1), tmp_path_factory.mktemp("run"), quiet=True)


def fill_the_disk(monkeypatch, is_full):
    write = storage._write_stream

    def write_or_fail(fs, path, pieces):
        if is_full(path):
            raise OSError(errno.ENOSPC, "full")
        write(fs, path, pieces)

    monkeypatch.setattr(storage, "_write_stream", write_or_fail)


def test_a_relative_place_in_a_ray_job_is_refused(results, images, tmp_path, monkeypatch, capsys):
    job = tmp_path / "ray/session_2027-01-02_1/runtime_resources/working_dir_files/_ray_pkg_1"
    job.mkdir(parents=True)
    monkeypatch.chdir(job)
    run = results.folder.location
    for command in (
        ["fit", str(images), "--out", "runs/a"],
        ["export", run, "--to", "model"],
        ["report", run, "--to", "a.html"],
    ):
        assert main(command) == 2 and "temporary folder of a Ray job" in capsys.readouterr().err
    assert not os.listdir() and main(["export", run, "--to", str(tmp_path / "model")]) == 0


@pytest.mark.parametrize("exists", [False, True])
def test_an_export_that_fills_the_disk_can_be_tried_again(results, tmp_path, monkeypatch, exists):
    if exists:
        (tmp_path / "model").mkdir()
    with monkeypatch.context() as patch, pytest.raises(thawtune.StorageError, match="No space left"):
        fill_the_disk(patch, lambda path: "model.json" in path)
        thawtune.export(results, tmp_path / "model")
    assert list(tmp_path.rglob("*")) == [tmp_path / "model"] * exists
    thawtune.export(results, tmp_path / "model")


def test_a_full_cache_disk_stops_neither_inspect_nor_evaluate(results, images, tmp_path, monkeypatch):
    expected = thawtune.inspect(images), results.best_model().evaluate(images)
    monkeypatch.setenv("THAWTUNE_CACHE", str(tmp_path))
    monkeypatch.setattr(node_cache, "free_bytes", lambda: 0)
    fill_the_disk(monkeypatch, lambda path: True)
    assert (thawtune.inspect(images), results.best_model().evaluate(images)) == expected
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_a_file_is_on_the_disk_before_it_has_its_name_and_its_name_before_the_write_returns(
    tmp_path, monkeypatch
):
    record = tmp_path / "trials/00000.json"
    synced = []

    def note(descriptor):
        synced.append((os.readlink(f"/proc/self/fd/{descriptor}"), record.exists()))

    monkeypatch.setattr(os, "fsync", note)
    Folder(tmp_path).write("trials/00000.json", b"{}")
    above, (partial, has_name), folder = synced
    assert (above, folder) == ((str(tmp_path), False), (str(record.parent), True))
    assert partial.startswith(str(record)) and not has_name
