import numpy as np
import pytest
from records import GOAL, trial_with

from thawtune.search.analysis.baseline import baseline_of
from thawtune.search.analysis.verdict import compare_steps, compare_with_recipes
from thawtune.search.evidence.sampling_error import sampling_error
from thawtune.search.store.image_list import ImageList, ListedImage
from thawtune.search.store.stored_scores import read_scores
from thawtune.trainables.io.checkpoint_names import checkpoint_file
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.problems.class_scores import ClassScores
from thawtune.trainables.problems.multiclass import Multiclass


@pytest.mark.parametrize(
    ("right", "words"),
    [
        (range(10, 312), "beats the best recipe (plain) by 0.0050. That is within noise"),
        (range(340), "beats the best recipe (plain) by 0.1000. That is more than noise"),
        (range(260), "trails the best recipe (plain) by 0.1000. That is more than noise"),
        (range(100, 400), "ties with the best recipe"),
    ],
)
def test_the_verdict_weighs_the_lead_against_sampling_error(tmp_path, right, words):
    folder, trials, ids = Folder(tmp_path), [], np.arange(400)
    for number, (hits, recipe) in enumerate(((range(300), "plain"), (right, None))):
        is_right = np.isin(ids, hits)
        scores = ClassScores.of(ids, np.zeros(400, int), np.stack([is_right, ~is_right], 1).astype(float))
        trials.append(trial_with(number, [is_right.mean()], recipe=recipe))
        scores.write(folder, checkpoint_file(trials[-1].best.checkpoint, "val"))
    verdict = compare_with_recipes(trials, GOAL, folder)
    assert words in verdict.sentences[0] and "optimistic" in verdict.sentences[1]
    (recipe,) = (contender for contender in verdict.contenders if contender.trial.recipe)
    assert recipe.error == pytest.approx(1.96 * (0.75 * 0.25 / 400) ** 0.5, rel=0.1)


def test_the_verdict_does_not_call_the_validation_images_choice_the_best_on_test(tmp_path):
    scores = (("plain", 0.8, 0.6), ("full", 0.7, 0.75), (None, 0.9, 0.7))
    trials = [
        trial_with(number, [value], recipe=recipe, test={"test_accuracy": test})
        for number, (recipe, value, test) in enumerate(scores)
    ]
    _, on_test, other = compare_with_recipes(trials, GOAL, Folder(tmp_path)).sentences
    assert "beats the recipe that was best on validation (plain) by 0.1000" in on_test
    assert other.startswith("Another recipe (full) is ahead of that one there by 0.1500")


def test_the_verdict_names_a_recipe_that_failed_before_it_claims_anything(tmp_path):
    failed, searched = trial_with(0, [0.9], "failed", recipe="full"), trial_with(2, [0.9])
    missing = "Trial 0 (full) failed, so this verdict leaves it out."
    trials = [failed, trial_with(1, [0.5], recipe="plain"), searched]
    first, second, _ = compare_with_recipes(trials, GOAL, Folder(tmp_path)).sentences
    assert first == missing and "beats the best remaining recipe (plain)" in second
    assert compare_with_recipes([failed, searched], GOAL, Folder(tmp_path)).sentences == [missing]


@pytest.mark.parametrize(("recordings", "is_beaten"), [(2, False), (50, True)])
def test_frames_of_one_recording_count_as_one_piece_of_evidence(tmp_path, recordings, is_beaten):
    folder, ids = Folder(tmp_path), np.arange(200)
    labels, groups = ids // 100, ids * recordings // 200
    images = [
        ListedImage(f"{i}.jpg", str(i), str(labels[i]), "train", "val", str(groups[i]), True) for i in ids
    ]
    ImageList(images).store(folder)
    predicted = np.where(ids < 20, 1, labels)
    trial = trial_with(0, [0.9])
    ClassScores.of(ids, labels, np.eye(2)[predicted]).write(
        folder, checkpoint_file(trial.best.checkpoint, "val")
    )
    assert baseline_of(trial, Multiclass(classes=["a", "b"]), folder).is_beaten == is_beaten
    margin = sampling_error("accuracy", read_scores(folder, trial, "val"))
    assert margin == pytest.approx(1.96 * (0.9 * 0.1 / recordings) ** 0.5, rel=0.1)


@pytest.mark.parametrize(
    ("later", "is_running", "words"),
    [
        ([], False, "The fit ended before the fine-tuning began."),
        ([], True, "The fine-tuning has no result yet."),
        ([trial_with(1, [], "interrupted", recipe="deep")], False, "No trial of the fine-tuning has"),
    ],
)
def test_a_fits_verdict_says_why_a_step_has_no_score(tmp_path, later, is_running, words):
    trials = [trial_with(0, [0.9], role="probe"), *later]
    (sentence,) = compare_steps(trials, GOAL, Folder(tmp_path), is_running, has_all_steps=False).sentences
    assert sentence.startswith(words)


def test_a_fit_of_probes_alone_misses_no_step_and_its_verdict_prints_in_a_line(tmp_path):
    trials = [trial_with(0, [0.9], role="probe")]
    verdict = compare_steps(trials, GOAL, Folder(tmp_path), is_running=False, has_all_steps=True)
    assert repr(verdict) == "<best probe: 0.9000>"
