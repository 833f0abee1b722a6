from types import SimpleNamespace

import pytest
from records import GOAL

from thawtune import InputError, Pruner, Search, Sweep
from thawtune.search.strategies.rungs import Point, Rungs, losses_compare


def curve(scores, losses=None, layers=4):
    return [
        Point(score, loss, layers) for score, loss in zip(scores, losses or [None] * len(scores), strict=True)
    ]


def rungs_of(epochs, metric="val_accuracy", same_loss=True, **search):
    return Rungs(Search(**search), epochs, metric, same_loss)


def stops(rungs, *curves):
    return [bool(rungs.why_stop(points)) for points in curves]


def reasons(rungs, *curves):
    shortfalls = [rungs.why_stop(points) for points in curves]
    return [shortfall and shortfall.text(GOAL) for shortfall in shortfalls]


def test_a_rung_keeps_its_share_and_lets_ties_go_on():
    rungs = rungs_of(9, rungs=[2], keep=0.5)
    entries = ([0, 0.9], [0, 0.6], [0, 0.7], [0, 0.6], [0.0], [0, 0.9])
    assert reasons(rungs, *map(curve, entries)) == [
        None,
        "ranked 2 of 2 at a rung that keeps 1: after 2 epochs its latest val_accuracy was 0.6000, "
        "and it needed 0.9000",
        None,
        "ranked 3 of 4 at a rung that keeps 2: after 2 epochs its latest val_accuracy was 0.6000, "
        "and it needed 0.7000",
        None,
        None,
    ]


def test_rungs_and_shares_can_be_set():
    assert rungs_of(9, rungs=[2, 5], keep=0.5).shares(4) == {2: 0.5, 5: 0.5}
    assert rungs_of(9, rungs=[2, 5], keep=[0.5, 0.2]).shares(1) == {2: 0.5, 5: 0.2}
    assert rungs_of(9, keep=0.4).shares(4) == {1: 0.4, 3: 0.4, 6: 0.4}
    assert rungs_of(9, pruner="none", rungs=[2, 5], keep=[0.5, 0.2]).shares(4) == {}


def test_an_empty_list_of_shares_is_refused():
    with pytest.raises(InputError, match=r"search\.keep"):
        Pruner(9, keep=[])


@pytest.mark.parametrize(
    ("epochs", "usual", "from_the_classifier"),
    [
        (1, {}, {}),
        (2, {}, {}),
        (3, {1: 1 / 4}, {}),
        (4, {1: 1 / 4, 2: 1 / 2}, {2: 1 / 4}),
        (6, {1: 1 / 4, 3: 1 / 3, 4: 1 / 2}, {3: 1 / 4, 4: 1 / 4}),
        (9, {1: 1 / 4, 3: 1 / 3, 6: 1 / 2}, {4: 1 / 4, 6: 1 / 4}),
        (27, {3: 1 / 4, 9: 1 / 3, 18: 1 / 2}, {12: 1 / 4, 18: 1 / 4}),
    ],
)
def test_the_default_rungs_scale_with_the_run(epochs, usual, from_the_classifier):
    rungs = rungs_of(epochs)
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
    assert pruner.reasons["1"].endswith("its latest val_loss was 2.0000, and it needed 1.0000")


def test_a_trial_that_began_with_its_classifier_alone_is_judged_late_and_among_its_like():
    early = (curve([0.9]), curve([0.1], layers=1), curve([0.1]))
    late = (curve([0.9] * 6), curve([0.5] * 6, layers=1), curve([0.4] * 6, layers=1))
    assert stops(rungs_of(9), *early) == stops(rungs_of(9), *late) == [False, False, True]


@pytest.mark.parametrize(
    ("settings", "stopped"),
    [
        pytest.param({}, [False, False, True, True], id="on the loss"),
        pytest.param({"metric": "val_macro_f1"}, [False, False, False, True], id="another metric: on both"),
        pytest.param({"same_loss": False}, [False, False, False, True], id="unlike losses: on both"),
        pytest.param({"rungs": [1], "keep": 0.25}, [False, True, False, True], id="own rungs: on the score"),
    ],
)
def test_what_the_first_rung_ranks_on(settings, stopped):
    trials = (curve([0.8], [0.5]), curve([0.7], [0.4]), curve([0.9], [0.6]), curve([0.6], [0.7]))
    assert stops(rungs_of(9, **settings), *trials) == stopped


def test_a_trial_that_is_stopped_for_its_loss_is_told_so():
    _, reason = reasons(rungs_of(9), curve([0.8], [0.5]), curve([0.9], [0.6]))
    assert reason.endswith("after 1 epoch its best val_loss was 0.6000, and it needed 0.5000")


def test_either_of_the_values_that_a_trial_needed_would_have_let_it_go_on():
    rivals = [curve([score], [loss]) for score, loss in ((0.9, 0.3), (0.7, 0.2), (0.8, 0.4), (0.4, 0.1))]

    def reason(score, loss):
        return reasons(rungs_of(9, same_loss=False), *rivals, curve([score], [loss]))[-1]

    assert reason(0.5, 0.6) == (
        "ranked 4 of 5 at a rung that keeps 2: after 1 epoch its best val_accuracy was 0.5000 and "
        "its best val_loss was 0.6000, and it needed 0.8000 or 0.3000"
    )
    assert reason(0.8, 0.6) is None
    assert reason(0.5, 0.3) is None
    assert reason(0.79, 0.6) is not None
    assert reason(0.5, 0.31) is not None


@pytest.mark.parametrize(
    ("space", "compare"),
    [
        (None, True),
        ({"label_smoothing": 0.1, "lr": [1e-3, 1e-2]}, True),
        ({"label_smoothing": [0, 0.1]}, False),
        ({"custom": {"mixup": [0, 0.2]}}, False),
    ],
)
def test_losses_compare_unless_a_searched_key_may_change_them(space, compare):
    assert losses_compare(Sweep(data=".", space=space, algorithms="own:algorithms")) == compare


def test_at_a_later_rung_only_a_trial_with_a_better_score_and_a_lower_loss_is_ahead():
    trials = [curve([score] * 6, [loss] * 6) for score, loss in ((0.8, 0.5), (0.7, 0.4), (0.6, 0.6))]
    assert stops(rungs_of(9), *trials) == [False, False, True]


def test_by_default_a_dip_does_not_stop_a_trial():
    trials = (curve([0.6, 0.7, 0.8], [1, 0.8, 0.6]), curve([0.6, 0.9, 0.5], [1, 0.3, 2]))
    assert stops(rungs_of(9), *trials) == [False, False]
    assert stops(rungs_of(9, rungs=[3]), *trials) == [False, True]


def test_the_tune_scheduler_reads_the_loss_and_the_layers():
    pruner = Pruner(9)
    for name, accuracy, loss, layers in (
        ("a", 0.8, 0.5, 4),
        ("b", 0.7, 0.4, 4),
        ("c", 0, 9, 1),
        ("d", 0, 9, 4),
        ("e", 0, float("nan"), 4),
    ):
        result = {
            "training_iteration": 1,
            "val_accuracy": accuracy,
            "val_loss": loss,
            "trainable_layers": layers,
        }
        pruner.on_trial_result(None, SimpleNamespace(trial_id=name), result)
    assert list(pruner.reasons) == ["d", "e"]
