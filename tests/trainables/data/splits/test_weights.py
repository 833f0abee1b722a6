"""A sample's score is that of the data that it was drawn from."""

import numpy as np
import pytest
from catalogs import catalog_of
from samples import settings, write_folder
from sklearn.metrics import average_precision_score, f1_score

import thawtune
from thawtune.trainables.problems.class_scores import ClassScores
from thawtune.trainables.problems.tag_scores import TagScores

RARE = [f"rare {number}" for number in range(12)]


@pytest.fixture(scope="module")
def long_tail(tmp_path_factory):
    """In each split, five sixths of the images are of one class."""
    root = tmp_path_factory.mktemp("long tail")
    for seed, split in enumerate(("train", "test")):
        write_folder(root / split, (300, *[5] * 12), seed, classes=["common", *RARE])
    return root


@pytest.mark.matrix
@pytest.mark.parametrize("keys", [{"sample": 40}, {"val_limit": 20}], ids=["sample", "val_limit"])
def test_always_answering_the_common_class_scores_its_share_of_the_whole(long_tail, keys):
    catalog = catalog_of(long_tail, **keys)
    assert np.mean(catalog.splits["val"].labels == 0) < 0.6 and "weigh each image" in catalog.split_notes[-1]
    for name in ("val", "test"):
        split = catalog.splits[name]
        scores = split.score(catalog.problem, np.arange(len(split)), np.eye(13)[[0] * len(split)])
        assert scores.metric("accuracy") == pytest.approx(5 / 6)


def test_a_split_that_is_in_proportion_has_no_weights(long_tail):
    assert [split.weights for split in catalog_of(long_tail).splits.values()] == [None] * 3


@pytest.mark.matrix
@pytest.mark.parametrize(
    "space", [{"probe": "kernel"}, {"probe": True}, {}], ids=["kernel", "probe", "tuned"]
)
def test_a_sampled_test_score_is_near_that_of_the_whole_split(long_tail, tmp_path, inline, space):
    values = settings(long_tail, space, data={"sample": 60})
    results = thawtune.run(values, tmp_path, quiet=True)
    model = results.best_model()
    whole = model.evaluate(long_tail, "test")["accuracy"]
    assert whole > 0.7 and results.best_trial.test["test_accuracy"] == pytest.approx(whole, abs=0.06)
    assert results.baseline().value == pytest.approx(5 / 6)
    sampled = model.evaluate(long_tail, "test", overrides=["data.sample=60"])
    assert sampled["accuracy"] == pytest.approx(whole, abs=0.06)


def test_weighted_metrics_are_scikit_learns():
    rng = np.random.default_rng(0)
    ids, weights, logits = np.arange(80), rng.uniform(0.1, 3, 80), rng.normal(size=(80, 4)).round(1)
    classes, tags = rng.integers(4, size=80), (rng.random((80, 4)) < 0.3).astype(np.float32)
    of_classes = ClassScores(**ClassScores.of(ids, classes, logits).arrays(), weights=weights)
    of_tags = TagScores(**TagScores.of(ids, tags, logits).arrays(), weights=weights)
    macro = {"average": "macro", "sample_weight": weights}
    assert of_classes.metric("macro_f1") == pytest.approx(f1_score(classes, logits.argmax(1), **macro))
    assert of_tags.metric("macro_f1") == pytest.approx(f1_score(tags, logits >= 0, **macro))
    assert of_tags.metric("map") == pytest.approx(average_precision_score(tags, logits, **macro))
