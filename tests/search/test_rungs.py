from types import SimpleNamespace

from thawtune import Pruner, Search
from thawtune.search.rungs import Rungs


def test_a_rung_keeps_its_share_and_lets_ties_go_on():
    rungs = Rungs({2: 0.5})
    entries = ((2, 0.9), (2, 0.6), (2, 0.7), (2, 0.6), (1, 0.0), (2, 0.9))
    assert [rungs.judge(merit, [1] * epochs) for epochs, merit in entries] == [
        None,
        "ranked 2 of 2 at rung 2, which keeps the best 1",
        None,
        "ranked 3 of 4 at rung 2, which keeps the best 2",
        None,
        None,
    ]


def test_rungs_and_shares_can_be_set():
    assert Rungs.of(Search(rungs=[2, 5], keep=0.5), 9).shares == {2: 0.5, 5: 0.5}
    assert Rungs.of(Search(rungs=[2, 5], keep=[0.5, 0.2]), 9).shares == {2: 0.5, 5: 0.2}
    assert Rungs.of(Search(pruner="none"), 9).shares == Rungs.of(Search(), 1).shares == {}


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


def test_the_early_default_rungs_spare_a_trial_that_began_with_its_classifier_alone():
    rungs = Rungs.of(Search(), 9)
    assert list(rungs.shares) == [1, 2, 4, 6]
    assert Rungs.of(Search(), 4).shares == {1: 1 / 5, 2: 1 / 3}
    assert [bool(rungs.judge(*trial)) for trial in ((0.9, [4]), (0.1, [1]), (0.1, [4]))] == [
        False,
        False,
        True,
    ]


def test_by_default_a_trial_is_not_stopped_by_one_that_has_unfrozen_less():
    trials = ((0.9, [4, 4]), (0.5, [4, 10]), (0.7, [4, 4]))
    for search, stopped in ((Search(), [False, False, True]), (Search(rungs=[2]), [False, True, True])):
        rungs = Rungs.of(search, 9)
        assert [bool(rungs.judge(*trial)) for trial in trials] == stopped
