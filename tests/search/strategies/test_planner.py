"""The planner and its cost model, on made-up scores and a simulated machine."""

import dataclasses

import pytest
from records import GOAL, trial_with
from samples import settings

from thawtune import api
from thawtune.search.setup.preparation import prepare
from thawtune.search.store.records import Refit, ranked
from thawtune.search.strategies.fit.configs import DEEP, LAST_BLOCKS, FitConfigs
from thawtune.search.strategies.fit.standings import Planner
from thawtune.search.strategies.fit.time_budget import TimeBudget
from thawtune.search.strategies.sweep.search import TrialFactory
from thawtune.spaces.backbone import SizedModel
from thawtune.trainables.backend.compute import Compute
from thawtune.trainables.backend.hardware import Allocation
from thawtune.trainables.data.loaders.split import Split
from thawtune.trainables.io.storage import Folder

COMPUTE = Compute("cpu", workers=1, threads=1)
CHEAP, STRONG = "test_resnet", "test_vit"


@pytest.fixture(scope="module")
def job(images):
    """With the arithmetic of real models."""
    values = {"model": [CHEAP, STRONG], "weights": "none", "resources": settings(images)["resources"]}
    values["precision"] = "fp32"  # the simulated machine has no int8
    prepared = prepare(*api.resolve_fit(images, values, {"time_budget": 600}), COMPUTE)
    for name, info in prepared.models.items():
        work = (0.15e9 if info.name == CHEAP else 0.5e9) * (info.image_size / 64) ** 2
        scaled = tuple(int(count * work / sum(info.multiply_adds)) for count in info.multiply_adds)
        prepared.models[name] = info.model_copy(update={"multiply_adds": scaled})
    return prepared.job("", Folder("."), Allocation(1, 0, None, 1))


def photos(config):
    return (0.7 if config.model == CHEAP else 0.85) + config.image_size / 2500 - 0.02 * (not config.probe)


def letters(config):
    return 0.5 + 0.1 * (config.model == STRONG) if config.probe else 0.85 - 0.15 * (config.model == STRONG)


class Machine:
    """A clock that shares no code with the cost model, so that a wrong estimate shows."""

    def __init__(self, job, speed):
        self.job = job
        self.speed = speed  # multiply-adds a second
        self.now = 0.0
        self.cached = set()

    def image_seconds(self, config):
        return sum(self.job.model_info(config).multiply_adds) / self.speed

    def epoch_seconds(self, config, stage, train, val):
        info = self.job.model_info(config)
        trained = dict(stage.training.layers)
        first = min(index for index, layer in enumerate(info.layers.layers) if layer.name in trained)
        cut = max((cut.layers_before for cut in info.cuts if cut.layers_before <= first), default=0)
        after_cut = sum(info.multiply_adds[cut:])
        is_cached = not str(config.augment).startswith("strong")
        forward = after_cut if is_cached else sum(info.multiply_adds)
        backward = 2 * sum(info.multiply_adds[first:])
        return 0.2 + (train * (forward + backward) + val * after_cut) / self.speed

    def solve_kernel_head(self, config, counts, is_refit):
        images = counts["train"] + counts["val"] * is_refit
        seconds = 1 + (80 * min(images, 1500) ** 3 + images * min(images, 3000) * 2e4) / self.speed
        for split in ("train", "val"):
            table = (config.model, config.image_size, split, counts[split], "taps")
            if table not in self.cached or counts[split] > 3000:
                self.cached.add(table)
                seconds += counts[split] * self.image_seconds(config)
        self.now += seconds
        return seconds

    def run(self, plan, is_refit=False):
        """Move the clock past a trial, and return the seconds of each of its epochs."""
        config = plan.config
        counts = {split: len(images) for split, images in self.job.catalog.splits.items()}
        counts["train"] = min(counts["train"], config.train_limit or counts["train"])
        flipped = ["train", "val"] if is_refit else ["train"]
        tables = [("train", False), ("val", False)]
        if config.augment == "flip":
            tables += [(split, True) for split in flipped]
        self.now += 1.5
        if config.probe:
            return [self.solve_kernel_head(config, counts, is_refit)]
        for split, is_flipped in tables:
            table = (config.model, config.image_size, split, counts[split], is_flipped)
            if table not in self.cached:
                self.cached.add(table)
                self.now += counts[split] * self.image_seconds(config)
        train = counts["train"] + counts["val"] if is_refit else counts["train"]
        val = 0 if is_refit else counts["val"]
        epochs = [self.epoch_seconds(config, stage, train, val) for stage in plan.stages]
        self.now += sum(epochs)
        return epochs


def simulate(job, score, budget, images=600, mirror_lost=0.0, speed=45e9):
    """Return the trials, and the seconds that are left after the refit."""
    splits = {
        name: Split([], range(count), range(count), range(count), job.catalog.splits[name].view)
        for name, count in (("train", images), ("val", 300))
    }
    search = job.sweep.search.model_copy(update={"time_budget": budget})
    job = dataclasses.replace(
        job,
        sweep=job.sweep.model_copy(update={"search": search}),
        catalog=dataclasses.replace(job.catalog, splits=splits),
    )
    machine = Machine(job, speed)
    time_budget = TimeBudget(job, COMPUTE, budget, clock=lambda: machine.now)
    planner = Planner(job, GOAL, time_budget)
    factory = TrialFactory(job.sweep.full_space, GOAL, [])
    trials = []
    while proposal := planner.next(trials):
        config = proposal.plan.config
        trial = factory.new(proposal.plan, proposal.recipe)
        seconds = machine.run(proposal.plan)
        metrics = {"val_loss": 1 - score(config), "mirror_lost": mirror_lost, "mirror_won": 0.0}
        epochs = trial_with(trial.trial, [score(config)] * len(seconds)).history
        history = []
        for epoch, epoch_seconds in zip(epochs, seconds, strict=True):
            timed = {"seconds": epoch_seconds, "images_per_second": 1 / machine.image_seconds(config)}
            history.append(epoch.model_copy(update=timed | {"metrics": epoch.metrics | metrics}))
        trials.append(trial.changed(role=proposal.role, status="completed", history=tuple(history)))
    winner = job.plan(ranked(trials)[0].full_config)
    machine.run(time_budget.refit_plan(winner, None, time_budget.left), is_refit=True)
    return trials, time_budget.left, planner.tuning_gains_nothing(trials)


@pytest.mark.parametrize("score", [photos, letters])
@pytest.mark.parametrize(("budget", "count"), [(120, 600), (600, 600), (2400, 600), (600, 60_000)])
@pytest.mark.parametrize("speed", [20e9, 45e9, 150e9], ids=["slow", "as assumed", "fast"])
def test_it_leaves_enough_for_the_refit_and_uses_its_time_where_tuning_gains(
    job, score, budget, count, speed
):
    trials, left, _ = simulate(job, score, budget, count, speed=speed)
    assert left > -1 - 0.002 * budget
    has_tuned = any(trial.role != "probe" for trial in trials)
    assert score is photos or not has_tuned or left < 0.15 * budget + 10
    assert len({str(trial.config) for trial in trials}) == len(trials)
    assert {trial.config.get("train_limit") for trial in trials} == {None if count == 600 else 1000}


def test_where_tuning_gains_nothing_it_tries_every_size_that_gains_and_ends_early(job):
    trials, left, gains_nothing = simulate(job, photos, 2400)
    assert gains_nothing and left > 600 and {trial.role for trial in trials} == {"probe", "recipe"}
    assert job.sized_model(ranked(trials)[0].full_config) == (STRONG, 224)
    assert {trial.config["model"] for trial in trials if trial.role == "recipe"} == {STRONG}


@pytest.mark.parametrize("score", [photos, letters])
def test_more_time_never_gives_a_worse_model(job, score):
    values = [
        ranked(simulate(job, score, budget)[0])[0].best_value for budget in (10, 40, 100, 300, 900, 2700)
    ]
    assert values == sorted(values) and values[0] < values[-1]


def test_without_time_it_still_gives_the_cheapest_probe(job):
    (trial,), *_ = simulate(job, photos, 0.001)
    assert (trial.role, job.sized_model(trial.full_config)) == ("probe", (CHEAP, 64))


def test_more_time_buys_larger_sizes_where_they_gain(job):
    sizes = [ranked(simulate(job, photos, budget)[0])[0].config["image_size"] for budget in (40, 100, 2400)]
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
