"""Run folders that have lost files, and outputs that are aimed at records."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from samples import curves, settings

import thawtune
from thawtune.cli import main
from thawtune.search.reports.text.summary_text import status_text
from thawtune.search.store.run_folder import RunFolder

pytestmark = pytest.mark.usefixtures("inline")


@pytest.fixture(scope="module")
def whole(images, tmp_path_factory, inline):
    values = settings(images, {"lr": [0.01, 0.02, 0.03]})
    return thawtune.run(values, tmp_path_factory.mktemp("whole"), quiet=True)


@pytest.fixture
def run(whole, tmp_path):
    return Path(shutil.copytree(whole.folder.location, tmp_path / "copy"))


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def lose(run, *patterns):
    """A pattern that ends in `<` is cut short."""
    for pattern in patterns:
        for path in list(run.glob(pattern.rstrip("<"))):
            if pattern.endswith("<"):
                path.write_bytes(path.read_bytes()[:100])
            elif path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink()


@pytest.mark.parametrize("lost", ["trials", "trials/00001.json", "trials/00001.json<", "summary.json<"])
def test_records_and_the_summary_stand_in_for_each_other(run, lost, inline):
    thawtune.resume(run, quiet=True)  # which enters the copy's location
    before = contents(run)
    lose(run, lost)
    inline.clear()
    thawtune.resume(run, quiet=True)
    assert (contents(run), inline) == (before, [])


@pytest.mark.parametrize(
    ("lost", "message"),
    [
        (["trials", "summary.json"], "has lost trials/"),
        (["trials", "summary.json", "results.csv", "tensorboard"], "has lost trials/"),
        (["trials/00002.json", "summary.json<"], "lacks the record of trial 2"),
        (["trials/00002.json<", "summary.json"], "00002.json is damaged"),
        (["inputs"], "inputs/ again"),
        (["inputs/*<"], "inputs/ again"),
    ],
)
def test_what_cannot_be_rebuilt_is_refused_and_nothing_changes(run, lost, message):
    lose(run, *lost)
    before = contents(run)
    with pytest.raises(thawtune.InputError, match=message):
        thawtune.resume(run, trials=5, quiet=True)
    assert contents(run) == before


def test_a_model_without_its_starting_weights_is_refused(run):
    lose(run, "inputs")
    with pytest.raises(thawtune.InputError, match="inputs/ again"):
        thawtune.load(run).best_model()


def test_only_files_that_a_trials_own_record_disowns_are_deleted(whole, run):
    lose(run, "trials/00001.json", "summary.json", "results.csv", "tensorboard/001*")
    owner = whole.trials[0].best.checkpoint.rpartition("-")[0]
    for name in (f"{owner}-uncommitted.weights.safetensors", "mine.safetensors"):
        (run / "checkpoints" / name).write_text("x")
    record = json.loads((run / "sweep.json").read_text())
    record["sweep"]["budgets"]["checkpoints"] = 0
    (run / "sweep.json").write_text(json.dumps(record))
    orphans = {path.name for epoch in whole.trials[1].history for path in run.glob(f"*/{epoch.checkpoint}*")}
    again = thawtune.resume(run, quiet=True)
    assert [(t.trial, t.values) for t in again.trials] == [(t.trial, t.values) for t in whole.trials]
    left = {path.name for path in (run / "checkpoints").iterdir()}
    assert orphans and left >= {*orphans, "mine.safetensors"} and not any("uncommitted" in n for n in left)


def test_an_epoch_is_recomputed_with_the_microbatch_that_it_had(images, tmp_path):
    def short_of_memory_later(config):
        from composer import Callback

        class Tight(Callback):
            def before_forward(self, state, logger):
                if state.timestamp.epoch >= 1 and len(state.batch[1]) > 5:
                    raise torch.OutOfMemoryError("out of memory")

        return Tight()

    values = settings(images, callbacks=short_of_memory_later, search={"metric": "val_loss"})
    first = thawtune.run(values, tmp_path, quiet=True)
    weights = first.best_model().state_dict()
    assert [epoch.microbatch for epoch in first.best_trial.history] == [None, 4, 4]
    lose(tmp_path, "checkpoints")
    again = thawtune.resume(tmp_path, callbacks=short_of_memory_later, quiet=True)
    assert again.epochs_recomputed and not any(epoch.rescored for epoch in again.best_trial.history)
    assert all(torch.equal(tensor, weights[name]) for name, tensor in again.best_model().state_dict().items())


def test_weights_that_come_out_otherwise_get_a_new_name_and_their_own_score(images, tmp_path):
    values = settings(images, transform=lambda config: lambda image: image, search={"metric": "val_loss"})
    first = thawtune.run(values, run := tmp_path / "run", quiet=True)
    lose(run, "checkpoints")
    again = thawtune.resume(run, transform=lambda config: lambda image: image // 2, quiet=True)
    best, model = again.best_trial.best, again.best_model()
    assert curves(again) == curves(first) and best.checkpoint != first.best_trial.best.checkpoint
    paths = sorted(images.glob("val/*/*"))
    labels = torch.tensor([again.classes.index(path.parent.name) for path in paths])
    loss = torch.nn.functional.cross_entropy(
        model(torch.stack(list(map(model.preprocess, paths)))), labels
    ).item()
    assert best.rescored["val_loss"] == pytest.approx(loss, abs=1e-5) != best.metrics["val_loss"]
    for text in (status_text(again), thawtune.export(again, tmp_path / "model")):
        assert "do not reproduce" in text and f"{loss:.4f}" in text


def test_weights_that_are_still_there_are_not_replaced_by_others(images, tmp_path):
    values = settings(images, transform=lambda config: lambda image: image)
    first = thawtune.run(values, run := tmp_path / "run", quiet=True).trials[0]
    RunFolder(run).commit_trial(first.changed(history=first.history[:2], status="interrupted"))
    lose(run, "checkpoints/*.state.*", "summary.json")
    kept = {name: file for name, file in contents(run).items() if first.history[0].checkpoint in name}
    again = thawtune.resume(run, transform=lambda config: lambda image: image // 2, quiet=True)
    assert again.epochs_recomputed == 2 and again.trials[0].history[:2] == first.history[:2]
    assert kept and kept.items() <= contents(run).items()


def test_runners_up_whose_weights_are_computed_again_do_not_see_the_test_split(images, tmp_path):
    values = settings(images, {"lr": [0.01, 0.02, 0.03]})
    values["data"] |= {"test": str(images / "val"), "keep_split": True}
    first = thawtune.run(values, tmp_path, quiet=True)
    lose(tmp_path, "checkpoints")
    again = thawtune.resume(tmp_path, quiet=True)
    assert [trial.test for trial in again.top(3)] == [first.best_trial.test, {}, {}]
    assert first.best_trial.test and all(again.weights(trial, trial.best) for trial in again.top(3))


@pytest.mark.parametrize("to", ["sweep.json", "refit.json", "trials/00009.json", "../link", "../notes.html"])
def test_a_report_replaces_no_record_and_no_file_of_the_users(run, to):
    (run.parent / "notes.html").write_text("<title>Mine</title>")
    (run.parent / "link").symlink_to(run / "summary.json")
    before = contents(run.parent)
    with pytest.raises(thawtune.InputError, match="--to"):
        thawtune.report(run, run / to)
    assert contents(run.parent) == before


def test_a_report_replaces_an_earlier_one(run):
    assert thawtune.report(run, run.parent / "new/r.html") == thawtune.report(run, run.parent / "new/r.html")


def test_an_export_or_a_pack_stays_out_of_the_records(run, images):
    lose(run, "trials")
    assert main(["export", str(run), "--to", str(run / "trials")]) == 2
    assert main(["pack", str(images), "--to", str(run / "checkpoints/pack")]) == 2
    assert main(["export", str(run), "--to", str(run / "model")]) == 0


def test_the_hint_to_resume_names_the_copy(run, monkeypatch, capsys):
    def interrupted(*arguments):
        raise KeyboardInterrupt

    monkeypatch.setattr("thawtune.search.driver.reopen", interrupted)
    assert main(["resume", str(run)]) == 1
    assert f"thawtune resume {run}\n" in capsys.readouterr().err


@pytest.mark.slow
def test_kills_at_random_moments_end_unbroken_or_refused():
    script = Path(__file__).parents[3] / "benchmarks/kills.py"
    done = subprocess.run([sys.executable, script, "--kills", "4"], capture_output=True, text=True)
    assert done.returncode == 0 and "unbroken" in done.stdout, done.stdout + done.stderr
