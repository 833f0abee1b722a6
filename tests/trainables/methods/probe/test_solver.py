import numpy as np
import pytest
import torch

from thawtune.trainables.inner_layers.stored_head import split_off_kernel_head
from thawtune.trainables.inner_layers.taps import Tap
from thawtune.trainables.methods.probe.solver import head_search
from thawtune.trainables.methods.probe.solver.examples import ClassExamples

TAPS = [Tap(module=name, positions=1, channels=8) for name in ("early", "middle", "late")]


def noise(count, seed):
    generator = torch.Generator().manual_seed(seed)
    return {tap: torch.randn(count, 8, generator=generator) for tap in TAPS}


def solved(features, labels, groups=None, class_weights=None, reads=None, **options):
    def read(ids, taps):
        if reads is not None:
            reads.extend(ids.tolist())
        return ids, [features[tap][ids] for tap in taps]

    weights = torch.ones(labels.max() + 1) if class_weights is None else class_weights
    return head_search.solve_kernel_head(
        read, TAPS, ClassExamples(labels, groups or [""] * len(labels), weights), **options
    )


def predicted(head, features):
    _, stored = split_off_kernel_head(head.as_weights())
    return stored.module().logits([features[tap] for tap in stored.spec.taps]).argmax(1).numpy()


def held_out_accuracy(found, labels):
    return (found.held_out_logits.argmax(1).numpy() == labels[found.held_out_ids]).mean()


def same_signs(features):
    """A class that no linear head can tell, in the middle layer."""
    middle = features[TAPS[1]]
    middle[:, 2:] *= 0.1
    return (middle[:, 0] * middle[:, 1] > 0).long().numpy()


def test_it_reads_the_layer_that_tells_the_classes_with_the_kernel_that_they_need():
    train, new = noise(300, 0), noise(300, 1)
    labels, new_labels = same_signs(train), same_signs(new)
    head = solved(train, labels).head
    assert head.spec.kernel == "quadratic" and TAPS[1] in head.spec.taps
    assert (predicted(head, new) == new_labels).mean() > 0.9
    linear = solved(train, labels, kernels=["linear"]).head
    assert "products" not in linear.tensors and (predicted(linear, new) == new_labels).mean() < 0.65


@pytest.mark.parametrize("kernel", ["linear", "quadratic"])
def test_it_joins_layers_that_each_tell_a_part_and_its_held_out_scores_are_honest(kernel):
    def labelled(features):
        return (2 * (features[TAPS[0]][:, 0] > 0) + (features[TAPS[2]][:, 0] > 0)).numpy()

    train, new = noise(400, 0), noise(2000, 1)
    found = solved(train, labelled(train), kernels=[kernel])
    assert found.head.spec.taps == (TAPS[0], TAPS[2])
    accuracy = (predicted(found.head, new) == labelled(new)).mean()
    assert accuracy > 0.75 and held_out_accuracy(found, labelled(train)) == pytest.approx(accuracy, abs=0.04)
    assert float(found.held_out_logits.softmax(1).amax(1).mean()) == pytest.approx(accuracy, abs=0.05)


@pytest.mark.parametrize("landmarks", [3000, 150])
def test_copies_with_arbitrary_labels_are_held_out_together(monkeypatch, landmarks):
    monkeypatch.setattr(head_search, "MAX_LANDMARKS", landmarks)
    monkeypatch.setattr(head_search, "CHOSEN_ON", min(landmarks, 300))
    features = {tap: values.repeat_interleave(5, 0) for tap, values in noise(60, 0).items()}
    labels = np.arange(300) // 150
    groups = [str(place // 5) for place in range(300)]
    assert held_out_accuracy(solved(features, labels, groups), labels) < 0.75
    assert held_out_accuracy(solved(features, labels), labels) > 0.95


def test_past_the_landmarks_every_image_is_read_once_and_counts(monkeypatch):
    monkeypatch.setattr(head_search, "CHOSEN_ON", 100)
    monkeypatch.setattr(head_search, "MAX_LANDMARKS", 150)
    train, new = noise(3000, 0), noise(3000, 1)
    labels, new_labels = same_signs(train), same_signs(new)
    labels[::4] = 1 - labels[::4]  # wrong labels, which only many images outweigh
    reads = []
    found = solved(train, labels, reads=reads)
    head = found.head
    assert sorted(reads) == list(range(3000)) and len(found.fit.solution.coefficients) == 150
    few = solved({tap: values[:150] for tap, values in train.items()}, labels[:150]).head
    assert (predicted(head, new) != new_labels).mean() < 0.7 * (predicted(few, new) != new_labels).mean()


def test_class_weights_find_a_rare_class():
    train = noise(600, 0)
    labels = (np.arange(600) >= 570).astype(int)
    train[TAPS[2]][570:, 0] += 1.5

    def recall(class_weights):
        found = solved(train, labels, class_weights=class_weights)
        return float(found.held_out_logits[570:].argmax(1).float().mean())

    assert recall(torch.tensor([300 / 570, 10.0])) > 0.6 > 0.3 > recall(None)


@pytest.mark.parametrize(
    ("labels", "groups"),
    [([0, 1, 2], None), ([0, 0, 1, 1], ["a", "a", "b", "b"]), ([0, 0, 2, 2], None)],
    ids=["one image a class", "one group a class", "a class without images"],
)
def test_very_few_images_still_give_a_head_that_knows_them(labels, groups):
    features = {tap: values[labels] for tap, values in noise(3, 0).items()}
    assert predicted(solved(features, np.array(labels), groups).head, features).tolist() == labels


def test_features_that_are_not_finite_are_an_error():
    features = noise(20, 0)
    features[TAPS[0]][3, 3] = torch.nan
    with pytest.raises(FloatingPointError):
        solved(features, np.arange(20) % 2)
