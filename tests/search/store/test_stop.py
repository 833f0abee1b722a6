"""`thawtune stop`, called at known moments of sweeps that train in this process."""

import pytest
import tiny
from samples import curves, settings

import thawtune
from thawtune.cli import main
from thawtune.search.engine.coordinator import Coordinator
from thawtune.search.store.lease import Lease
from thawtune.search.store.stop_requests import ASKED
from thawtune.trainables.io.storage import Folder

pytestmark = pytest.mark.usefixtures("inline")
RATES = {"lr": [0.01, 0.02, 0.03]}


@pytest.fixture
def stop_during(monkeypatch, tmp_path):
    """Calls `stop` once, while the first task for which `when` holds is in its epoch. Gives the answer."""
    answers = []

    def arrange(when, kind=Coordinator, **arguments):
        received = kind.received

        def stopping(self, task, outcome):
            if not answers and when(task):
                answers.append(thawtune.stop(tmp_path / "run", **arguments))
            return received(self, task, outcome)

        monkeypatch.setattr(kind, "received", stopping)
        return answers

    return arrange


def at(trial, epoch):
    return lambda task: (task.trial.trial, task.trial.epochs) == (trial, epoch)


def outcomes(results):
    return [(trial.status, trial.epochs) for trial in results.trials]


def test_a_stopped_sweep_keeps_its_epoch_leaves_the_test_split_and_resumes(images, tmp_path, stop_during):
    values = settings(images, RATES, data={"test": str(images / "val"), "keep_split": True})
    answers = stop_during(at(1, 1))
    stopped = thawtune.run(values, tmp_path / "run", quiet=True)
    assert answers == ["The sweep stops after its current epochs."]
    assert (stopped.state, stopped.message, stopped.trials[1].reason) == ("stopped", ASKED, ASKED)
    assert outcomes(stopped) == [("completed", 3), ("interrupted", 2)] and not stopped.best_trial.test
    resumed = thawtune.resume(tmp_path / "run", quiet=True)
    assert curves(resumed) == curves(thawtune.run(values, tmp_path / "unbroken", quiet=True))
    assert resumed.state == "finished" and resumed.best_trial.test
    assert resumed.seconds > stopped.seconds + resumed.trials[2].seconds


def test_one_trial_stops_for_good_and_the_others_go_on(images, tmp_path, stop_during):
    stop_during(at(1, 0), trial=1)
    results = thawtune.run(settings(images, RATES), tmp_path / "run", quiet=True)
    assert outcomes(results) == [("completed", 3), ("pruned", 1), ("completed", 3)]
    assert (results.state, results.trials[1].reason) == ("finished", ASKED)
    assert not list((tmp_path / "run/stop").iterdir())
    assert thawtune.stop(tmp_path / "run", 1) == "Trial 1 has already ended: pruned."


def test_a_verdict_says_that_a_recipe_was_stopped(images, tmp_path, stop_during):
    stop_during(at(1, 0), trial=1)
    values = settings(images, RATES, search={"algorithm": "optuna", "trials": 1})
    results = thawtune.run(values, tmp_path / "run", quiet=True)
    assert (
        "Trial 1 (full fine-tuning) has not run to its end, so its score may be too low."
        in results.verdict().sentences
    )


def test_without_a_driver_a_trial_stops_at_the_next_resume_but_the_sweep_does_not(
    images, tmp_path, stop_during, capsys
):
    stop_during(at(0, 0))
    thawtune.run(settings(images, RATES), run := tmp_path / "run", quiet=True)
    with Lease(Folder(run)):  # a driver that dies before it hears the request
        thawtune.stop(run)
    assert main(["stop", str(run)]) == main(["stop", str(run), "--trial", "0"]) == 0
    assert (
        capsys.readouterr().out == "The sweep is not running.\nTrial 0 is not running, and will not go on.\n"
    )
    assert outcomes(thawtune.resume(run, quiet=True)) == [("pruned", 1), ("completed", 3), ("completed", 3)]
    assert not list((run / "stop").iterdir())


def test_an_unknown_trial_is_refused(images, tmp_path):
    thawtune.run(settings(images, epochs=1), tmp_path, quiet=True)
    for trial, words in ((5, "has no trial 5"), (-1, "has no trial -1"), ("0", "number"), (False, "number")):
        with pytest.raises(thawtune.InputError, match=words):
            thawtune.stop(tmp_path, trial)
    assert not (tmp_path / "stop").exists()


def fit(images, out):
    # This model leaves a probe nothing to learn from, so a tuned trial wins, whose refit has several epochs.
    values = {"model": "tiny:blind", "modules": tiny.__file__.rpartition("/")[0], "precision": "fp32"}
    values |= {"space": {"image_size": 16, "train_epochs": 8, "lr": 0.05, "batch_size": 8}}
    return thawtune.fit(images, out, "1h", quiet=True, search={"trials": 1}, resources={"cpus": 1}, **values)


def run_a_grid(images, out):
    return thawtune.run(settings(images, RATES), out, quiet=True)


def run_the_default_search(images, out):
    values = settings(images) | {"space": None, "search": {"trials": 1, "baselines": False}}
    return thawtune.run(values, out, quiet=True)


@pytest.mark.parametrize("start", [run_a_grid, run_the_default_search, fit])
def test_a_sweep_that_is_stopped_while_it_starts_trains_nothing_and_resumes(
    images, tmp_path, monkeypatch, start
):
    run = tmp_path / "run"
    answers = []
    announce = Lease.announce

    def stop_once(lease, activity):
        if not answers:
            answers.append(thawtune.stop(run))
        announce(lease, activity)

    monkeypatch.setattr(Lease, "announce", stop_once)
    with pytest.raises(thawtune.SweepError, match="`thawtune stop` was called; `thawtune resume` goes on"):
        start(images, run)
    assert answers == ["The sweep is starting. It stops before its first epoch, and can be resumed."]
    stopped = thawtune.load(run)
    assert (stopped.state, stopped.message, stopped.trials) == ("stopped", ASKED, [])
    resumed = thawtune.resume(run, quiet=True)
    assert resumed.state == "finished" and resumed.best_trial.epochs


def test_a_fit_stopped_in_its_search_is_not_refitted_and_searches_on(images, tmp_path, stop_during):
    stop_during(at(1, 1), Coordinator)
    stopped = fit(images, tmp_path / "run")
    assert (stopped.message, outcomes(stopped)[1:], stopped.folder.refit()) == (
        ASKED,
        [("interrupted", 2)],
        None,
    )
    resumed = thawtune.resume(tmp_path / "run", quiet=True)
    assert resumed.state == "finished" and resumed.refit and len(resumed.trials) > 2


def test_a_fit_stopped_in_its_refit_only_finishes_that(images, tmp_path, stop_during, inline):
    stop_during(lambda task: task.purpose == "refit", Coordinator)
    stopped = fit(images, tmp_path / "run")
    assert (stopped.state, stopped.refit, len(stopped.folder.refit().checkpoints)) == ("stopped", None, 1)
    inline.clear()
    resumed = thawtune.resume(tmp_path / "run", quiet=True)
    assert resumed.trials == stopped.trials and len(inline) == resumed.refit.epochs - 1
