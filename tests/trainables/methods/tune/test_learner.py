import numpy as np
import pytest
import torch
from composer import Callback
from trials import Rig, differing

from thawtune.spaces.plan import LrCurve
from thawtune.trainables.io.checkpoint_names import checkpoint_file
from thawtune.trainables.io.tensor_files import read_tree
from thawtune.trainables.problems.class_scores import ClassScores
from thawtune.trainables.problems.multiclass import class_weights
from thawtune.trainables.problems.registry import read_scores_file


class Spy(Callback):
    def __init__(self):
        self.sizes, self.rates = [], []

    def before_forward(self, state, logger):
        self.sizes.append(
            (int(state.timestamp.epoch), int(state.timestamp.batch_in_epoch), len(state.batch[1]))
        )

    def batch_end(self, state, logger):
        rates = {p: group["lr"] for group in state.optimizers[0].param_groups for p in group["params"]}
        self.rates.append({name: rates[p] for name, p in state.model.module.named_parameters()})


def spied(images, tmp_path, space, **changes):
    rig, spy = Rig(images, tmp_path, space, **changes), Spy()
    worker = rig.begin()
    worker.context.factories["callbacks"] = lambda config: [spy]
    reports = [worker.step() for _ in range(rig.job.sweep.epochs)]
    return spy, reports, worker


@pytest.mark.parametrize(
    "space",
    [
        {"head_mode": "stack", "head_init": "random", "batch_multiplier": 2},
        {"head_mode": "detached", "optimizer": "sgd", "frozen_bn": "update"},
        {
            "head_mode": "replace",
            "unfreeze_layers_initial": 0,
            "unfreeze_from_epoch": 2,
            "sampling": "balanced",
        },
        {"average_weights": True, "head_mode": "replace", "frozen_bn": "update", "flips": "all"},
        {"average_weights": True, "lr_schedule": "constant", "cooldown_epochs": 2, "colour_jitter": 1},
    ],
    ids=["stack", "detached", "replace", "an average and a new classifier", "a trunk"],
)
@pytest.mark.parametrize(("augment", "precision"), [("flip", "bf16"), ("standard", "fp32")])
def test_a_trial_restored_at_any_epoch_equals_an_unbroken_one(images, tmp_path, space, augment, precision):
    rig = Rig(
        images, tmp_path, space | {"head_epoch": 2}, epochs=5, data={"augment": augment}, precision=precision
    )
    whole = rig.train()
    assert differing(whole[-1][1], whole[-2][1])
    for done in range(1, 5):
        report, weights = rig.train([report.checkpoint for report, _ in whole[:done]])[-1]
        assert not differing(whole[-1][1], weights)
        assert (report.metrics, report.train_loss) == (whole[-1][0].metrics, whole[-1][0].train_loss)


def test_a_truncated_or_missing_checkpoint_is_recomputed(images, tmp_path):
    rig = Rig(images, tmp_path, epochs=4)
    whole = rig.train()
    names = [report.checkpoint for report, _ in whole[:3]]
    rig.folder.write(
        checkpoint_file(names[2], "weights"), rig.folder.read(checkpoint_file(names[2], "weights"))[:-9]
    )
    rig.folder.delete(checkpoint_file(names[1], "state"))
    assert not differing(rig.train(names)[-1][1], whole[-1][1])


@pytest.mark.matrix
@pytest.mark.parametrize(
    "model",
    ["test_resnet", "test_vit", "test_convnext", "test_efficientnet", "torchvision/mobilenet_v3_small"],
)
def test_frozen_layers_stay_identical_and_cached_output_agrees_with_uncached(images, tmp_path, model):
    options = {"model": model, "weights": "none", "data": {"image_size": 32}}
    space = {"optimizer": "sgd", "unfreeze_layer_step": 2}
    rig, uncached = (Rig(images, tmp_path, space, cache=cache, **options) for cache in (True, False))
    start = read_tree(rig.folder, rig.job.model_info(rig.config).weights_file)
    worker = rig.begin()
    for blocks, (plain, weights) in zip(rig.prepared.grid.first[0].trainable, uncached.train(), strict=True):
        report, network = worker.step(), worker.learner.network
        assert all(worker.learner.trainer.state.model.shortcuts.values())
        trainable = {
            p
            for layer in rig.job.model_info(rig.config).layers.layers
            if layer.block in blocks
            for p in layer.parameters
        }
        owners = {name.rpartition(".")[0] for name in trainable}
        changed = differing(network.state_dict(), start)
        assert changed and all(name in trainable or name.rpartition(".")[0] in owners for name in changed)
        assert read_tree(rig.folder, checkpoint_file(report.checkpoint, "weights")).keys() == changed
        torch.testing.assert_close(network.state_dict(), weights, atol=1e-4, rtol=1e-3)
        assert report.metrics["val_loss"] == pytest.approx(plain.metrics["val_loss"], abs=1e-4)


@pytest.mark.parametrize(
    ("space", "changes", "reason"),
    [
        ({"frozen_bn": "update"}, {}, "frozen_bn: update"),
        ({"always_trainable": "stem"}, {}, "a layer in front of the frozen ones trains"),
        ({}, {"budgets": {"frozen_output": 0}}, "budgets.frozen_output"),
        ({}, {"model": "tiny:composer_model"}, "is a ComposerModel"),
    ],
)
def test_where_caching_cannot_be_right_a_trial_says_why(images, tmp_path, space, changes, reason):
    worker = Rig(images, tmp_path, space, **changes).begin()
    (note,) = worker.step().notes
    assert reason in note
    assert not any(worker.learner.trainer.state.model.shortcuts.values())


def test_a_small_budget_caches_the_deepest_cuts_and_random_crops_only_validation(
    images, tmp_path, monkeypatch
):
    monkeypatch.setenv("THAWTUNE_CACHE", str(tmp_path / "cache"))
    worker, used = Rig(images, tmp_path, budgets={"frozen_output": "110KB"}).begin(), []
    for _ in range(3):
        worker.step()
        used.append(worker.learner.trainer.state.model.shortcuts["train"] is not None)
    assert used == [True, True, False]
    assert 90_000 < sum(path.stat().st_size for path in tmp_path.glob("cache/*/frozen-*")) < 110_000
    worker = Rig(images, tmp_path, data={"augment": "standard"}).begin()
    worker.step()
    assert [name for name, cut in worker.learner.trainer.state.model.shortcuts.items() if cut] == ["eval"]


def test_frozen_bn_update_moves_only_the_statistics(images, tmp_path):
    (_, first), (_, second) = Rig(images, tmp_path, {"frozen_bn": "update"}, epochs=2).train()
    assert {name for name in differing(second, first) if name.startswith("stem")} == {
        f"stem.1.{name}" for name in ("running_mean", "running_var", "num_batches_tracked")
    }


def test_an_epoch_with_nothing_trainable_only_evaluates(images, tmp_path):
    space = {"unfreeze_layers_initial": 0, "unfreeze_from_epoch": 1, "frozen_bn": "update"}
    spy, reports, _ = spied(images, tmp_path, space)
    assert {epoch for epoch, *_ in spy.sizes} == {2}
    assert [report.train_loss is None for report in reports] == [True, True, False]
    assert reports[0].metrics == reports[1].metrics


def test_new_parameters_follow_the_curve_and_old_ones_keep_their_momentum(images, tmp_path):
    space = {"head_epoch": 1, "batch_multiplier": 2, "layer_lr_decay": 0.5}
    spy, _, worker = spied(images, tmp_path, space)
    rate = LrCurve(0.01, "cosine", 0, 3).at(2.75)
    assert [spy.rates[-1][name] for name in ("fc.head.weight", "fc.bias", "neck.1.weight")] == [
        rate,
        rate,
        rate / 2,
    ]
    training = worker.learner
    steps = {
        n: int(training.optimizer.state[p]["step"])
        for n, p in training.network.named_parameters()
        if p.requires_grad
    }
    assert (steps["fc.weight"], steps["fc.head.weight"], steps["blocks.1.conv.weight"]) == (8, 4, 2)
    assert [size[1:] for size in spy.sizes if size[0] == 2] == [(0, 8), (0, 8), (1, 8), (1, 9)]


@pytest.mark.parametrize(("batch_size", "sizes"), [(8, [8, 8, 8, 9]), (1000, [33]), (1, [1] * 33)])
def test_every_image_trains_once_at_any_batch_size(images, tmp_path, batch_size, sizes):
    spy, (report,), worker = spied(
        images, tmp_path, {"batch_size": batch_size, "unfreeze_from_epoch": -1}, epochs=1
    )
    assert [size for *_, size in spy.sizes] == sizes
    scores = read_scores_file(worker.context.job.folder, checkpoint_file(report.checkpoint, "val"))
    assert scores.ids.tolist() == list(range(18))


def test_both_heads_are_scored_under_a_detached_one(images, tmp_path):
    reports = [
        report for report, _ in Rig(images, tmp_path, {"head_epoch": 1, "head_mode": "detached"}).train()
    ]
    assert ["val_base_accuracy" in report.metrics for report in reports] == [False, True, True]


def test_a_loss_that_is_not_finite_is_a_divergence(images, tmp_path):
    worker = Rig(images, tmp_path, {"lr": 1e30, "unfreeze_from_epoch": -1, "optimizer": "sgd"}).begin()
    assert worker.attempt().kind == "diverged"


def test_class_weights_even_out_the_classes_and_average_one():
    assert class_weights("balanced", np.array([30, 10])).tolist() == pytest.approx([2 / 3, 2])
    assert class_weights("sqrt", np.array([40, 10])).tolist() == pytest.approx([5 / 6, 5 / 3])


def test_metrics_agree_with_scikit_learn():
    from sklearn import metrics

    rng = np.random.default_rng(0)
    logits, labels = rng.normal(size=(200, 8)), rng.integers(7, size=200)
    predicted, every = logits.argmax(1), list(range(8))
    assert ClassScores.of(np.arange(200), labels, logits).metrics() == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(labels, predicted),
            "top5": metrics.top_k_accuracy_score(labels, logits, k=5, labels=every),
            "balanced_accuracy": metrics.recall_score(labels, predicted, labels=every[:7], average="macro"),
            "macro_f1": metrics.f1_score(labels, predicted, average="macro"),
            "loss": metrics.log_loss(labels, torch.tensor(logits).softmax(1).numpy(), labels=every),
        }
    )
