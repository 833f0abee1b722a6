"""Trials on a simulated GPU, and on a real one wherever there is one. None of them needs Ray."""

import functools

import pytest
import tiny
import torch
from composer import Callback
from samples import write_folder
from trials import named_rig

from thawtune.trainables.io.checkpoint_names import checkpoint_file
from thawtune.trainables.io.tensor_files import read_tree, tensors_digest
from thawtune.trainables.methods.probe.solver import head_search

TRUNK = {"kept_depth": 0.75, "flips": "all", "colour_jitter": 1, "average_weights": True}
TRUNK |= {"unfreeze_layers_initial": 3, "lr_schedule": "constant", "cooldown_epochs": 1}


def waits_in_an_epoch(rig, waits, on_gpu=True, **factories):
    worker = rig.begin()
    worker.context.factories |= factories
    if not on_gpu:
        worker.context.gpu_cache.disable()
    worker.step()
    waits.clear()
    worker.step()
    return list(waits)


@pytest.fixture(scope="module")
def more_images(tmp_path_factory):
    """Beside `images`: 12 training batches for 4, and 3 validation batches for 1."""
    root = tmp_path_factory.mktemp("more")
    write_folder(root / "train", 32)
    write_folder(root / "val", 16, seed=1)
    return root


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("space", "augment", "on_gpu"),
    [
        pytest.param({}, "flip", True, id="frozen output on the GPU"),
        pytest.param({"optimizer": "sgd"}, "flip", False, id="frozen output from the host"),
        pytest.param({"unfreeze_from_epoch": -1}, "flip", True, id="images on the GPU"),
        pytest.param({"class_weights": "balanced"}, "standard", False, id="images from the host"),
        pytest.param(
            {"head_epoch": 0, "head_mode": "detached", "batch_multiplier": 2}, "strong", True, id="more"
        ),
        pytest.param(TRUNK, "warp", True, id="a trunk"),
    ],
)
def test_no_step_waits_for_the_gpu(images, more_images, tmp_path, gpu, space, augment, on_gpu):
    rigs = [named_rig(data, tmp_path, space, data={"augment": augment}) for data in (images, more_images)]
    with gpu() as waits:
        few, many = (waits_in_an_epoch(rig, waits, on_gpu) for rig in rigs)
    assert few and many == few


def test_for_a_users_callback_each_step_waits_once_for_its_loss(images, more_images, tmp_path, gpu):
    losses = []

    class Reading(Callback):
        def batch_end(self, state, logger):
            losses.append(state.total_loss_dict["loss/train/total"])

    # With cached output it would wait once more, to see that the frozen layers are as they were.
    rigs = [named_rig(data, tmp_path, cache=False) for data in (images, more_images)]
    with gpu() as waits:
        few, many = (waits_in_an_epoch(rig, waits, callbacks=lambda config: [Reading()]) for rig in rigs)
    assert len(many) - len(few) == 12 - 4
    assert len(set(losses)) == 2 * (4 + 12)


def curve(rig, on_gpu=True):
    worker = rig.begin()
    if worker.context.gpu_cache and not on_gpu:
        worker.context.gpu_cache.disable()
    reports = [worker.step() for _ in worker.context.job.plan(rig.config).stages]
    return [loss for report in reports for loss in (report.train_loss, report.metrics["val_loss"])]


@pytest.mark.matrix
@pytest.mark.parametrize(
    "space",
    [
        {"head_epoch": 1, "batch_multiplier": 2},
        {"unfreeze_from_epoch": -1},
        {"probe": True},
        {"probe": "kernel"},
        TRUNK | {"augment": "warp"},
    ],
    ids=["frozen output", "images", "probe", "kernel head", "a trunk"],
)
def test_a_gpu_gives_the_cpus_losses_wherever_the_data_lies(images, tmp_path, gpu, space):
    rig = functools.partial(named_rig, images, tmp_path, space | {"optimizer": "sgd"})
    expected, on_gpu = curve(rig(resources={"gpus": 0})), rig()
    with gpu():
        assert curve(on_gpu) == pytest.approx(expected, rel=1e-2)
        assert curve(on_gpu, on_gpu=False) == pytest.approx(expected, rel=1e-2)


def test_a_gpu_solves_an_approximate_kernel_head_as_the_cpu_does(images, tmp_path, gpu, monkeypatch):
    monkeypatch.setattr(head_search, "CHOSEN_ON", 15)
    monkeypatch.setattr(head_search, "MAX_LANDMARKS", 21)
    rig = functools.partial(named_rig, images, tmp_path, {"probe": "kernel"}, cache=False)
    expected, on_gpu = curve(rig(resources={"gpus": 0})), rig()
    with gpu():
        assert curve(on_gpu) == pytest.approx(expected, rel=2e-2)


@pytest.mark.parametrize("cache", [True, False])
def test_small_data_is_not_read_again(images, tmp_path, gpu, cache, monkeypatch):
    rig = named_rig(images, tmp_path, {"unfreeze_layers_max": 1}, cache=cache)
    with gpu():
        (worker := rig.begin()).step()
        for module in ("data.loaders.loader", "cache.frozen_output"):
            monkeypatch.setattr(f"thawtune.trainables.{module}.prefetched", None)
        monkeypatch.setattr(worker.context.gpu_cache, "_uploaded", None)
        assert worker.step().train_loss > 0


def test_a_users_transform_gets_tensors_on_the_cpu(images, tmp_path, gpu):
    devices = []
    rig = named_rig(images, tmp_path, data={"augment": "standard"})

    def transform(image):
        devices.append(image.device.type)
        return torch.from_numpy(255 - image.numpy())

    with gpu():
        worker = rig.begin()
        worker.context.factories["transform"] = lambda config: transform
        worker.step()
    assert devices == ["cpu"] * 33


def test_a_checkpoint_that_is_written_behind_holds_its_own_epoch(images, tmp_path, gpu):
    rig = named_rig(images, tmp_path, {"unfreeze_from_epoch": -1})
    with gpu():
        worker, weights = rig.begin(writes_behind=True), {}
        for _ in range(3):
            report = worker.step()
            weights[report.checkpoint] = tensors_digest(worker.learner.scored_weights)
            assert not report.files and checkpoint_file(report.checkpoint, "weights") in report.pending
        worker.end()
    assert {
        c: tensors_digest(read_tree(rig.folder, checkpoint_file(c, "weights"))) for c in weights
    } == weights


def test_after_running_out_of_memory_the_gpu_keeps_no_data(images, tmp_path, gpu):
    rig = named_rig(images, tmp_path, {"custom": {"mishap": "memory"}})
    with gpu():
        worker = rig.begin()
        worker.context.factories["callbacks"] = tiny.mishaps
        assert worker.attempt().kind == "memory"
        (reader, *_) = worker.context.readers.values()
        assert worker.context.gpu_cache.table(reader, [reader.table["pixels"]]) is None


def test_strong_augmentation_runs_on_the_gpu_and_a_trial_repeats(images, tmp_path, gpu, monkeypatch):
    monkeypatch.setattr("torchvision.transforms.v2.RandAugment", None)  # which takes one image at a time
    rigs = [
        named_rig(images, tmp_path, {"unfreeze_from_epoch": -1}, data={"augment": "strong"}) for _ in range(2)
    ]
    with gpu():
        first, second = map(curve, rigs)
    assert first == second and torch.backends.cudnn.deterministic and not torch.backends.cudnn.benchmark
