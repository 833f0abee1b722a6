"""What a model's size and the hardware decide: a trial's share of a GPU, its cuts, and its checkpoints."""

import dataclasses

import pytest
from samples import settings

from thawtune import InputError, Sweep, api
from thawtune.search.setup.gpu_shares import allocation_for
from thawtune.search.setup.preparation import prepare
from thawtune.search.store.checkpoint_store import checkpoint_budget
from thawtune.trainables.backend.hardware import Allocation
from thawtune.trainables.cache.cache_budget import cuts_worth_caching
from thawtune.trainables.io.storage import Folder

GB = 10**9


@pytest.fixture(scope="module")
def resnet50(images):
    own = {"model": "resnet50", "weights": "none", "data": {"image_size": 224}, "precision": "auto"}
    return prepare(*api.resolve(settings(images, {"batch_size": 32}, **own) | {"resources": {}}))


def changed(sweep, **sections):
    values = sweep.plain()
    return Sweep(**values | {key: values[key] | section for key, section in sections.items()})


@pytest.mark.parametrize(
    ("free", "cpus", "cards", "trials", "changes", "expected"),
    [
        pytest.param(80, 16, 1, 32, {}, (4, 0.25, 4), id="a large card"),
        pytest.param(24, 16, 1, 32, {}, (4, 0.3333, 3), id="less memory"),
        pytest.param(8, 16, 1, 32, {}, (4, 1, 1), id="too little"),
        pytest.param(0, 16, 1, 32, {}, (4, 1, 1), id="unknown"),
        pytest.param(24, 16, 1, 32, {"space": {"batch_size": [8, 128]}}, (4, 1, 1), id="a large batch"),
        pytest.param(80, 4, 1, 32, {}, (2, 0.5, 2), id="few CPUs"),
        pytest.param(80, 64, 8, 32, {}, (4, 1, 8), id="few trials for so many cards"),
        pytest.param(80, 32, 2, 32, {"search": {"max_concurrent": 2}}, (4, 1, 2), id="few at a time"),
        pytest.param(80, 16, 1, 32, {"resources": {"gpus": 1}}, (4, 1, 1), id="asked for"),
        pytest.param(80, 32, 2, 32, {"resources": {"workers": 2}}, (4, 1, 1), id="DDP"),
    ],
)
def test_how_many_trials_share_a_gpu(resnet50, free, cpus, cards, trials, changes, expected):
    nodes = [{"CPU": 2}, {"CPU": cpus, "GPU": cards}]
    given = allocation_for(changed(resnet50.sweep, **changes), resnet50.models, trials, nodes, free * GB)
    assert (given.cpus, given.gpus, given.trials_on(nodes)) == expected


def test_a_factorys_model_has_a_gpu_to_itself(images):
    prepared = prepare(*api.resolve(settings(images, {"lr": list(range(1, 33))}) | {"resources": {}}))
    assert prepared.allocation([{"CPU": 16, "GPU": 1}], 80 * GB).gpus == 1


def test_two_ranks_cannot_share_a_gpu_and_one_cannot_use_four(images):
    with pytest.raises(InputError, match=r"resources\.gpus: with 2 workers each needs a whole GPU"):
        prepare(*api.resolve(settings(images, resources={"gpus": 0.5, "workers": 2})))
    with pytest.raises(InputError, match=r"one GPU at most; got 4.*resources\.workers"):
        api.resolve(settings(images, resources={"gpus": 4}))


@pytest.mark.parametrize(
    ("rows", "has_gpu", "first"),
    [(10**5, False, "layer1.0"), (10**5, True, "layer3.0"), (300, True, "layer1.0")],
    ids=["a CPU", "a GPU", "a GPU that can hold them"],
)
def test_output_is_cached_only_where_reading_beats_computing(resnet50, rows, has_gpu, first):
    info = resnet50.models["resnet50", 224, 1]
    blocks = [cut.block for cut in cuts_worth_caching(info, rows, has_gpu)]
    assert blocks[-1] == "fc" and blocks[0] == first


def test_the_default_budget_for_checkpoints_grows_and_a_given_one_does_not(resnet50):
    job = resnet50.job("", Folder("."), Allocation(1, 0, None, 1))
    weights = 4 * job.models["resnet50", 224, 1].parameters
    assert [checkpoint_budget(job, workers) / weights for workers in (1, 8)] == [21, 70]
    fixed = dataclasses.replace(job, sweep=changed(job.sweep, budgets={"checkpoints": "800MB"}))
    assert checkpoint_budget(fixed, 8) == 800 * 10**6
