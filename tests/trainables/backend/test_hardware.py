import pytest

from thawtune import Resources
from thawtune.trainables.backend.hardware import Allocation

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
