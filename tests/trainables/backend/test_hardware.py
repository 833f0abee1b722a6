import types
from unittest import mock

import pynvml
import pytest

from thawtune import Resources
from thawtune.trainables.backend.hardware import Allocation, free_gpu_bytes

HEAD, LAPTOP, BOX = {"CPU": 0}, {"CPU": 8}, {"CPU": 12, "GPU": 4, "accelerator_type:A10G": 1}


@pytest.mark.parametrize(
    ("asked", "nodes", "cpus_gpus_trials"),
    [
        ({}, [LAPTOP], (1, 0, 8)),
        ({}, [HEAD, LAPTOP, BOX], (3, 1, 4)),
        ({"gpus": 0}, [BOX], (1, 0, 12)),
        ({"gpus": 0.4}, [BOX], (1, 0.4, 8)),
        ({"workers": 3}, [BOX, BOX], (3, 1, 2)),
        ({"accelerator": "T4"}, [BOX], (3, 1, 0)),
        ({"gpus": 1}, [HEAD], (1, 1, 0)),
    ],
)
def test_what_a_trial_gets_and_how_many_fit(asked, nodes, cpus_gpus_trials):
    allocation = Allocation.of(Resources(**asked), nodes)
    assert (allocation.cpus, allocation.gpus, allocation.trials_on(nodes)) == cpus_gpus_trials


@pytest.mark.parametrize(("asked", "cpus"), [({}, 3), ({"cpus": 1}, 1)])
def test_a_node_that_comes_later_gives_a_trial_its_share_of_the_cpus(asked, cpus):
    assert Allocation.of(Resources(gpus=1, **asked), [HEAD]).on(BOX).cpus == cpus


@pytest.mark.parametrize(("visible", "mode", "free"), [("0,2", 0, 20), ("GPU-5ebe", 0, 10), ("0", 3, 0)])
def test_the_free_memory_of_the_fullest_visible_gpu_that_can_be_shared(monkeypatch, visible, mode, free):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    with mock.patch.multiple(
        pynvml,
        nvmlInit=lambda: None,
        nvmlShutdown=lambda: None,
        nvmlDeviceGetCount=lambda: 3,
        nvmlDeviceGetHandleByIndex=lambda index: index,
        nvmlDeviceGetComputeMode=lambda card: mode,
        nvmlDeviceGetMemoryInfo=lambda card: types.SimpleNamespace(free=(30, 10, 20)[card]),
    ):
        assert free_gpu_bytes() == free
