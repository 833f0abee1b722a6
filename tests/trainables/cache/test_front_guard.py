"""A callback that changes frozen layers gives the same trial with the cache as without."""

import pytest
import torch
from composer import Callback
from torch import nn
from trials import Rig

STALE = "a callback has changed the frozen layers"
CHANGES = {
    "weights": lambda network: network.stem[0].weight.data.mul_(-1),
    "statistics": lambda network: network.blocks[0].bn.running_mean.add_(0.5),
    "module": lambda network: network.stem.__setitem__(2, nn.AvgPool2d(2)),
    "hook": lambda network: network.stem.register_forward_hook(lambda module, given, output: 2 * output),
    "nothing": lambda network: None,
}


def changing(name):
    class Change(Callback):
        def after_dataloader(self, state, logger):
            if (int(state.timestamp.epoch), int(state.timestamp.batch_in_epoch)) == (1, 1):
                with torch.no_grad():
                    CHANGES[name](state.model.module)

    return lambda config: [Change()]


@pytest.mark.parametrize("name", CHANGES)
def test_cached_output_is_served_only_while_the_front_is_as_it_was(images, tmp_path, name):
    # The grown batch is two microbatches.
    space = {"unfreeze_layers_max": 1, "batch_multiplier": 2, "batch_multiplier_epoch": 1}
    reports = {}
    for cache in (True, False):
        worker = Rig(images, tmp_path, space, cache=cache).begin()
        worker.context.factories["callbacks"] = changing(name)
        reports[cache] = [worker.step() for _ in range(3)]
        worker.end()
    for cached, plain in zip(reports[True], reports[False], strict=True):
        assert cached.metrics["val_loss"] == pytest.approx(plain.metrics["val_loss"], abs=1e-4)
        assert cached.train_loss == pytest.approx(plain.train_loss, abs=1e-4)
    assert [STALE in " ".join(report.notes) for report in reports[True]] == [False] + [name != "nothing"] * 2
