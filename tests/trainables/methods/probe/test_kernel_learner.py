import pytest
from samples import write_folder
from trials import Rig, differing

from thawtune.trainables.inner_layers.stored_head import split_off_kernel_head
from thawtune.trainables.io.checkpoint_names import checkpoint_file
from thawtune.trainables.io.tensor_files import read_tree
from thawtune.trainables.methods.probe import feature_reader, tap_pass
from thawtune.trainables.methods.probe.solver import head_search
from thawtune.trainables.problems.registry import read_scores_file

NAMED = {"model": "test_resnet", "weights": "none"}


@pytest.fixture
def passes(monkeypatch):
    """The number of images in each forward pass for features."""
    counts = []
    tap_features = tap_pass.tap_features

    def counting(network, images, taps):
        counts.append(len(images))
        return tap_features(network, images, taps)

    monkeypatch.setattr(tap_pass, "tap_features", counting)
    return counts


def test_the_plain_classifier_beside_the_head_is_that_of_a_linear_probe(images, tmp_path):
    linear = Rig(images, tmp_path, {"probe": True}, **NAMED).begin().step()
    kernel = Rig(images, tmp_path, {"probe": "kernel"}, **NAMED).begin().step()
    assert kernel.metrics["plain_loss"] == pytest.approx(linear.metrics["val_loss"], abs=0.01)
    assert "kernel on" in kernel.kernel_head and linear.kernel_head is None


def test_a_probe_is_judged_on_all_labelled_images_but_learns_nothing_from_the_validation_images(tmp_path):
    reports = []
    for seed in (1, 2):
        write_folder(tmp_path / f"{seed}/train", 11, seed=0)
        write_folder(tmp_path / f"{seed}/val", 6, seed=seed)
        rig = Rig(tmp_path / str(seed), tmp_path, {"probe": "kernel"}, **NAMED)
        report = rig.begin().step()
        folds = read_scores_file(rig.folder, checkpoint_file(report.checkpoint, "folds"))
        assert folds.ids.tolist() == list(range(51))
        assert report.metrics["held_out_loss"] == folds.metric("loss")
        assert folds.loss[33:].mean() == pytest.approx(report.metrics["val_loss"])
        _, head = split_off_kernel_head(read_tree(rig.folder, checkpoint_file(report.checkpoint, "weights")))
        reports.append((head.spec, head.tensors["weight"].tolist()))
    assert reports[0] == reports[1]


def test_a_refit_needs_no_forward_pass_and_the_cache_changes_nothing(images, tmp_path, passes):
    rig = Rig(images, tmp_path, {"probe": "kernel"}, seed=41, **NAMED)
    cached = rig.begin().step()
    assert sum(passes) == 51
    refit = rig.begin(with_val=True).step()
    assert sum(passes) == 51 and refit.metrics == {}
    assert len(read_scores_file(rig.folder, checkpoint_file(refit.checkpoint, "folds")).ids) == 51
    uncached = Rig(images, tmp_path, {"probe": "kernel"}, seed=41, cache=False, **NAMED).begin().step()
    assert uncached.metrics == pytest.approx(cached.metrics, abs=1e-3)


def test_a_large_split_is_passed_through_the_network_once(images, tmp_path, monkeypatch, passes):
    monkeypatch.setattr(head_search, "CHOSEN_ON", 12)
    monkeypatch.setattr(head_search, "MAX_LANDMARKS", 15)
    monkeypatch.setattr(feature_reader, "MAX_LANDMARKS", 15)
    report = Rig(images, tmp_path, {"probe": "kernel"}, model="tiny:colours").begin().step()
    assert sum(passes) == 51 and report.metrics["val_accuracy"] > 0.8 < report.metrics["plain_accuracy"]


def test_inner_keeps_to_a_linear_head(images, tmp_path):
    assert Rig(images, tmp_path, {"probe": "inner"}).begin().step().kernel_head.startswith("a linear")


def test_it_keeps_to_the_microbatch_that_running_out_of_memory_has_left_it(images, tmp_path):
    rig = Rig(images, tmp_path, {"probe": "kernel"}, model="tiny:cramped")
    assert rig.begin().attempt().kind == "memory"
    assert rig.begin(microbatch=4).step().metrics["val_accuracy"] > 0.5


def test_tuning_can_start_from_the_solved_classifier_without_another_forward_pass(images, tmp_path, passes):
    probe = Rig(images, tmp_path, {"probe": "kernel"}, seed=42, **NAMED).begin().step()
    passes.clear()
    space = {"lr": 1e-9, "unfreeze_layers_max": 1}
    solved = Rig(images, tmp_path, space | {"start_solved": True}, seed=42, **NAMED).begin().step()
    random = Rig(images, tmp_path, space, seed=42, **NAMED).begin().step()
    assert solved.metrics["val_loss"] == pytest.approx(probe.metrics["plain_loss"], abs=1e-3)
    assert solved.metrics["val_loss"] < random.metrics["val_loss"] - 0.1 and not passes


def test_a_trial_that_starts_solved_resumes_exactly(images, tmp_path):
    rig = Rig(images, tmp_path, {"start_solved": True})
    whole = rig.train()
    assert not differing(rig.train([whole[0][0].checkpoint])[-1][1], whole[-1][1])
