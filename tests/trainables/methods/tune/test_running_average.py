import pytest
import torch
from composer import Callback
from trials import Rig, differing

from thawtune.trainables.io.checkpoint_names import checkpoint_file
from thawtune.trainables.io.tensor_files import read_tree

EVERYTHING = {"unfreeze_from_epoch": -1, "lr_schedule": "constant", "batch_size": 4}


class Steps(Callback):
    def __init__(self):
        self.weights = []

    def batch_end(self, state, logger):
        self.weights.append({name: p.detach().clone() for name, p in state.model.module.named_parameters()})


def test_the_average_leaves_the_training_as_it_is(images, tmp_path):
    plain, averaged = (
        Rig(images, tmp_path, EVERYTHING | {"average_weights": on}, epochs=6).train() for on in (False, True)
    )
    assert not differing(plain[-1][1], averaged[-1][1])
    assert plain[-1][0].metrics["val_loss"] != averaged[-1][0].metrics["val_loss"]


def test_the_saved_weights_are_an_average_that_favours_recent_steps(images, tmp_path):
    rig = Rig(images, tmp_path, EVERYTHING | {"average_weights": True}, epochs=6)
    steps = Steps()
    worker = rig.begin()
    worker.context.factories["callbacks"] = lambda config: [steps]
    reports = [worker.step() for _ in range(6)]
    saved = read_tree(rig.folder, checkpoint_file(reports[-1].checkpoint, "weights"))
    assert len(steps.weights) == 6 * 8  # 33 images, with the last one joining a batch
    for name, first in steps.weights[0].items():
        expected = first
        for step in range(4, 49, 4):
            expected = torch.lerp(expected, steps.weights[step - 1][name], min(1, 4 * 9 / (step + 8)))
        assert saved[name] == pytest.approx(expected, abs=1e-6)
        assert not torch.equal(saved[name], steps.weights[-1][name])
