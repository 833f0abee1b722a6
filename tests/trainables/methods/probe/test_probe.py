import math

import numpy as np
import pytest
import torch
from PIL import Image
from records import trial_with
from samples import write_folder
from sklearn.linear_model import LogisticRegression
from torch.nn import functional
from trials import Rig

from thawtune.search.store.stored_scores import checkpoint_scores
from thawtune.search.strategies.symmetries import harmless_flips
from thawtune.trainables.methods.probe import linear_model


def test_the_solver_agrees_with_scikit_learn(monkeypatch):
    monkeypatch.setattr(linear_model, "_PENALTIES", (0.2,) * 3)
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(90) // 30
    features = 50 + 7 * (torch.randn(90, 6, generator=generator) + torch.eye(3, 6)[labels])
    weight, bias, _ = linear_model.LogisticRegression(features, labels, torch.ones(3)).solve()
    scale = (features - features.mean(0)).square().sum(1).mean().sqrt()
    scaled = ((features - features.mean(0)) / scale).numpy()
    expected = LogisticRegression(C=1 / 0.2, tol=1e-8).fit(scaled, labels).predict_proba(scaled)
    assert (features @ weight.T + bias).softmax(1).numpy() == pytest.approx(expected, abs=2e-3)


def test_one_image_of_each_class_is_enough():
    weight, bias, _ = linear_model.LogisticRegression(torch.eye(3), torch.arange(3), torch.ones(3)).solve()
    assert (weight.T + bias).argmax(1).tolist() == [0, 1, 2]


@pytest.mark.thorough
def test_a_classifier_without_a_bias_is_solved_without_one():
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(90) // 30
    features = 50 + 7 * torch.randn(90, 6, generator=generator) + 40 * torch.eye(3, 6)[labels]
    features += torch.tensor([200.0, 0, -30, 0, 0, 0])  # which a weight that counts on a bias cannot bear
    weight, bias, loss = linear_model.LogisticRegression(
        features, labels, torch.ones(3), has_bias=False
    ).solve()
    assert not bias.any() and (features @ weight.T).argmax(1).tolist() == labels.tolist()
    assert float(torch.nn.functional.cross_entropy(features @ weight.T, labels)) == pytest.approx(
        loss, abs=1e-4
    )


def test_a_model_without_a_bias_is_probed(images, tmp_path):
    metrics = Rig(images, tmp_path, {"probe": True}, model="tiny:unbiased").begin().step().metrics
    assert metrics["val_loss"] < 0.9 * math.log(3)


def test_without_a_bias_features_far_from_zero_are_solved_as_well_as_with_one():
    generator = torch.Generator().manual_seed(0)
    labels = torch.arange(600) // 150
    centres = torch.randn(4, 16, generator=generator) / 2 + 30 * torch.rand(16, generator=generator)
    features = centres[labels] + torch.randn(600, 16, generator=generator)
    train, val = slice(0, None, 2), slice(1, None, 2)
    weight, bias, _ = linear_model.LogisticRegression(features[train], labels[train], torch.ones(4)).solve()
    with_bias = functional.cross_entropy(features[val] @ weight.T + bias, labels[val])
    weight, _, _ = linear_model.LogisticRegression(
        features[train], labels[train], torch.ones(4), has_bias=False
    ).solve()
    assert functional.cross_entropy(features[val] @ weight.T, labels[val]) < 1.1 * with_bias


def test_copies_are_held_out_together_so_they_do_not_make_a_probe_sure_of_arbitrary_labels():
    features = torch.randn(40, 60, generator=torch.Generator().manual_seed(0)).repeat_interleave(3, 0)
    labels, groups = torch.arange(120) // 60, [str(row // 3) for row in range(120)]
    solver = linear_model.LogisticRegression(features, labels, torch.ones(2), groups)
    right = torch.cat([logits.argmax(1) == labels[rows] for rows, logits in solver.out_of_fold()])
    assert len(right) == 120 and right.float().mean() < 0.7
    assert solver.penalty > linear_model.LogisticRegression(features, labels, torch.ones(2)).penalty


@pytest.mark.parametrize("cache", [True, False])
def test_a_probe_keeps_to_the_microbatch_that_running_out_of_memory_has_left_it(images, tmp_path, cache):
    rig = Rig(images, tmp_path, {"probe": True}, model="tiny:cramped", cache=cache)
    assert rig.begin().attempt().kind == "memory"
    assert rig.begin(microbatch=4).step().metrics["val_accuracy"] > 0.5


def test_a_probe_changes_the_classifier_alone_and_needs_no_cache(images, tmp_path):
    workers = [Rig(images, tmp_path, {"probe": True}, cache=cache).begin() for cache in (True, False)]
    cached, plain = (worker.step() for worker in workers)
    assert workers[0].learner.checkpoint_parts()["weights"].keys() == {"fc.weight", "fc.bias"}
    assert cached.metrics == pytest.approx(plain.metrics, abs=0.02)
    assert cached.metrics["val_accuracy"] > 0.5


def write_sides(root):
    """The classes are each other's mirror images."""
    rng = np.random.default_rng(0)
    for name, step in (("left", 1), ("right", -1)):
        (root / name).mkdir(parents=True)
        for index in range(60):
            pixels = rng.integers(0, 40, (16, 16, 3)) + np.linspace(0, 200, 16)[None, ::step, None]
            Image.fromarray(pixels.astype(np.uint8)).save(root / name / f"{index}.png")
    return root


@pytest.mark.matrix
@pytest.mark.parametrize(
    ("write", "harm"), [(write_sides, True), (lambda root: write_folder(root, 40), False)]
)
def test_a_probe_finds_out_whether_mirroring_changes_the_class(tmp_path, write, harm):
    rig = Rig(write(tmp_path / "images"), tmp_path, {"probe": "kernel"})
    report = rig.begin(checks={"symmetries"}).step()
    trial = trial_with(0, [0.5])
    trial = trial.changed(history=(trial.best.model_copy(update={"metrics": report.metrics}),))
    assert (harmless_flips([trial], len(rig.job.catalog.splits["val"])) == "none") is harm


@pytest.mark.parametrize("space", [{"augment": "flip"}, {"augment": "standard"}])
def test_a_refit_sees_each_image_once_with_its_own_label_and_has_no_score(images, tmp_path, space):
    rig = Rig(images, tmp_path, space)
    report = (worker := rig.begin(with_val=True)).step()
    assert report.metrics == {} and not [name for name in report.files if ".val." in name]
    inputs = worker.learner.inputs
    parts = [feed([np.arange(len(feed.reader.split))], None) for feed in inputs.images("train")]
    expected = torch.cat([next(part)[1] for part in parts])
    labels = np.concatenate([rig.job.catalog.splits[split].labels for split in ("train", "val")])
    loader, seen = inputs.loader("train", 7), []
    loader._order = loader.reader.shuffle(np.arange(51), np.random.default_rng(0))
    for batch, given in loader:
        assert torch.equal(batch, expected[loader.ids]) and given.tolist() == labels[loader.ids].tolist()
        seen += loader.ids.tolist()
    assert sorted(seen) == list(range(51)) != seen


def test_a_linear_probes_refit_is_solved_on_each_image_once_and_has_no_score(images, tmp_path):
    rig = Rig(images, tmp_path, {"probe": True})
    report = rig.begin(with_val=True).step()
    assert report.metrics == {} and not [name for name in report.files if ".val." in name]
    folds = checkpoint_scores(rig.folder, report.checkpoint, "folds")
    labels = np.concatenate([rig.job.catalog.splits[split].labels for split in ("train", "val")])
    assert sorted(folds.ids) == list(range(51)) and folds.labels.tolist() == labels[folds.ids].tolist()


def test_a_refit_trains_on_cached_output_as_on_images_and_resumes_exactly(images, tmp_path):
    def losses(rig, checkpoints=()):
        worker = rig.begin(checkpoints, with_val=True)
        return [worker.step() for _ in range(len(checkpoints), 3)]

    rig, uncached = Rig(images, tmp_path), Rig(images, tmp_path, cache=False)
    whole = losses(rig)
    assert [r.train_loss for r in whole] == pytest.approx([r.train_loss for r in losses(uncached)], abs=1e-4)
    assert losses(rig, [whole[0].checkpoint])[-1].train_loss == whole[-1].train_loss
    assert whole[0].train_loss != rig.train()[0][0].train_loss
