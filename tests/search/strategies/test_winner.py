"""The choice of a fit's winner and the estimate for it, on made-up logits."""

from types import SimpleNamespace

import numpy as np
import pytest
from records import GOAL, trial_with

from thawtune.search.evidence.estimate import estimate_for_new_images
from thawtune.search.store.ranking import ranked
from thawtune.search.store.records import Branch
from thawtune.search.store.stored_scores import read_scores
from thawtune.search.strategies.fit.winner import WinnerChooser
from thawtune.search.strategies.portfolio.choose_winner import ChooseWinner
from thawtune.trainables.data.loaders.split import Split
from thawtune.trainables.io.checkpoint_names import checkpoint_file
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.problems.class_scores import ClassScores
from thawtune.trainables.problems.multiclass import Multiclass

TRAIN, VAL = 600, 300
LABELS = np.arange(TRAIN + VAL) % 2


def logits(skill, seed):
    """Calibrated logits of a model whose accuracy is the normal distribution's at `skill`."""
    margin = 2 * skill * (skill + np.random.default_rng(seed).normal(size=len(LABELS)))
    return np.eye(2)[LABELS] * margin[:, None]


def with_more_right(outputs, count):
    """Mend the validation mistakes that were nearest to being right."""
    outputs = outputs.copy()
    margins = outputs.sum(1)
    mistakes = [place for place in np.argsort(-margins) if place >= TRAIN and margins[place] < 0]
    outputs[mistakes[:count]] *= -1
    return outputs


class Fit:
    def __init__(self, path, val_groups=1):
        def split(count, size):
            entries = [SimpleNamespace(group=f"{count} {n // size}" * (size > 1)) for n in range(count)]
            return Split(entries, np.arange(count), LABELS[:count], LABELS[:count], None)

        self.folder = Folder(path)
        splits = {"train": split(TRAIN, 1), "val": split(VAL, val_groups)}
        catalog = SimpleNamespace(
            splits=splits, problem=Multiclass(classes=["a", "b"]), training=splits["train"].part
        )
        self.job = SimpleNamespace(folder=self.folder, catalog=catalog)
        self.trials = []

    def add(self, role, outputs, status="completed", **fields):
        val = ClassScores.of(np.arange(VAL), LABELS[TRAIN:], outputs[TRAIN:])
        trial = trial_with(len(self.trials), [val.metric("accuracy")], status, role=role, **fields)
        val.write(self.folder, checkpoint_file(trial.best.checkpoint, "val"))
        if role == "probe":
            folds = ClassScores.of(np.arange(TRAIN + VAL), LABELS, outputs)
            folds.write(self.folder, checkpoint_file(trial.best.checkpoint, "folds"))
        self.trials.append(trial)
        return trial

    def finalists(self):
        return [trial.trial for trial in WinnerChooser(self.job, GOAL).finalists(self.trials)]

    def winner_of_a_run(self):
        trials = {trial.trial: trial for trial in self.trials}
        recorder = SimpleNamespace(trials=trials, commit=lambda trial: trials.update({trial.trial: trial}))
        state = SimpleNamespace(job=self.job, goal=GOAL, recorder=recorder, activity="scoring")
        ChooseWinner(state).update(SimpleNamespace(trials=self.trials))
        return ranked(trials.values())[0].trial

    def estimate(self):
        places = {number: place for place, number in enumerate(self.finalists())}
        placed = [trial.changed(place=places.get(trial.trial)) for trial in self.trials]
        winner = placed[min(places, key=places.get)]
        return winner, estimate_for_new_images(
            read_scores(self.folder, winner, "val"), placed, GOAL, self.folder
        )


@pytest.fixture
def fit(tmp_path):
    return Fit(tmp_path)


def test_a_lead_within_noise_does_not_unseat_a_probe(fit):
    equals = sorted((logits(1.0, seed) for seed in range(5)), key=lambda x: (x[TRAIN:].sum(1) > 0).mean())
    probe = fit.add("probe", equals[1])
    assert fit.add("recipe", equals[-1]).best_value > probe.best_value + 0.01
    assert fit.finalists() == [0, 1]


@pytest.mark.parametrize(
    ("more_right", "status", "winner"), [(1, "paused", 1), (12, "paused", 0), (1, "completed", 0)]
)
def test_a_trunk_that_was_cut_off_needs_a_clear_lead_over_a_branch(fit, more_right, status, winner):
    fit.add("searched", with_more_right(logits(1.0, 0), more_right), status, is_trunk=True)
    fit.add("searched", logits(1.0, 0), branch=Branch(trunk=0, epoch=0, decision="cool down"))
    assert fit.finalists() == [winner] and fit.winner_of_a_run() == winner


def test_a_branchs_best_epoch_is_its_own_and_the_loss_decides_among_equals():
    def best_epoch(**fields):
        trial = trial_with(0, [0.9, 0.8, 0.8, 0.9, 0.8, 0.8], **fields)
        for epoch, loss in zip(trial.history, [0.5, 0.5, 0.5, 0.4, 0.3, 0.2], strict=True):
            epoch.metrics["val_loss"] = loss
        return trial.best_epoch

    assert (best_epoch(), best_epoch(is_trunk=True)) == (0, 3)
    assert best_epoch(branch=Branch(trunk=1, epoch=4, decision="cool down")) == 5
    assert (
        best_epoch(branch=Branch(trunk=1, epoch=6, decision="cool down")) == 3
    )  # it has none of its own yet


def test_a_clear_lead_does_though_not_while_its_trial_is_running(fit):
    fit.add("probe", logits(1.0, 0))
    fit.add("recipe", logits(1.6, 1), status="running")
    assert fit.finalists() == [0]
    fit.trials[1] = fit.trials[1].changed(status="interrupted")
    assert fit.finalists() == [1, 0]


def test_label_smoothing_is_not_held_against_a_trial(fit):
    fit.add("probe", logits(1.0, 0))
    fit.add("recipe", 0.1 * logits(1.6, 1))
    assert fit.finalists() == [1, 0]


def test_probes_are_compared_on_the_training_images_too(fit):
    outputs = logits(1.2, 0)
    fit.add("probe", outputs)
    fit.add("probe", np.concatenate([logits(0.8, 1)[:TRAIN], with_more_right(outputs, 3)[TRAIN:]]))
    assert fit.trials[1].best_value > fit.trials[0].best_value and fit.finalists() == [0]


def test_a_much_lower_loss_outweighs_one_more_right_answer(fit):
    outputs = logits(1.2, 0)
    fit.add("recipe", np.sign(with_more_right(outputs, 1)))  # equally sure of every answer
    fit.add("searched", outputs)
    assert fit.trials[0].best_value > fit.trials[1].best_value and fit.finalists() == [1]


@pytest.mark.parametrize(("group_size", "winner"), [(1, 1), (30, 0)])
def test_a_lead_that_lies_in_one_group_of_relatives_is_noise(tmp_path, group_size, winner):
    fit = Fit(tmp_path, group_size)
    outputs = logits(1.5, 0)
    worse = outputs.copy()
    worse[TRAIN : TRAIN + 20] = -abs(worse[TRAIN : TRAIN + 20])
    fit.add("probe", worse)
    fit.add("recipe", outputs)
    assert fit.finalists()[0] == winner


def test_the_estimate_takes_off_the_luck_of_the_best_of_many_equals(tmp_path):
    truth = 0.8413  # at a skill of 1
    reported, estimated, covered = [], [], []
    for repeat in range(8):
        fit = Fit(tmp_path / str(repeat))
        for number in range(20):
            fit.add("searched", logits(1.0, 100 * repeat + number))
        winner, estimate = fit.estimate()
        reported.append(winner.best_value)
        estimated.append(estimate.value)
        covered.append(estimate.low < truth < estimate.high)
    # The mean of eight has a standard error of 0.006.
    assert np.mean(reported) - truth > 0.035 and abs(np.mean(estimated) - truth) < 0.018 and sum(covered) >= 7


def test_a_winner_without_a_rival_keeps_its_score_and_a_perfect_one_still_has_an_interval(fit):
    fit.add("probe", logits(1.0, 0))
    fit.add("recipe", logits(6.0, 1))
    assert fit.estimate()[1] == pytest.approx((1.0, 0.99, 1.0))


@pytest.mark.parametrize(("skill", "winner"), [(1.15, 0), (1.6, 1)], ids=["a little ahead", "far ahead"])
@pytest.mark.parametrize("role", ["probe", "recipe"])
def test_a_model_that_is_refitted_on_far_more_images_wins_unless_it_is_far_behind(fit, skill, winner, role):
    fit.add("probe", logits(1.0, 0))
    fit.add(role, logits(skill, 0))
    assert fit.finalists()[0] == 1
    images = [60_000, 2_000]
    assert (
        WinnerChooser(fit.job, GOAL, lambda trial: images[trial.trial]).finalists(fit.trials)[0].trial
        == winner
    )
