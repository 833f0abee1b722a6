from types import SimpleNamespace

import pytest

from thawtune import InputError, Pruner, Search
from thawtune.search.rungs import Point, Rungs


def curve(scores, losses=None, layers=4):
    return [
        Point(score, loss, layers) for score, loss in zip(scores, losses or [None] * len(scores), strict=True)
    ]


def stops(rungs, *curves):
    return [bool(rungs.judge(points)) for points in curves]


def test_a_rung_keeps_its_share_and_lets_ties_go_on():
    rungs = Rungs(Search(rungs=[2], keep=0.5), 9)
    entries = ([0, 0.9], [0, 0.6], [0, 0.7], [0, 0.6], [0.0], [0, 0.9])
    assert [rungs.judge(curve(scores)) for scores in entries] == [
        None,
        "ranked 2 of 2 at rung 2, which keeps the best 1",
        None,
        "ranked 3 of 4 at rung 2, which keeps the best 2",
        None,
        None,
    ]


def test_rungs_and_shares_can_be_set():
    assert Rungs(Search(rungs=[2, 5], keep=0.5), 9).shares(4) == {2: 0.5, 5: 0.5}
    assert Rungs(Search(rungs=[2, 5], keep=[0.5, 0.2]), 9).shares(1) == {2: 0.5, 5: 0.2}
    assert Rungs(Search(keep=0.4), 9).shares(4) == {1: 0.4, 3: 0.4, 6: 0.4}
    assert Rungs(Search(pruner="none", rungs=[2, 5], keep=[0.5, 0.2]), 9).shares(4) == {}


def test_an_empty_list_of_shares_is_refused():
    with pytest.raises(InputError, match=r"search\.keep"):
        Pruner(9, keep=[])


@pytest.mark.parametrize(
    ("epochs", "usual", "from_the_classifier"),
    [
        (2, {}, {}),
        (3, {1: 1 / 5}, {}),
        (4, {1: 1 / 5, 2: 1 / 2}, {2: 1 / 4}),
        (6, {1: 1 / 5, 3: 1 / 3, 4: 1 / 2}, {3: 1 / 4, 4: 1 / 4}),
        (9, {1: 1 / 5, 3: 1 / 3, 6: 1 / 2}, {4: 1 / 4, 6: 1 / 4}),
        (27, {3: 1 / 5, 9: 1 / 3, 18: 1 / 2}, {12: 1 / 4, 18: 1 / 4}),
    ],
)
def test_the_default_rungs_scale_with_the_run(epochs, usual, from_the_classifier):
    rungs = Rungs(Search(), epochs)
    assert (rungs.shares(4), rungs.shares(1)) == (usual, from_the_classifier)


def test_the_tune_scheduler_minimises_and_stops_nan():
    pruner = Pruner(3, "val_loss", "min", rungs=[1], keep=0.25)
    decisions = [
        pruner.on_trial_result(
            None, SimpleNamespace(trial_id=str(i)), {"training_iteration": 1, "val_loss": loss}
        )
        for i, loss in enumerate((1.0, 2.0, 0.5, float("nan")))
    ]
    assert decisions == ["CONTINUE", "STOP", "CONTINUE", "STOP"]
    assert list(pruner.reasons) == ["1", "3"]


def test_a_trial_that_began_with_its_classifier_alone_is_judged_late_and_among_its_like():
    early = (curve([0.9]), curve([0.1], layers=1), curve([0.1]))
    late = (curve([0.9] * 6), curve([0.5] * 6, layers=1), curve([0.4] * 6, layers=1))
    assert stops(Rungs(Search(), 9), *early) == stops(Rungs(Search(), 9), *late) == [False, False, True]


def test_by_default_only_a_trial_with_a_better_score_and_a_lower_loss_is_ahead():
    trials = (curve([0.8], [0.5]), curve([0.7], [0.4]), curve([0.6], [0.6]))
    assert stops(Rungs(Search(), 9), *trials) == [False, False, True]
    assert stops(Rungs(Search(rungs=[1]), 9), *trials) == [False, True, True]


def test_by_default_a_dip_does_not_stop_a_trial():
    trials = (curve([0.6, 0.7, 0.8], [1, 0.8, 0.6]), curve([0.6, 0.9, 0.5], [1, 0.3, 2]))
    assert stops(Rungs(Search(), 9), *trials) == [False, False]
    assert stops(Rungs(Search(rungs=[3]), 9), *trials) == [False, True]


def test_the_tune_scheduler_reads_the_loss_and_the_layers():
    pruner = Pruner(9)
    for name, accuracy, loss, layers in (
        ("a", 0.8, 0.5, 4),
        ("b", 0.7, 0.4, 4),
        ("c", 0, 9, 1),
        ("d", 0, 9, 4),
    ):
        result = {
            "training_iteration": 1,
            "val_accuracy": accuracy,
            "val_loss": loss,
            "trainable_layers": layers,
        }
        pruner.on_trial_result(None, SimpleNamespace(trial_id=name), result)
    assert list(pruner.reasons) == ["d"]
