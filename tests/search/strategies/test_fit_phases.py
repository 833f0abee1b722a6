"""A fit's phases and its cost model, on made-up scores and a simulated machine."""

import pytest
from records import GOAL
from samples import settings
from simulated_fit import COMPUTE, simulate

from thawtune import api
from thawtune.search.store.records import Refit, ranked
from thawtune.search.strategies.fit.configs import DEEP, LAST_BLOCKS, FitConfigs
from thawtune.search.strategies.fit.preparation import prepare_fit
from thawtune.search.strategies.fit.time_budget import TimeBudget
from thawtune.spaces.backbone import SizedModel
from thawtune.trainables.backend.hardware import Allocation
from thawtune.trainables.io.storage import Folder

CHEAP, STRONG = "test_resnet", "test_vit"


@pytest.fixture(scope="module")
def job(images):
    """With the arithmetic of real models."""
    values = {"model": [CHEAP, STRONG], "weights": "none", "resources": settings(images)["resources"]}
    values["precision"] = "fp32"  # the simulated machine has no int8
    prepared = prepare_fit(*api.resolve_fit(images, values, {"time_budget": 600}), COMPUTE)
    for name, info in prepared.models.items():
        work = (0.15e9 if info.name == CHEAP else 0.5e9) * (info.image_size / 64) ** 2
        scaled = tuple(int(count * work / sum(info.multiply_adds)) for count in info.multiply_adds)
        prepared.models[name] = info.model_copy(update={"multiply_adds": scaled})
    return prepared.job("", Folder("."), Allocation(1, 0, None, 1))


def photos(config):
    return (
        (0.7 if config.model == CHEAP else 0.85)
        + config.image_size / 2500
        - 0.02 * (not config.has_kernel_head)
    )


def letters(config):
    return (
        0.5 + 0.1 * (config.model == STRONG)
        if config.has_kernel_head
        else 0.85 - 0.15 * (config.model == STRONG)
    )


def machines_and_jobs():
    """Yield each budget and number of images on a slow, an assumed and a fast machine."""
    for budget, count in [(120, 600), (600, 600), (2400, 600), (600, 60_000)]:
        for speed in (20e9, 45e9, 150e9):
            marks = [pytest.mark.thorough] if budget > 600 or (budget > 120 and speed != 45e9) else []
            yield pytest.param(budget, count, speed, marks=marks)


@pytest.mark.parametrize("score", [photos, letters])
@pytest.mark.parametrize(("budget", "count", "speed"), list(machines_and_jobs()))
def test_it_leaves_enough_for_the_refit_and_searches_only_where_tuning_gains(
    job, score, budget, count, speed
):
    outcome = simulate(job, score, budget, count, speed=speed)
    trials, left, gains_nothing = outcome
    assert left > -1 - 0.002 * budget
    assert len({str(trial.config) for trial in trials}) == len(trials)
    assert {trial.config.get("train_limit") for trial in trials} == {None if count == 600 else 1000}
    roles = {trial.role for trial in trials}
    winner = outcome.winner
    if score is photos:
        assert "searched" not in roles and winner.role == "probe"
        assert gains_nothing == ("recipe" in roles)
    elif (budget, speed) == (120, 20e9):  # the shortest recipe and its refit would take longer
        assert roles == {"probe"}
    else:
        assert winner.role != "probe" and not gains_nothing
        assert left < 0.15 * budget + 10


def test_where_tuning_gains_nothing_it_tries_every_size_that_gains_and_ends_early(job):
    trials, left, gains_nothing = simulate(job, photos, 2400)
    assert gains_nothing and left > 600 and {trial.role for trial in trials} == {"probe", "recipe"}
    assert job.sized_model(ranked(trials)[0].full_config) == (STRONG, 224)
    assert {trial.config["model"] for trial in trials if trial.role == "recipe"} == {STRONG}


@pytest.mark.matrix
@pytest.mark.parametrize("score", [photos, letters])
def test_more_time_never_gives_a_worse_model(job, score):
    values = [simulate(job, score, budget).winner.best_value for budget in (10, 40, 100, 300, 900, 2700)]
    assert values == sorted(values) and values[0] < values[-1]


def test_a_tuned_trial_that_leads_the_best_probe_by_less_than_noise_does_not_win(job):
    outcome = simulate(job, lambda config: 0.8 if config.has_kernel_head else 0.802, 600)
    assert max(trial.best_value for trial in outcome.trials) == 0.802
    assert outcome.winner.role == "probe"


def test_without_time_it_still_gives_the_cheapest_probe(job):
    (trial,), *_ = simulate(job, photos, 0.001)
    assert (trial.role, job.sized_model(trial.full_config)) == ("probe", (CHEAP, 64))


def test_more_time_buys_larger_sizes_where_they_gain(job):
    sizes = [simulate(job, photos, budget).winner.config["image_size"] for budget in (40, 100, 2400)]
    assert sizes == sorted(set(sizes)) and sizes[-1] == 224


def test_the_search_goes_to_the_cheap_model_where_its_probe_misleads(job):
    trials, *_ = simulate(job, letters, 1200)
    assert ranked(t for t in trials if t.role == "probe")[0].config["model"] == STRONG
    assert {trial.config["model"] for trial in trials if trial.role == "searched"} == {CHEAP}


@pytest.mark.parametrize(
    ("lost", "allowed"), [(0.3, {"none", "strong_no_flip"}), (0.01, {"none", "flip", "strong"})]
)
def test_images_are_flipped_only_where_that_suits_them(job, lost, allowed):
    trials, *_ = simulate(job, letters, 1200, mirror_lost=lost)
    used = {trial.config["augment"] for trial in trials if trial.role != "probe"}
    assert used <= allowed and used - {"none"}


def test_a_transformer_is_tuned_deeply_only_at_a_lower_rate(job):
    configs = FitConfigs(job, GOAL.metric, None, flips=True)
    light, deep = (next(configs.recipes(SizedModel(STRONG, 64), name)) for name in (LAST_BLOCKS, DEEP))
    assert light.lr == pytest.approx(5 * deep.lr)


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
