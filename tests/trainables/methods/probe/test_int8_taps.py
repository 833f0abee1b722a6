"""Features in int8 serve only the images that a kernel head is not judged on."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from samples import write_folder
from trials import named_rig

from thawtune.trainables.io.checkpoint_names import checkpoint_file
from thawtune.trainables.io.tensor_files import read_tree
from thawtune.trainables.methods.probe import feature_reader, int8_cost, int8_taps
from thawtune.trainables.methods.probe.solved_classifier import SolvedClassifier
from thawtune.trainables.methods.probe.solver import head_search, limits


@pytest.fixture(scope="module")
def many(tmp_path_factory):
    root = tmp_path_factory.mktemp("many")
    write_folder(root / "train", 60, tint=40)
    write_folder(root / "val", 20, seed=1, tint=40)
    return root


@pytest.fixture
def in_int8(monkeypatch):
    """Makes int8 seem to pay, past 45 landmarks. Yields the sizes of the batches that it has computed."""
    monkeypatch.setattr(head_search, "CHOSEN_ON", 30)
    monkeypatch.setattr(head_search, "MAX_LANDMARKS", 45)
    monkeypatch.setattr(feature_reader, "seconds_in_int8", lambda info, seconds: 0)
    sizes = []
    compute = int8_taps.Int8Taps.__call__
    monkeypatch.setattr(
        int8_taps.Int8Taps, "__call__", lambda taps, x: sizes.append(len(x)) or compute(taps, x)
    )
    return sizes


def probe(data, folder, precision):
    settings = {"resources": {"gpus": 0}, "cache": False, "precision": precision, "data": {"image_size": 32}}
    rig = named_rig(data, folder, {"probe": "kernel"}, **settings)
    worker = rig.begin()
    return rig, worker, worker.step()


def test_the_landmarks_and_the_validation_images_keep_the_features_of_the_export(many, tmp_path, in_int8):
    _, _, exact = probe(many, tmp_path, "fp32")
    assert not in_int8
    rig, worker, report = probe(many, tmp_path, "auto")
    assert sum(in_int8) == 180 - 45
    assert report.metrics["val_accuracy"] >= exact.metrics["val_accuracy"] - 0.1
    stored = read_tree(rig.folder, checkpoint_file(report.checkpoint, "weights"))
    worker.learner.restore(1, stored, None)
    feed = worker.context.images("val", rig.job.sweep.input_spec(rig.config))
    ((ids, images),) = feed([np.arange(60)], None)
    with torch.no_grad(), worker.context.numerics.autocast():
        logits = worker.learner._logits(images).numpy()
    scores = rig.job.catalog.problem.score(ids, feed.reader.split.labels, logits)
    assert scores.metric("loss") == pytest.approx(report.metrics["val_loss"], rel=0.02)


def test_a_network_that_int8_would_change_stays_in_pytorch(many, tmp_path, in_int8, monkeypatch):
    monkeypatch.setattr(int8_taps, "_MIN_COSINE", 1.0)
    assert probe(many, tmp_path, "auto")[2].metrics["val_accuracy"] > 0.5 and not in_int8


def test_the_set_up_of_int8_pays_only_for_a_long_pass():
    info = SimpleNamespace(name="a/vit", parameters=22e6, layers=SimpleNamespace(has_batch_norm=False))
    assert int8_cost.seconds_in_int8(info, 5) > 5 and int8_cost.seconds_in_int8(info, 100) < 100


@pytest.mark.parametrize("space", [{"probe": True}, {"probe": "kernel"}, {"start_solved": True}])
def test_a_classifier_is_solved_on_a_bounded_sample(many, tmp_path, monkeypatch, space):
    rig = named_rig(many, tmp_path, space, resources={"gpus": 0})
    monkeypatch.setattr(limits, "_CLASSIFIER_VALUES", 30 * 96)  # the classifier's input has 96
    solved_on = []
    solve = SolvedClassifier.__init__

    def spy(classifier, context, info, network, split, ids, *rest):
        solved_on.append(np.bincount(split.labels[ids]).tolist())
        solve(classifier, context, info, network, split, ids, *rest)

    monkeypatch.setattr(SolvedClassifier, "__init__", spy)
    rig.begin().step()
    assert solved_on == [[10, 10, 10]]
