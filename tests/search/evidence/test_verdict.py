import numpy as np
import pytest
from records import GOAL, trial_with

from thawtune.search.analysis.baseline import baseline_of
from thawtune.search.evidence.sampling_error import sampling_error
from thawtune.search.store.image_list import ImageList, ListedImage
from thawtune.search.store.records import Goal
from thawtune.search.store.stored_scores import read_scores
from thawtune.search.strategies.fit.verdict import compare_steps
from thawtune.search.strategies.sweep.verdict import compare_with_recipes
from thawtune.trainables.io.checkpoint_names import checkpoint_file
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.problems.class_scores import ClassScores
from thawtune.trainables.problems.multiclass import Multiclass
from thawtune.trainables.problems.multilabel import Multilabel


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
    assert other.startswith("On the test images, full scores 0.1500 higher than plain")


def test_the_verdict_names_a_recipe_that_failed_before_it_claims_anything(tmp_path):
    failed, searched = trial_with(0, [0.8], "failed", recipe="full"), trial_with(2, [0.9])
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
    assert margin == pytest.approx(
        1.0 if recordings == 2 else 1.96 * (0.9 * 0.1 / recordings) ** 0.5, rel=0.1
    )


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


def test_the_verdict_names_a_recipe_that_never_began_and_one_that_was_cut_short(tmp_path):
    trials = [trial_with(0, [0.5], "interrupted", recipe="plain"), trial_with(2, [0.9])]
    sentences = compare_with_recipes(trials, GOAL, Folder(tmp_path), ["plain", "full"]).sentences
    assert sentences[0] == "The recipe 'full' has not begun, so this verdict leaves it out."
    assert "the best remaining recipe (plain)" in sentences[1]
    assert sentences[-1].startswith("Trial 0 (plain) has not run to its end")


def test_the_verdict_says_so_when_the_metric_never_varies(tmp_path):
    trials = [trial_with(number, [1.0, 1.0]) for number in range(3)]
    (sentence,) = compare_with_recipes(trials, GOAL, Folder(tmp_path)).sentences
    assert sentence.startswith("val_accuracy is 1.0000 in every epoch of every trial")
    assert not compare_with_recipes([*trials, trial_with(3, [0.9])], GOAL, Folder(tmp_path)).sentences


def perfect_fit(folder, groups, test=None):
    """Return the verdict on a probe that is right on 400 validation images."""
    ids = np.arange(400)
    names = ids * groups // 400
    ImageList([ListedImage(f"{i}.jpg", str(i), "a", "train", "val", str(names[i]), True) for i in ids]).store(
        folder
    )
    trial = trial_with(0, [1.0], role="probe")
    scores = ClassScores.of(ids, ids // 200, np.eye(2)[ids // 200])
    scores.write(folder, checkpoint_file(trial.best.checkpoint, "val"))
    return compare_steps([trial], GOAL, folder, False, True, test)


def test_a_perfect_score_on_eight_clips_promises_nothing_and_on_twenty_little(tmp_path):
    verdict = perfect_fit(Folder(tmp_path), 8)
    assert verdict.estimate is None and "count as only 8 unrelated ones" in verdict.sentences[-1]
    assert verdict.contenders[0].error == 3 / 8
    assert perfect_fit(Folder(tmp_path), 20).estimate == pytest.approx((1, 0.85, 1))


@pytest.mark.parametrize(("tested", "is_outside"), [(0.7, True), (0.9, False)])
def test_the_verdict_says_so_when_the_test_score_lies_outside_the_interval(tmp_path, tested, is_outside):
    last = perfect_fit(Folder(tmp_path), 20, {"test_accuracy": tested}).sentences[-1]
    assert last.startswith("The test score of 0.700 lies outside") == is_outside


def baseline_for(folder, problem, metric, labels, logits):
    trial = trial_with(0, [0.5]).changed(goal=Goal(metric=metric, maximise=True))
    trial = trial.changed(history=(trial.history[0].model_copy(update={"metrics": {metric: 0.5}}),))
    scores = problem.score(np.arange(len(labels)), labels, logits)
    scores.write(folder, checkpoint_file(trial.best.checkpoint, "val"))
    return baseline_of(trial, problem, folder)


@pytest.mark.matrix
@pytest.mark.parametrize(("signal", "is_beaten"), [(0, False), (1, True)])
def test_random_answers_on_rare_tags_do_not_beat_the_baseline(tmp_path, signal, is_beaten):
    rng = np.random.default_rng(0)
    labels = (rng.random((300, 100)) < 0.01).astype(np.float32)
    problem = Multilabel(classes=list(map(str, range(100))), rarest_first=list(range(100)))
    logits = rng.normal(size=labels.shape) + signal * labels
    baseline = baseline_for(Folder(tmp_path), problem, "val_map", labels, logits)
    assert baseline.is_beaten == is_beaten and baseline.sentence.startswith("Guessing at random scores 0.02")


def test_nor_do_random_classes_by_their_macro_f1(tmp_path):
    rng = np.random.default_rng(0)
    problem = Multiclass(classes=list("abcdefghij"))
    labels, logits = rng.integers(10, size=500), rng.normal(size=(500, 10))
    baseline = baseline_for(Folder(tmp_path), problem, "val_macro_f1", labels, logits)
    assert not baseline.is_beaten and baseline.value == pytest.approx(0.1, abs=0.01)
