"""Whole sweeps with the real driver and Composer, in this process."""

import csv
import shutil

import optuna
import pandas
import pytest
import tiny
from samples import curves, settings, write_folder
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torchvision import datasets

import thawtune
from thawtune import api
from thawtune.search.reports.text.summary_text import status_text
from thawtune.search.setup.preparation import prepare
from thawtune.search.store.lease import Lease
from thawtune.search.strategies import study
from thawtune.trainables.io.storage import Folder

pytestmark = pytest.mark.usefixtures("inline")
NAMED = {"model": "test_resnet", "weights": "none"}
FORKING = {"head_epoch": [None, 1, 2], "batch_multiplier": [1, 2]}
RANDOM_LR = {"lr": {"min": 1e-4, "max": 1e-1, "log": True}}


def run(values, out, **options):
    return thawtune.run(values, out, quiet=True, **options)


def accuracy(model, folder):
    predictions = model.predict(folder)
    return sum(p["label"] == p["path"].split("/")[-2] for p in predictions) / len(predictions)


def test_a_grid_trains_each_distinct_epoch_once_with_the_results_of_an_unshared_one(images, tmp_path, inline):
    inline.clear()
    shared = run(settings(images, FORKING), tmp_path / "shared")
    assert (len(shared.trials), shared.epochs_trained, shared.epochs_reused, len(inline)) == (5, 9, 6, 9)
    for trial in shared.trials:
        alone = run(settings(images, trial.tuned_config), tmp_path / str(trial.trial))
        assert [e.metrics for e in alone.best_trial.history] == [e.metrics for e in trial.history]
    assert [trial.tuned for trial in shared.trials if trial.config["head_epoch"] is None] == [("head_epoch",)]
    assert run(settings(images, FORKING, cache=False), tmp_path / "uncached").epochs_trained == 15


def test_epochs_are_not_shared_across_a_key_that_a_factory_reads(images, tmp_path):
    def peeking(config, classes):
        return tiny.Network(classes, 8 if config.head_epoch == 1 else 16)

    assert run(settings(images, {"head_epoch": [1, 2]}, model=peeking), tmp_path).epochs_reused == 0


def test_reuse_pays_only_for_what_is_new_and_only_where_all_else_is_equal(images, tmp_path):
    old = run(settings(images, {"head_epoch": [None, 1]}, **NAMED), tmp_path / "old")
    reuse = {"reuse": tmp_path / "old"}
    wider = run(settings(images, {"head_epoch": [None, 1, 2]}, **NAMED), tmp_path / "wider", **reuse)
    assert (wider.epochs_trained, wider.epochs_reused) == (1, 8)
    assert curves(old).items() <= curves(wider).items()
    other = write_folder(tmp_path / "other", 6)
    for name, values in {
        "seed": settings(images, seed=1, **NAMED),
        "data": settings(other, **NAMED),
        "precision": settings(images, precision="bf16", **NAMED),
    }.items():
        assert run(values, tmp_path / name, **reuse).epochs_reused == 0
    shutil.rmtree(tmp_path / "old")
    assert accuracy(wider.best_model(), images / "val") == wider.best_trial.best_value


def test_epochs_whose_checkpoint_is_gone_are_counted_as_recomputed(images, tmp_path):
    run(settings(images, budgets={"checkpoints": 0}, **NAMED), tmp_path / "old")
    wider = run(
        settings(images, {"head_epoch": [None, 2]}, **NAMED), tmp_path / "wider", reuse=tmp_path / "old"
    )
    assert (wider.epochs_trained, wider.epochs_reused, wider.epochs_recomputed) == (1, 5, 2)
    assert "1 trained, 5 reused, 2 recomputed" in status_text(wider)
    again = run(settings(images, {"head_epoch": 2}, **NAMED), tmp_path / "again", reuse=tmp_path / "wider")
    assert again.epochs_recomputed == 0 and "recomputed" not in status_text(again)


def test_a_grid_is_done_with_an_early_fork_before_it_reaches_a_later_one(images):
    grid = prepare(*api.resolve(settings(images, FORKING))).grid.first
    assert [plan.config.head_epoch for plan in grid] == [1, 1, None, 2, 2]


@pytest.mark.thorough
def test_with_no_room_only_the_best_are_kept_and_the_rest_is_recomputed(images, tmp_path):
    space = FORKING | {"lr": [0.01, 0.02]}
    roomy = run(settings(images, space), tmp_path / "roomy")
    tight = run(settings(images, space, budgets={"checkpoints": 0}), tmp_path / "tight")
    assert curves(tight) == curves(roomy)
    kept = [path.name for path in (tmp_path / "tight/checkpoints").iterdir()]
    assert not any("state" in name for name in kept) and sum("weights" in name for name in kept) <= 5
    for path in (tmp_path / "tight/checkpoints").iterdir():
        path.write_bytes(b"")
    with pytest.raises(thawtune.SweepError, match="thawtune resume"):
        tight.best_model()
    mended = thawtune.resume(tmp_path / "tight", quiet=True)
    assert mended.epochs_recomputed > tight.epochs_recomputed
    assert accuracy(mended.best_model(), images / "val") == roomy.best_trial.best_value


@pytest.mark.matrix
@pytest.mark.parametrize("algorithm", ["optuna", "random"])
def test_a_small_space_ends_when_it_is_exhausted(images, tmp_path, algorithm):
    space = {"unfreeze_layer_step": [1, 4, 5, -1], "head_mode": ["stack", "replace"], "head_epoch": [None, 1]}
    search = {"algorithm": algorithm, "trials": 50, "baselines": False}
    results = run(settings(images, space, epochs=2, search=search), tmp_path)
    assert (len(results.trials), results.state) == (6, "finished")
    assert "every distinct plan" in results.message


@pytest.fixture(scope="module")
def searched(images, tmp_path_factory, inline):
    out = tmp_path_factory.mktemp("searched")
    search = {"algorithm": "optuna", "pruner": "asha", "trials": 10, "metric": "Loss"}
    values = settings(
        images, RANDOM_LR | FORKING, epochs=4, search=search, data={"test": str(images / "train")}
    )
    return run(values, out)


def test_recipes_run_first_to_the_end_and_do_not_count(searched):
    recipes, rest = searched.trials[:3], searched.trials[3:]
    assert [[epoch.trainable_layers for epoch in trial.history] for trial in recipes] == [
        [1] * 4,
        [5] * 4,
        [1, 5, 5, 5],
    ]
    assert len(rest) == 10 and not any(trial.recipe for trial in rest)
    pruned = [trial for trial in rest if trial.status == "pruned"]
    assert pruned and all(trial.epochs < 4 and trial.reason.startswith("ranked") for trial in pruned)


def test_the_winner_is_the_best_epoch_of_any_trial_and_the_finalists_are_tested(searched):
    assert searched.metric == "val_loss"
    assert searched.best_trial.best_value == min(value for trial in searched.trials for value in trial.values)
    verdict = searched.verdict()
    assert {t.trial for t in searched.trials if t.test} == {c.trial.trial for c in verdict.contenders}
    assert len(verdict.contenders) == 4 and verdict.sentences[1].startswith("On the test images")


def test_results_csv_and_tensorboard_hold_every_trial(searched):
    with open(searched.folder.files / "results.csv") as file:
        rows = list(csv.DictReader(file))
    assert (
        ",".join(list(rows[0])[:10])
        == "trial,status,reason,epochs,best_epoch,best_value,last_value,train_loss,seconds,finished_at"
    )
    assert [float(row["best_value"]) for row in rows] == searched.dataframe()["best_value"].tolist()
    events = EventAccumulator(searched.folder.files / "tensorboard/001_full_fine-tuning").Reload()
    assert {"train_loss", "val_accuracy", "lr", "trainable_layers", "batch_size", "images_per_second"} <= set(
        events.Tags()["scalars"]
    )
    assert [event.value for event in events.Scalars("val_loss")] == pytest.approx(searched.trials[1].values)


def test_a_moved_sweep_extends_with_its_rungs_and_optunas_history(images, tmp_path, monkeypatch):
    shutil.copytree(images, tmp_path / "here/photos")
    search = {"algorithm": "optuna", "pruner": "asha", "rungs": [1], "baselines": False}
    values = settings(tmp_path / "here/photos", RANDOM_LR, epochs=2, search=search | {"trials": 11})
    whole = run(values, tmp_path / "whole")
    run(values | {"search": search | {"trials": 9}}, tmp_path / "here/run")
    (tmp_path / "here").rename(tmp_path / "there")
    studies, new_study = [], study.new_study
    monkeypatch.setattr(study, "new_study", lambda goal: studies.append(new_study(goal)) or studies[0])
    extended = thawtune.resume(tmp_path / "there/run", trials=11, quiet=True)
    assert curves(extended) == curves(whole)
    assert [trial.reason for trial in extended.trials] == [trial.reason for trial in whole.trials]
    states = {"completed": optuna.trial.TrialState.COMPLETE, "pruned": optuna.trial.TrialState.PRUNED}
    assert [trial.state for trial in studies[0].trials] == [states[trial.status] for trial in whole.trials]
    shutil.copy(images / "train/red/000.png", tmp_path / "there/photos/train/red/001.png")
    with pytest.raises(thawtune.InputError, match="has changed since the sweep began"):
        thawtune.resume(tmp_path / "there/run")
    assert thawtune.resume(tmp_path / "there/run", data=images, quiet=True).state == "finished"


def test_a_time_budget_stops_after_the_current_epoch_and_resume_finishes(images, tmp_path):
    def slow(config):
        import time

        time.sleep(1)

    values = settings(images, {"lr": [0.01, 0.02]}, callbacks=slow)
    stopped = run(values | {"search": values["search"] | {"time_budget": 0.8}}, tmp_path / "a")
    assert (stopped.state, [(t.status, t.epochs) for t in stopped.trials]) == (
        "stopped",
        [("interrupted", 1)],
    )
    with pytest.raises(thawtune.InputError, match=r"callbacks: the factory <slow> .* Pass it again"):
        thawtune.resume(tmp_path / "a")
    resumed = thawtune.resume(tmp_path / "a", time_budget="1h", callbacks=lambda config: [], quiet=True)
    assert curves(resumed) == curves(run(settings(images, {"lr": [0.01, 0.02]}), tmp_path / "b"))


def test_a_diverged_trial_never_wins_and_a_sweep_of_them_says_why(images, tmp_path):
    space = {"optimizer": "sgd", "unfreeze_from_epoch": -1}
    results = run(settings(images, space | {"lr": [1e30, 0.01]}), tmp_path / "some")
    assert ([t.status for t in results.trials], results.best_config["lr"]) == (
        ["diverged", "completed"],
        0.01,
    )
    with pytest.raises(thawtune.SweepError, match=r"(?s)No trial succeeded: 1 diverged.*lower lr"):
        run(settings(images, space | {"lr": 1e30}), tmp_path / "all")


def test_a_config_that_always_raises_fails_with_its_traceback_and_the_sweep_goes_on(images, tmp_path, inline):
    inline.clear()
    results = run(
        settings(images, {"custom": {"mishap": ["raise", "none"]}}, callbacks="tiny:mishaps"), tmp_path
    )
    failed, completed = results.trials
    assert (failed.status, completed.status, len(inline)) == ("failed", "completed", 2 + 3)
    assert failed.reason == "ValueError: the user's own mistake" and "tiny.py" in failed.traceback


def test_a_sweep_stops_early_if_its_first_trials_all_fail_alike_and_resumes_once_mended(images, tmp_path):
    space = {"custom": {"mishap": "raise"}, "lr": [0.01 * n for n in range(1, 8)]}
    with pytest.raises(
        thawtune.SweepError, match=r"(?s)first 5 trials all failed with the same error.*tiny\.py"
    ):
        run(settings(images, space, epochs=1, callbacks="tiny:mishaps"), tmp_path)
    resumed = thawtune.resume(tmp_path, callbacks=lambda config: [], quiet=True)
    assert [trial.status for trial in resumed.trials] == ["completed"] * 7


def test_out_of_memory_halves_the_microbatch_and_keeps_the_batch(images, tmp_path):
    (trial,) = run(
        settings(images, {"custom": {"mishap": "memory"}}, callbacks="tiny:mishaps"), tmp_path
    ).trials
    assert (trial.status, trial.microbatch, trial.best.batch_size) == ("completed", 2, 8)


def test_a_folder_is_never_overwritten_or_shared(searched, images, tmp_path):
    with pytest.raises(thawtune.InputError, match="already holds a sweep"):
        run(settings(images), searched.folder.location)
    with pytest.raises(thawtune.InputError, match="is not empty"):
        run(settings(images), images)
    with (
        Lease(Folder(searched.folder.location)),
        pytest.raises(thawtune.InputError, match="is in use by process"),
    ):
        thawtune.resume(searched.folder.location)


def test_a_dataset_is_read_once_into_the_run_folder(images, tmp_path, monkeypatch):
    values = settings(images, {"lr": [0.01, 0.02]}, search={"trials": 1})
    sets = {
        key: datasets.ImageFolder(images / split) for key, split in (("dataset", "train"), ("val", "val"))
    }
    run(values | {"data": thawtune.Data(image_size=16, **sets)}, tmp_path / "a")
    monkeypatch.setenv("THAWTUNE_CACHE", str(tmp_path / "empty cache"))
    resumed = thawtune.resume(tmp_path / "a", trials=2, quiet=True)
    assert curves(resumed) == curves(run(settings(images, {"lr": [0.01, 0.02]}), tmp_path / "b"))
    thawtune.export(resumed, tmp_path / "model")
    assert run(tmp_path / "model/sweep.yaml", tmp_path / "c").best_trial.values == resumed.best_trial.values


def test_data_frames_are_kept_in_the_run_folder_which_resumes_after_a_move(images, tmp_path, monkeypatch):
    train, val = (
        pandas.DataFrame({"file": path.relative_to(images), "kind": path.parent.name} for path in paths)
        for paths in (images.glob("train/*/*"), images.glob("val/*/*"))
    )
    values = settings(images, {"lr": [0.01, 0.02]}, search={"trials": 1})
    monkeypatch.chdir(images)
    run(values | {"data": thawtune.Data(path=train, val=val, image_size=16)}, tmp_path / "first")
    monkeypatch.chdir(tmp_path)
    resumed = thawtune.resume((tmp_path / "first").rename(tmp_path / "a"), trials=2, quiet=True)
    assert curves(resumed) == curves(run(settings(images, {"lr": [0.01, 0.02]}), tmp_path / "b"))
    thawtune.export(resumed, tmp_path / "model")
    assert run(tmp_path / "model/sweep.yaml", tmp_path / "c").best_trial.values == resumed.best_trial.values
    scored = resumed.best_model().evaluate(val, overrides=[f"data.images={images}"])
    assert scored["accuracy"] == pytest.approx(resumed.best_trial.best_value)


def test_backbones_and_the_users_own_keys_are_searched(images, tmp_path):
    values = settings(
        images, {"custom": {"width": [8, 12]}}, epochs=1, model=["tiny:wide", "test_resnet"], weights="none"
    )
    results = run(values, tmp_path)
    assert sorted(tuple(trial.tuned_config.values()) for trial in results.trials) == [
        (model, width) for model in ("test_resnet", "tiny:wide") for width in (8, 12)
    ]
    for trial in [trial for trial in results.trials if trial.config["model"] == "tiny:wide"]:
        model = results.model_of(trial, results.weights(trial, trial.best))
        assert model.network.fc.in_features == trial.config["width"]
        assert accuracy(model, images / "val") == trial.best_value


def test_a_composer_models_own_loss_trains_and_its_own_metric_decides(images, tmp_path):
    own = run(settings(images, model="tiny:composer_model", search={"metric": "kappa"}), tmp_path / "own")
    plain = run(settings(images), tmp_path / "plain")
    assert own.best_trial.history[0].train_loss == pytest.approx(
        2 * plain.best_trial.history[0].train_loss, rel=1e-3
    )
    assert own.best_trial.best_value == pytest.approx(
        (accuracy(own.best_model(), images / "val") - 1 / 3) * 1.5, abs=1e-6
    )


def test_the_best_model_has_the_architecture_and_weights_that_algorithms_gave_it(images, tmp_path):
    from composer.algorithms import EMA, BlurPool

    values = settings(images, algorithms=lambda config: [BlurPool(min_channels=1), EMA(half_life="2ba")])
    results = run(values, tmp_path)
    assert accuracy(results.best_model(), images / "val") == results.best_trial.best_value
    with pytest.raises(thawtune.InputError, match="algorithms: the factory <lambda>"):
        thawtune.load(tmp_path).best_model()


def test_the_no_op_model_measures_a_sweeps_overhead(images, tmp_path):
    results = run(settings(images, {"head_epoch": 1}, algorithms="thawtune:no_op"), tmp_path)
    assert results.best_trial.values == [pytest.approx(1 / 3)] * 3


def test_skewed_classes_get_a_warning_unless_the_metric_allows_for_them(tmp_path):
    skewed = write_folder(tmp_path / "skewed", (20, 3, 3))
    assert (
        "always answering 'blue' is right 77%"
        in run(settings(skewed, epochs=1), tmp_path / "a").record.warnings[0]
    )
    values = settings(
        skewed, {"class_weights": ["none", "balanced"]}, epochs=1, search={"metric": "balanced accuracy"}
    )
    results = run(values, tmp_path / "b")
    assert not results.record.warnings and results.trials[0].train_loss != results.trials[1].train_loss
