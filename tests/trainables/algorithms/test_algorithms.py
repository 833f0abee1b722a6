"""The algorithms in a user's own Trainer."""

import pytest
import tiny
import torch
from composer import Callback, Trainer
from composer.core import Precision
from composer.models import ComposerClassifier
from composer.optim import CosineAnnealingWithWarmupScheduler
from composer.trainer._scaler import ClosureGradScaler
from torch.utils.data import DataLoader, TensorDataset
from trials import differing, snapshot

from thawtune import BatchGrowth, GradualUnfreezing, HeadSurgery, NoOpModel


class Log(Callback):
    def __init__(self):
        self.weights, self.batches, self.momenta = [], [], []

    def epoch_start(self, state, logger):
        torch.manual_seed(int(state.timestamp.epoch))
        moments = {
            name: state.optimizers[0].state.get(p, {}) for name, p in state.model.module.named_parameters()
        }
        self.momenta.append({name: int(m["step"]) for name, m in moments.items() if m})

    def after_train_batch(self, state, logger):
        self.batches.append(
            (int(state.timestamp.sample), len(state.batch[1]), state.optimizers[0].param_groups[0]["lr"])
        )

    def epoch_end(self, state, logger):
        self.weights.append(snapshot(state.model.module))


def fit(algorithms, outputs=3, only=None, **options):
    torch.manual_seed(0)
    data = TensorDataset(torch.randn(32, 3, 16, 16), torch.arange(32) % 3)
    model, log = ComposerClassifier(tiny.Network(outputs), outputs), Log()
    log.start = snapshot(model.module)
    trainer = Trainer(
        model=model,
        optimizers=torch.optim.AdamW((model.get_submodule(only) if only else model).parameters(), 0.01),
        schedulers=CosineAnnealingWithWarmupScheduler("1ep"),
        train_dataloader=DataLoader(data, 4),
        eval_dataloader=DataLoader(data, 16),
        max_duration="4ep",
        algorithms=algorithms,
        callbacks=[log],
        device="cpu",
        progress_bar=False,
        **options,
    )
    trainer.fit()
    trainer.close()
    return trainer.state, log


def test_unfrozen_layers_join_the_scheduled_optimizer_and_frozen_ones_never_change():
    state, log = fit([GradualUnfreezing(unfreeze_layers_initial=0, unfreeze_layers_max=2)], only="module.fc")
    changed = [{name.split(".")[0] for name in differing(weights, log.start)} for weights in log.weights]
    assert changed == [set(), {"fc"}, {"fc", "neck"}, {"fc", "neck"}]
    assert (log.momenta[3]["fc.weight"], log.momenta[3]["neck.1.weight"]) == (16, 8)
    assert len(state.optimizers[0].param_groups) == 1


@pytest.mark.parametrize("mode", ["stack", "detached", "replace"])
def test_a_head_maps_1000_logits_to_the_users_classes(mode):
    state, log = fit([HeadSurgery(2, head_mode=mode, num_classes=3)], outputs=1000)
    head = "fc.weight" if mode == "replace" else "fc.head.weight"
    assert state.model.module(torch.zeros(2, 3, 16, 16)).shape == (2, 3)
    assert {head, "fc.weight"} <= differing(log.weights[3], log.weights[2])
    assert (log.momenta[3][head], log.momenta[3]["neck.1.weight"]) == (8, 24)
    assert [
        metric.num_classes for metric in state.eval_metrics["eval"].values() if hasattr(metric, "num_classes")
    ] == [3]
    assert float(state.eval_metric_values["MulticlassAccuracy"]) > 0.2


def test_a_detached_head_leaves_the_rest_training_as_if_it_were_not_there():
    surgery = HeadSurgery(1, head_mode="detached")
    with_head, without = (
        fit([GradualUnfreezing(unfreeze_layers_max=2), *extra]) for extra in ([surgery], [])
    )
    assert not differing(without[1].weights[3], with_head[1].weights[3])
    assert surgery.base_accuracy == pytest.approx(float(without[0].eval_metric_values["MulticlassAccuracy"]))


def test_a_grown_batch_keeps_the_microbatch_and_the_learning_rate_curve():
    state, grown = fit([BatchGrowth(4, 2)])
    plain = {sample: rate for sample, _, rate in fit([])[1].batches}
    assert [size for _, size, _ in grown.batches] == [4] * 16 + [16] * 4
    assert [rate for *_, rate in grown.batches] == pytest.approx(
        [plain[sample] for sample, *_ in grown.batches]
    )
    assert (state.device_train_microbatch_size, state.train_dataloader.batch_sampler.batch_size) == (4, 4)


@pytest.mark.parametrize(("mode", "epoch"), [("stack", 1), ("stack", 3), ("replace", 2), ("replace", 3)])
def test_composers_own_checkpoints_resume_them(tmp_path, mode, epoch):
    def algorithms():
        return [HeadSurgery(2, head_mode=mode, num_classes=3), GradualUnfreezing(), BatchGrowth(2, 2)]

    _, whole = fit(algorithms(), 10, save_folder=str(tmp_path), save_filename="{epoch}.pt")
    _, resumed = fit(algorithms(), 10, load_path=str(tmp_path / f"{epoch}.pt"))
    assert not differing(whole.weights[-1], resumed.weights[-1])


def test_the_no_op_model_runs_the_loop_and_changes_nothing():
    state, log = fit([NoOpModel()])
    assert not differing(log.weights[-1], log.start)
    assert int(state.timestamp.sample) == 128


@pytest.mark.parametrize("closures", [False, True])
def test_epochs_with_nothing_trainable_pass_under_a_gradient_scaler(closures):
    model, log = ComposerClassifier(tiny.Network(3), 3), Log()
    start = snapshot(model.module)
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    trainer = Trainer(
        model=model,
        optimizers=optimizer,
        train_dataloader=DataLoader(TensorDataset(torch.randn(8, 3, 16, 16), torch.arange(8) % 3), 4),
        algorithms=[GradualUnfreezing(unfreeze_layers_initial=0)],
        callbacks=[log],
        device="cpu",
        progress_bar=False,
    )
    # As on a GPU, where fp16 is Composer's default.
    trainer.state.precision = Precision.AMP_FP16
    trainer.state.scaler = (ClosureGradScaler if closures else torch.GradScaler)("cpu", init_scale=2.0)
    trainer._use_closures = lambda: closures
    trainer.fit(duration="2ep")
    trainer.close()
    assert [differing(weights, start) for weights in log.weights] == [set(), {"fc.weight", "fc.bias"}]
    assert (
        len(optimizer.param_groups[0]["params"]) == len(list(model.parameters()))
        and len(optimizer.state) == 2
    )
