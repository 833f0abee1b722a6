"""What a user's searcher and scheduler are told, and which parts are refused. No Ray runs."""

import optuna
import pytest
from ray import tune
from ray.air.integrations.mlflow import MLflowLoggerCallback
from ray.tune import schedulers
from ray.tune.search import BasicVariantGenerator, ConcurrencyLimiter, Repeater, Searcher
from ray.tune.search.optuna import OptunaSearch
from samples import settings
from tune_parts import Listener, epochs_of, run, searching

import thawtune

pytestmark = pytest.mark.usefixtures("inline")


def test_optuna_search_chooses_with_its_own_sampler_and_is_told_every_trial_once(images, tmp_path):
    def new():
        return OptunaSearch(sampler=optuna.samplers.RandomSampler(seed=3))

    alone = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=3))
    rates = [alone.ask().suggest_float("lr", 1e-4, 1e-1, log=True) for _ in range(3)]
    values, first = searching(images, trials=3, metric="loss", start_with={"lr": 0.005}), new()
    assert [t.config["lr"] for t in run(values, tmp_path, searcher=first).trials] == [0.005, *rates[:2]]
    # The same object goes on; a new one first repeats two draws, which are not run again.
    assert thawtune.resume(tmp_path, trials=4, searcher=first, quiet=True).trials[3].config["lr"] == rates[2]
    trials = thawtune.resume(tmp_path, trials=5, searcher=(second := new()), quiet=True).trials
    assert len({trial.config["lr"] for trial in trials}) == 5
    for searcher, known in ((first, trials[:4]), (second, trials)):
        study = searcher._ot_study
        told = study.get_trials(states=[optuna.trial.TrialState.COMPLETE])
        assert [(t.params["lr"], t.value) for t in told] == [(t.config["lr"], t.best_value) for t in known]
        assert study.direction.name == "MINIMIZE"


@pytest.mark.parametrize("last", [Searcher.FINISHED, None, {"lr": 5}])
def test_a_searcher_may_end_the_sweep_but_not_leave_the_space(images, tmp_path, last):
    class Listed(Searcher):
        def suggest(self, trial_id):
            return suggestions.pop(0)

        def on_trial_complete(self, trial_id, result=None, error=False):
            pass

    suggestions = [{"lr": 0.01}, last]
    if isinstance(last, dict):
        with pytest.raises(thawtune.InputError, match=r"Listed suggested lr: 5\.0 is outside the space"):
            run(searching(images), tmp_path, searcher=Listed())
    else:
        results = run(searching(images), tmp_path, searcher=Listed())
        assert (results.state, results.message) == ("finished", "Listed has no more to suggest")
    assert [trial.status for trial in thawtune.load(tmp_path).trials] == ["completed"]


def test_a_scheduler_is_spared_the_recipes_and_hears_each_epoch_once(images, tmp_path):
    run(searching(images, trials=1, baselines=True), tmp_path, scheduler=(first := Listener()))
    trials = thawtune.resume(tmp_path, trials=2, scheduler=first, quiet=True).trials
    thawtune.resume(tmp_path, scheduler=(second := Listener()), quiet=True)
    assert first.heard == second.heard == epochs_of(trials[3:])


@pytest.mark.parametrize(
    ("argument", "make", "message"),
    [
        (
            "scheduler",
            lambda: schedulers.PopulationBasedTraining(hyperparam_mutations={"lr": [0.1]}),
            "PopulationBasedTraining cannot run in a sweep, as it changes",
        ),
        ("scheduler", schedulers.ResourceChangingScheduler, "all trials get"),
        ("scheduler", schedulers.HyperBandForBOHB, "Use ASHAScheduler"),
        ("scheduler", lambda: "asha", "give an instance of Ray Tune's TrialScheduler"),
        ("scheduler", lambda: schedulers.ASHAScheduler(metric="loss"), "has metric loss and mode max"),
        (
            "scheduler",
            lambda: schedulers.ASHAScheduler(mode="min"),
            "but the sweep has val_accuracy and max",
        ),
        ("scheduler", lambda: thawtune.Pruner(2, "val_loss", "min"), "has metric val_loss and mode min"),
        ("scheduler", lambda: schedulers.ASHAScheduler("epoch"), "its time_attr must be"),
        ("searcher", BasicVariantGenerator, "give an instance of Ray Tune's Searcher"),
        ("searcher", lambda: ConcurrencyLimiter(Repeater(OptunaSearch(), 2), 2), "Repeater cannot run"),
        (
            "searcher",
            lambda: OptunaSearch({"lr": tune.uniform(0, 1)}, "val_accuracy", "max"),
            "it has a space already",
        ),
        ("tune_callbacks", lambda: [MLflowLoggerCallback], "give an instance of Ray Tune's Callback"),
    ],
)
def test_what_cannot_work_is_refused_before_anything_is_written(images, tmp_path, argument, make, message):
    with pytest.raises(thawtune.InputError, match=f"{argument}: .*{message}"):
        run(searching(images), tmp_path / "run", **{argument: make()})
    assert not (tmp_path / "run").exists()


def test_a_grid_takes_no_searcher(images, tmp_path):
    with pytest.raises(thawtune.InputError, match="searcher: the sweep is a grid"):
        run(settings(images, {"lr": [0.01, 0.02]}), tmp_path, searcher=OptunaSearch())
