"""What a sweep prints where there is no terminal."""

import math
from types import SimpleNamespace

import pytest
from records import GOAL, trial_with

from thawtune.search import progress as progress_module
from thawtune.search.progress import Progress
from thawtune.spaces.config import DEFAULTS

SEARCHED = dict.fromkeys((f"a_long_key_number_{number}" for number in range(12)), 0.125)


@pytest.fixture
def clock(monkeypatch):
    clock = SimpleNamespace(now=1000.0)
    monkeypatch.setattr(progress_module, "time", SimpleNamespace(monotonic=lambda: clock.now))
    return clock


@pytest.fixture
def progress(clock):
    progress = Progress(GOAL, epochs=9, quiet=False)
    progress.begin([], total=4, deadline=math.inf)
    return progress


def trial(number, values, status):
    drawn = DEFAULTS | {"model": "tiny"}
    return trial_with(number, values, status, config=SEARCHED, tuned=tuple(SEARCHED), drawn=drawn)


def test_a_trial_with_many_keys_shows_them_all_in_short_lines(progress, capsys):
    progress.changed(trial(0, [0.5, 0.75], "pruned"))
    lines = capsys.readouterr().out.splitlines()
    assert lines[0].startswith("trial 0   pruned    2/9 epochs  0.7500  a_long_key_number_0=0.125")
    assert max(map(len, lines)) <= 120
    assert " ".join(lines).split()[6:] == [f"{key}=0.125" for key in SEARCHED]


def test_the_state_is_printed_twice_a_minute_also_while_trials_keep_ending(progress, clock, capsys):
    progress.changed(trial(0, [0.5], "running"))
    assert capsys.readouterr().out == ""
    for number in (1, 2, 3):
        clock.now += 20
        progress.changed(trial(number, [0.25], "pruned"))
    (state,) = [line for line in capsys.readouterr().out.splitlines() if line.startswith("So far")]
    assert state == "So far: 2/4 trials, best val_accuracy 0.5000, 40s gone, about 38s left; trial 0 at 1/9"
