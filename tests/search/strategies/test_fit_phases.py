"""A fit's phases and its cost model, on made-up scores and a simulated machine."""

import itertools

import pytest
from samples import settings
from simulation import COMPUTE, simulate_fit, with_work

from thawtune import api
from thawtune.search.store.ranking import ranked
from thawtune.search.store.records import ENDED_EARLY, Refit
from thawtune.search.strategies.fit.preparation import prepare_fit
from thawtune.search.strategies.fit.time_budget import TimeBudget
from thawtune.spaces.backbone import SizedModel
from thawtune.trainables.backend.hardware import Allocation
from thawtune.trainables.io.storage import Folder

CHEAP, STRONG = "test_resnet", "test_vit"


@pytest.fixture(scope="module")
def job(images):
    values = {"model": [CHEAP, STRONG], "weights": "none", "resources": settings(images)["resources"]}
    values["precision"] = "fp32"  # the simulated machine has no int8
    prepared = prepare_fit(*api.resolve_fit(images, values, {"time_budget": 600}), COMPUTE)
    return with_work(prepared, {CHEAP: 0.15e9, STRONG: 0.5e9}).job("", Folder("."), Allocation(1, 0, None, 1))


def photos(config):
    return (
        (0.7 if config.model == CHEAP else 0.85)
        + config.image_size / 2500
        - 0.02 * (not config.has_kernel_head)
    )


def letters(config):
    """The cheap model has the worse probe, and the better tuned score."""
    if config.has_kernel_head:
        return 0.5 + 0.1 * (config.model == STRONG)
    return 0.85 - 0.15 * (config.model == STRONG)


def signs(config):
    """The strong model is the worse in every way."""
    score = 0.8
    if not config.has_kernel_head:
        score = 0.85 if config.augment == "none" else 0.9
    return score - 0.2 * (config.model == STRONG)


def machines_and_jobs():
    """Yield each budget and number of images on a slow, an assumed and a fast machine."""
    for budget, count, workers in [(120, 600, 1), (600, 600, 2), (2400, 600, 1), (600, 60_000, 2)]:
        for speed in (20e9, 45e9, 150e9):
            marks = [pytest.mark.thorough] if budget > 600 or (budget > 120 and speed != 45e9) else []
            yield pytest.param(budget, count, workers, speed, marks=marks)


@pytest.mark.parametrize("score", [photos, letters])
@pytest.mark.parametrize(("budget", "count", "workers", "speed"), list(machines_and_jobs()))
def test_it_leaves_enough_for_the_refit_and_a_tuned_trial_wins_only_where_tuning_gains(
    job, score, budget, count, workers, speed
):
    outcome = simulate_fit(job, score, budget, count, speed=speed, workers=workers)
    assert outcome.seconds_left > -1 - 0.002 * budget and outcome.refit.is_done
    assert len({str(trial.config) for trial in outcome.trials}) == len(outcome.trials)
    assert {trial.config.get("train_limit") for trial in outcome.trunks} <= {None if count == 600 else 1000}
    if score is photos:
        assert outcome.winner.role == "probe"
    elif (budget, speed) == (120, 20e9):  # a few epochs would take all the time for tuning
        assert not outcome.trunks
    else:
        assert outcome.winner.role != "probe" and outcome.ending == ("finished", "")
        assert outcome.seconds_left < 0.15 * budget + 10


@pytest.mark.parametrize("speed", [45e9, 100e9])
def test_a_recipe_that_is_behind_the_probe_goes_on_while_it_learns_fast(job, speed):
    def score(config):
        return (0.93 if config.has_kernel_head else 0.965) - 0.2 * (config.model == STRONG)

    score.gap = lambda epochs: 0.7 / epochs**1.8  # after three epochs, it has twice the probe's error
    outcome = simulate_fit(job, score, 360, images=2000, speed=speed, workers=2)
    assert outcome.winner.role != "probe" and outcome.ending == ("finished", "")


def test_where_tuning_gains_nothing_it_tries_every_size_that_gains_and_ends_early(job):
    outcome = simulate_fit(job, photos, 2400)
    assert outcome.ending == ("finished", ENDED_EARLY) and outcome.seconds_left > 600
    assert {trial.role for trial in outcome.trials} == {"probe", "recipe"}
    assert job.sized_model(outcome.winner.full_config) == SizedModel(STRONG, 224)
    assert [trial.config["image_size"] for trial in outcome.trunks if trial.config["model"] == STRONG] == [
        224
    ]


@pytest.mark.matrix
@pytest.mark.parametrize("score", [photos, letters])
def test_more_time_never_gives_a_worse_model(job, score):
    values = [simulate_fit(job, score, budget).winner.best_value for budget in (10, 40, 100, 300, 900)]
    assert values == sorted(values) and values[0] < values[-1]


def test_without_a_longer_refit_a_tuned_trial_has_to_lead_the_best_probe_by_more_than_noise(job):
    outcome = simulate_fit(job, lambda config: 0.8 if config.has_kernel_head else 0.804, 600, refit=False)
    assert max(trial.best_value for trial in outcome.trials) > 0.8
    assert outcome.winner.role == "probe"


def test_without_time_it_still_gives_the_cheapest_probe(job):
    (trial,) = simulate_fit(job, photos, 0.001).trials
    assert (trial.role, job.sized_model(trial.full_config)) == ("probe", SizedModel(CHEAP, 64))


def test_more_time_buys_larger_sizes_where_they_gain(job):
    sizes = [simulate_fit(job, photos, budget).winner.config["image_size"] for budget in (40, 120, 2400)]
    assert sizes == sorted(set(sizes)) and sizes[-1] == 224


def test_the_search_goes_to_the_cheap_model_where_its_probe_misleads(job):
    outcome = simulate_fit(job, letters, 900, workers=2)
    assert ranked(t for t in outcome.trials if t.role == "probe")[0].config["model"] == STRONG
    assert {trial.config["model"] for trial in outcome.trials if trial.role == "searched"} == {CHEAP}


def test_a_costly_model_that_loses_on_a_sample_is_not_probed_on_all_images(job):
    def limits(score):
        trials = simulate_fit(job, score, 360, images=1200, workers=2).trials
        return [trial.config.get("train_limit") for trial in trials if trial.config["model"] == STRONG]

    assert limits(signs) == [128]
    assert limits(photos)[:2] == [128, None]


@pytest.mark.parametrize(
    ("speed", "status", "refit_images"), [(30e9, "paused", 1300), (100e9, "completed", 2001)]
)
def test_the_refit_continues_a_winner_that_the_time_has_cut_short(job, speed, status, refit_images):
    """The slower machine has no time for an epoch of a branch, and so only its refit cools down."""
    outcome = simulate_fit(job, signs, 360, images=5000, workers=2, speed=speed)
    winner, refit = outcome.winner, outcome.refit
    assert winner.status == status and winner.config["train_limit"] <= 2000
    assert refit.inherited == winner.epochs and refit.images >= refit_images > winner.config["train_limit"]
    rates = [stage.training.lr.at(stage.epoch) for stage in job.plan(refit.config(winner.full_config)).stages]
    assert len(rates) == refit.inherited + refit.epochs
    assert rates[refit.inherited] == winner.config["lr"] > rates[-1]


@pytest.mark.parametrize("serial", [0.0, 0.25, 1.0])
def test_a_continued_refit_ends_with_the_time_however_much_its_threads_gain(job, serial):
    outcome = simulate_fit(job, letters, 360, workers=2, speed=60e9, serial=serial)
    assert outcome.refit.inherited and outcome.refit.is_done
    assert 0 < outcome.seconds_left < 2 * outcome.refit.seconds / outcome.refit.epochs


@pytest.mark.parametrize("workers", [2, 4])
def test_a_search_that_the_probes_have_delayed_still_has_a_trunk_for_each_worker(job, workers):
    outcome = simulate_fit(job, letters, 360, workers=workers, speed=30e9)
    assert len(outcome.trunks) >= workers


def test_probes_leave_one_worker_to_a_trunk_that_leads(job):
    def score(config):
        return 0.84 + config.image_size / 10_000 if config.has_kernel_head else 0.88

    outcome = simulate_fit(job, score, 360, workers=2, speed=30e9)
    epochs = outcome.trunks[0].history
    pauses = [b.finished_at - b.seconds - a.finished_at for a, b in itertools.pairwise(epochs)]
    assert max(pauses) < 1 and sum(epoch.seconds for epoch in epochs) > 90


def test_a_model_is_probed_no_further_while_a_running_trunk_is_far_ahead(job):
    outcome = simulate_fit(job, letters, 600, workers=2)
    ahead_since = outcome.trunks[0].history[0].finished_at
    probes = [trial.history[0] for trial in outcome.trials if trial.role == "probe"]
    assert max(probe.finished_at - probe.seconds for probe in probes) < ahead_since
    assert outcome.winner.branch


def test_the_refit_starts_afresh_where_the_winners_whole_plan_fits(job):
    outcome = simulate_fit(job, signs, 600, speed=10_000e9, trials=2)
    assert (outcome.refit.inherited, outcome.refit.epochs) == (0, job.sweep.epochs)


@pytest.mark.parametrize(
    ("lost", "flips"), [({"mirror": 0.3}, "none"), ({"mirror": 0.01, "turn": 0.3}, "horizontal"), ({}, "all")]
)
def test_images_are_flipped_and_turned_only_where_that_suits_them(job, lost, flips):
    outcome = simulate_fit(job, signs, 200, lost=lost)
    assert {trial.config["flips"] for trial in outcome.trunks if trial.config["augment"] != "none"} == {flips}


@pytest.mark.parametrize(
    ("overrun", "epochs_done", "is_given_up"),
    [(41, None, False), (43, None, True), (43, 0, True), (43, 19, False), (43, 18, True), (85, 27, True)],
)
def test_only_a_refit_that_is_nearly_done_may_overrun_by_more_than_the_grace(
    job, overrun, epochs_done, is_given_up
):
    budget = TimeBudget(job, COMPUTE, end=600, clock=lambda: 600 + overrun)  # whose grace is 42 s
    refit = None
    if epochs_done is not None:
        progress = {"checkpoints": ("c",) * epochs_done, "seconds": 5 * epochs_done}
        refit = Refit(trial=0, source="s", epochs=27, train_limit=None, images=900, **progress)
    assert budget.is_overrun(refit) == is_given_up
