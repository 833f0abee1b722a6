"""Each private name of Composer still does what thawtune relies on."""

import gc
import weakref
from unittest import mock

import pytest
import torch
from composer import Trainer
from composer.models import ComposerClassifier
from composer.utils import collect_env, dist
from torch.utils.data import DataLoader, TensorDataset

from thawtune.trainables.internals.composer_internals import NonBlockingTrainer, close_engine


class NotingSGD(torch.optim.SGD):
    def step(self, closure=None):
        self.got_closure = closure is not None
        return super().step(closure)


def settings():
    torch.manual_seed(0)
    model = ComposerClassifier(torch.nn.Linear(2, 2), 2)
    data = TensorDataset(torch.randn(6, 2), torch.tensor([0, 1] * 3))
    return {
        "model": model,
        "optimizers": NotingSGD(model.parameters(), lr=0.1),
        "train_dataloader": DataLoader(data, batch_size=2),
        "max_duration": "1ep",
        "device": "cpu",
        "progress_bar": False,
    }


@pytest.mark.parametrize("logs_loss", [False, True])
def test_it_trains_as_composer_does_and_hands_over_each_loss(logs_loss):
    losses = []
    ours = NonBlockingTrainer(losses.append, logs_loss, **settings())
    with mock.patch.object(dist, "all_reduce", wraps=dist.all_reduce) as reductions:
        ours.fit()
    theirs = Trainer(**settings())
    theirs.fit()

    assert torch.equal(ours.state.model.module.weight, theirs.state.model.module.weight)
    assert ours.state.timestamp.sample == theirs.state.timestamp.sample == 6
    assert len(losses) == 3
    assert float(losses[-1]) == pytest.approx(theirs.state.total_loss_dict["loss/train/total"])
    assert bool(ours.state.total_loss_dict) == logs_loss
    assert theirs.state.optimizers[0].got_closure and not ours.state.optimizers[0].got_closure
    assert not any(call.args[0].shape == (2,) for call in reductions.call_args_list), "counters were reduced"


def test_it_starts_no_process_for_the_processors_name():
    with mock.patch.object(collect_env, "get_cpu_model", return_value="slow") as asked:
        NonBlockingTrainer(print, False, **settings())
        asked.assert_not_called()
        Trainer(**settings())
        asked.assert_called()


def test_a_closed_engine_does_not_keep_its_model_alive():
    trainer = NonBlockingTrainer(print, False, **settings())
    model = weakref.ref(trainer.state.model)
    close_engine(trainer.engine)
    del trainer
    gc.collect()
    assert model() is None
