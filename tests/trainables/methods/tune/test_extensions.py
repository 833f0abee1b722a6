"""A user's algorithms, callbacks and transforms in a trial."""

import pytest
import torch
from composer import Callback, DataSpec, Evaluator, Trainer, algorithms
from composer.loggers import InMemoryLogger
from composer.models import ComposerClassifier
from composer.utils import reproducibility
from trials import Rig, differing, snapshot

from thawtune import InputError
from thawtune.spaces.config import TrialConfig
from thawtune.trainables.data.loaders.loader import Loader, microbatches
from thawtune.trainables.io.checkpoint_names import checkpoint_file
from thawtune.trainables.io.tensor_files import read_tree
from thawtune.trainables.methods.context import WorkerContext
from thawtune.trainables.methods.tune.learner import epoch_seed

STOCK = {
    "MixUp": lambda config: [algorithms.MixUp(alpha=0.4)],
    "EMA": lambda config: [algorithms.EMA(half_life="3ba", ema_start="0.25dur")],
    "BlurPool": lambda config: [algorithms.BlurPool(min_channels=1)],
    "ProgressiveResizing": lambda config: [
        algorithms.ProgressiveResizing(delay_fraction=0.2, size_increment=2)
    ],
}


def one_long_fit(rig, made):
    """A plain Trainer on the same batches and seeds. Returns its last scored and trained weights."""
    context, info, scored = WorkerContext(rig.job), rig.job.model_info(rig.config), []
    model = ComposerClassifier(
        context.new_network(info, TrialConfig.of(rig.config)), 3, loss_fn=torch.nn.functional.cross_entropy
    )
    feeds = {split: context.images(split, rig.job.sweep.input_spec(rig.config)) for split in ("train", "val")}
    train, val = (Loader(feed.reader, feed, 8) for feed in feeds.values())

    class Seeds(Callback):
        def epoch_start(self, state, logger):
            train.shuffle(0, int(state.timestamp.epoch))
            reproducibility.seed_all(epoch_seed(0, int(state.timestamp.epoch)))

        def eval_start(self, state, logger):
            scored.append(snapshot(model.module))

    trainer = Trainer(
        model=model,
        optimizers=torch.optim.AdamW(model.parameters(), 0.01, weight_decay=0, fused=True),
        train_dataloader=DataSpec(train, split_batch=microbatches),
        eval_dataloader=Evaluator(label="val", dataloader=DataSpec(val, split_batch=microbatches)),
        max_duration="4ep",
        algorithms=made,
        callbacks=[Seeds()],
        seed=0,
        device="cpu",
        progress_bar=False,
    )
    trainer.fit()
    trainer.close()
    return scored[-1], snapshot(model.module)


@pytest.mark.matrix
@pytest.mark.parametrize("name", STOCK)
def test_a_stock_algorithm_acts_as_in_one_long_fit_and_survives_a_restore(images, tmp_path, name):
    space = {"unfreeze_from_epoch": -1, "lr_schedule": "constant", "weight_decay": 0}
    rig = Rig(images, tmp_path, space, epochs=4, algorithms=STOCK[name])
    whole = rig.train()
    scored, trained = one_long_fit(rig, STOCK[name](None))
    assert differing(scored, one_long_fit(rig, [])[0])
    for report, weights in (whole[-1], rig.train([report.checkpoint for report, _ in whole[:3]])[-1]):
        assert not differing(trained, weights)
        assert not differing(read_tree(rig.folder, checkpoint_file(report.checkpoint, "weights")), scored)


@pytest.mark.parametrize("name", ["EMA", "BlurPool"])
def test_stock_algorithms_work_through_unfreezing_and_surgery(images, tmp_path, name):
    rig = Rig(images, tmp_path, {"head_epoch": 3}, epochs=4, algorithms=STOCK[name])
    whole = rig.train()
    report, weights = whole[-1]
    assert not any(key.startswith("stem") for key in differing(weights, whole[0][1]))
    assert not differing(rig.train([report.checkpoint for report, _ in whole[:3]])[-1][1], weights)
    averaged = differing(read_tree(rig.folder, checkpoint_file(report.checkpoint, "weights")), weights)
    assert ({"fc.head.weight", "blocks.0.conv.weight"} <= averaged) == (name == "EMA")
    assert name in report.notes[0]


def test_layer_freezing_is_refused_by_name(images, tmp_path):
    with pytest.raises(InputError, match="algorithms: LayerFreezing cannot run"):
        Rig(images, tmp_path, algorithms=lambda config: [algorithms.LayerFreezing()])


def test_callbacks_and_loggers_see_one_fit(images, tmp_path):
    events, logger = [], InMemoryLogger()

    class Events(Callback):
        def run_event(self, event, state, logger):
            if event.name in ("FIT_START", "EPOCH_END", "FIT_END"):
                events.append((event.name, float(state.get_elapsed_duration())))

    worker = Rig(images, tmp_path, epochs=2).begin()
    worker.context.factories |= {"callbacks": lambda config: Events(), "loggers": lambda config: [logger]}
    reports = [worker.step(), worker.step()]
    worker.end()
    assert events == [("FIT_START", 0), ("EPOCH_END", 0.5), ("EPOCH_END", 1), ("FIT_END", 1)]
    assert [value for _, value in logger.data["metrics/val/loss"]] == [r.metrics["val_loss"] for r in reports]


def test_a_transform_changes_training_images_alone(images, tmp_path):
    def losses(**changes):
        report = Rig(images, tmp_path, {"lr": 1e-12}, epochs=1, **changes).train()[0][0]
        return report.train_loss, report.metrics["val_loss"]

    plain, inverted = losses(), losses(transform=lambda config: lambda image: 255 - image)
    assert losses(transform=lambda config: lambda image: image / 255) == pytest.approx(plain)
    assert inverted[0] != pytest.approx(plain[0]) and inverted[1] == pytest.approx(plain[1])
    with pytest.raises(InputError, match="Leave out Normalize"):
        losses(transform=lambda config: lambda image: image.float())
