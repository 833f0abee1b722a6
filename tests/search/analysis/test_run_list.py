"""Which runs lie under a folder, and what a run that is only starting tells its readers."""

import json
import os
import shutil

import pytest
import servers
from samples import settings

import thawtune
from thawtune.cli import main
from thawtune.search.store.lease import Holder, Lease
from thawtune.trainables.io.storage import Folder


@pytest.fixture(scope="module")
def finished_run(images, tmp_path_factory, inline):
    values = settings(images, {"lr": [0.01, 0.02]}, epochs=1)
    return thawtune.run(values, tmp_path_factory.mktemp("sweep") / "run", quiet=True)


@pytest.fixture
def copy_to(finished_run):
    return lambda path: shutil.copytree(finished_run.folder.location, path)


def leave_a_dead_driver(folder):
    holder = Holder(host="far", machine="far", pid=1, started=0, expires=1, activity="listing the images")
    Folder(folder).write("leases/old.json", holder.model_dump_json().encode())


def states(folder):
    return {os.path.relpath(entry["folder"], folder): entry["state"] for entry in thawtune.list_runs(folder)}


def test_an_entry_has_the_state_and_the_winners_score(finished_run):
    assert thawtune.list_runs(os.path.dirname(finished_run.folder.location)) == [
        {
            "folder": finished_run.folder.location,
            "state": "finished",
            "message": finished_run.message,
            "strategy": "sweep",
            "created_at": finished_run.record.created_at,
            "seconds": round(finished_run.seconds, 1),
            "trials": 2,
            "metric": "val_accuracy",
            "best_value": finished_run.best_trial.best_value,
        }
    ]


def test_runs_are_found_at_any_depth_and_once_each(copy_to, tmp_path):
    top = tmp_path / "top"
    for name in ("a", "b/c/d/e", ".trash/f", "../elsewhere/g"):
        copy_to(top / name)
    (top / "0 latest").symlink_to("a")
    (top / "b/up").symlink_to(top)
    (top / "linked").symlink_to(tmp_path / "elsewhere")
    (top / "broken").symlink_to("nowhere")
    (top / "contracts/leases").mkdir(parents=True)
    (top / "contracts/list.txt").touch()
    os.mkdir(os.fsencode(top) + b"/caf\xe9")
    assert states(top) == {"a": "finished", "b/c/d/e": "finished", "linked/g": "finished"}
    assert states(top / "a") == {".": "finished"}


def test_each_run_has_its_own_state_and_a_damaged_one_hides_no_other(copy_to, tmp_path):
    copy_to(tmp_path / "damaged")
    (tmp_path / "damaged/sweep.json").write_text("{")
    copy_to(tmp_path / "resumed")
    leave_a_dead_driver(tmp_path / "died")
    with (
        Lease(Folder(tmp_path / "new"), "listing the images"),
        Lease(Folder(tmp_path / "resumed"), "checking"),
    ):
        damaged, died, new, resumed = thawtune.list_runs(tmp_path)
    assert damaged["state"] == "unreadable" and "sweep.json is damaged" in damaged["message"]
    assert (died["state"], died["message"]) == ("stopped", "its driver died while listing the images")
    assert (new["state"], new["message"], new["trials"]) == (
        "starting",
        "its driver is listing the images",
        None,
    )
    assert (resumed["state"], resumed["trials"]) == ("starting", 2)


def test_the_command_prints_a_table_or_json(finished_run, copy_to, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert main(["list"]) == 0
    assert capsys.readouterr().out == "There is no run folder under this folder.\n"
    copy_to(tmp_path / "my run")
    leave_a_dead_driver(tmp_path / "died")
    assert main(["list"]) == 0
    header, died, run = capsys.readouterr().out.splitlines()
    assert header.split() == ["folder", "state", "began", "time", "trials", "best"]
    assert died.split()[:2] == ["died", "stopped"]
    assert (
        run.startswith("'my run'  finished")
        and f"{finished_run.best_trial.best_value:.4f} val_accuracy" in run
    )
    assert main(["list", str(tmp_path), "--json"]) == 0
    assert json.loads(capsys.readouterr().out) == thawtune.list_runs(tmp_path)


@pytest.mark.slow
def test_runs_in_a_bucket_are_found(finished_run):
    with servers.s3() as bucket:
        stored = Folder(f"{bucket.address}/runs/2027/a")
        for name in ("sweep.json", "summary.json"):
            stored.write(name, finished_run.folder.files.read(name))
        Folder(bucket.address).write("images/cat/1.png", b"")
        with Lease(Folder(f"{bucket.address}/runs/b"), "listing the images"):
            finished, starting = thawtune.list_runs(bucket.address)
    assert (finished["folder"], finished["best_value"]) == (
        stored.location,
        finished_run.best_trial.best_value,
    )
    assert (starting["folder"], starting["state"]) == (f"{bucket.address}/runs/b", "starting")


@pytest.mark.parametrize("name", ["missing", "file"])
def test_what_is_no_folder_is_refused(tmp_path, name):
    (tmp_path / "file").touch()
    with pytest.raises(thawtune.InputError, match="is not a folder"):
        thawtune.list_runs(tmp_path / name)


def test_load_tells_a_run_that_is_starting_from_one_that_died_and_from_a_wrong_path(tmp_path):
    with (
        Lease(Folder(tmp_path / "new"), "listing the images"),
        pytest.raises(thawtune.StartingError, match=r"is starting.*listing the images"),
    ):
        thawtune.load(tmp_path / "new")
    leave_a_dead_driver(tmp_path / "died")
    (tmp_path / "file").touch()
    cases = {"died": "died while listing the images", "typo": "does not exist", "file": "has no sweep.json"}
    for name, words in cases.items():
        with pytest.raises(thawtune.InputError, match=words) as raised:
            thawtune.load(tmp_path / name)
        assert not isinstance(raised.value, thawtune.StartingError)
