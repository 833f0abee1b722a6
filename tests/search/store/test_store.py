import csv
import io
import tempfile
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st
from records import trial_with

from thawtune import InputError, StorageError
from thawtune.search.store import lease
from thawtune.search.store.checkpoint_store import CheckpointStore, Forks
from thawtune.search.store.ranking import ranked
from thawtune.search.store.records import Summary
from thawtune.search.store.results_table import results_csv
from thawtune.search.store.run_folder import RunFolder
from thawtune.spaces.config import TunedConfig
from thawtune.spaces.layers import Layer, LayerMap
from thawtune.spaces.plan import compile_plan
from thawtune.trainables.io.checkpoint_names import checkpoint_file
from thawtune.trainables.io.storage import Folder

STATUSES = st.sampled_from(["running", "completed", "pruned", "diverged", "failed", "interrupted"])
VALUES = (
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | st.text()
)
TRIALS = st.builds(
    trial_with,
    st.integers(0, 8),
    st.lists(st.floats(0, 1), max_size=4),
    STATUSES,
    config=st.fixed_dictionaries({"own": VALUES}),
)


@given(st.lists(TRIALS, max_size=8), st.integers(0, 8))
def test_the_last_commit_of_each_trial_is_read_back_however_stale_the_summary(commits, published):
    with tempfile.TemporaryDirectory() as scratch:
        folder = RunFolder(scratch)
        folder.write_views(Summary(state="running", trials=commits[:published]))
        for trial in commits:
            folder.commit_trial(trial)
        folder.files.write("trials/00001.json.1234.partial", b"{")
        latest = sorted({trial.trial: trial for trial in commits}.items())
        expected = [t.changed(status="interrupted") if t.status == "running" else t for _, t in latest]
        assert (folder.summary().state, folder.summary().trials) == ("stopped", expected)


@given(st.lists(TRIALS, max_size=8, unique_by=lambda trial: trial.trial), st.integers(0, 300))
def test_tidying_keeps_what_is_needed_and_otherwise_its_budget(trials, budget):
    with tempfile.TemporaryDirectory() as scratch:
        folder, kept = Folder(scratch), []
        for room in (budget, 0):
            for epoch in (epoch for trial in trials for epoch in trial.history):
                for part in ("weights", "state"):
                    folder.write(checkpoint_file(epoch.checkpoint, part), b"x" * 10)
            CheckpointStore(folder, room, 4, []).tidy(trials, [])
            kept.append({f"checkpoints/{name}" for name in folder.sizes("checkpoints")})
        assert kept[1] <= kept[0] and 10 * len(kept[0]) <= max(budget, 10 * len(kept[1]))
        assert all(checkpoint_file(t.best.checkpoint, "weights") in kept[1] for t in ranked(trials)[:3])
        assert all(
            checkpoint_file(t.history[-1].checkpoint, "state") in kept[1]
            for t in trials
            if t.is_open and t.history
        )


@pytest.mark.parametrize(
    ("room", "forks_kept"),
    [
        pytest.param(60, [0, 2], id="room for both"),
        pytest.param(50, [2], id="room for the one that took longer"),
    ],
)
def test_tidying_keeps_whole_forks_and_first_the_dearest(tmp_path, room, forks_kept):
    layers = LayerMap((Layer("fc", "fc", ("fc.weight",), 1),), ("fc",), "fc")
    plans = [compile_plan(TunedConfig(head_epoch=epoch), 4, layers) for epoch in (None, 1, 3)]
    forks, trial, folder = Forks(plans), trial_with(0, [0.1] * 4, "diverged"), Folder(tmp_path)
    forks.started(plans[0])
    forks.reached(plans[0], trial)
    for epoch in trial.history:
        folder.write(checkpoint_file(epoch.checkpoint, "weights"), b"x" * 10)
        folder.write(checkpoint_file(epoch.checkpoint, "state"), b"x" * 20)
    CheckpointStore(folder, room, 4, []).tidy([trial], forks.wanted())
    left = {f"checkpoints/{name}" for name in folder.sizes("checkpoints")}
    resumable = [
        index
        for index, epoch in enumerate(trial.history)
        if all(checkpoint_file(epoch.checkpoint, part) in left for part in ("weights", "state"))
    ]
    assert resumable == forks_kept


@pytest.mark.parametrize("text", ["=SUM(A1)", "+1", "-x", "@x", "\t=1"])
def test_a_formula_stays_text_in_results_csv(text):
    content = results_csv([trial_with(0, [0.5], reason=text, config={"own": text, "lr": -1})]).decode()
    (row,) = csv.DictReader(io.StringIO(content))
    assert (row["own"], row["reason"], row["lr"]) == (f"'{text}", f"'{text}", "-1")


def test_another_machines_lease_holds_until_it_expires_and_its_holder_then_stops(tmp_path, monkeypatch):
    folder = Folder(tmp_path)
    with monkeypatch.context() as elsewhere:
        elsewhere.setattr(lease, "_machine", lambda: "another machine")
        first = lease.Lease(folder).__enter__()
    with pytest.raises(InputError, match="If it has died, try again in"):
        lease.Lease(folder).__enter__()
    later = time.time() + lease.LEASE_SECONDS + 1
    monkeypatch.setattr(lease.time, "time", lambda: later)
    with lease.Lease(folder) as second:
        second.check()
        with pytest.raises(StorageError, match="taken over"):
            first.check()
    first.__exit__()


def test_a_holder_that_revives_its_lease_just_after_a_takeover_stops(tmp_path, monkeypatch):
    def taken_over_first():
        monkeypatch.setattr(first, "_write", write)
        second.__enter__()
        write()

    monkeypatch.setattr(lease.Holder, "is_alive", property(lambda holder: time.time() < holder.expires))
    first, second = lease.Lease(Folder(tmp_path)).__enter__(), lease.Lease(Folder(tmp_path))
    write, later = first._write, time.time() + lease.LEASE_SECONDS + 1
    monkeypatch.setattr(lease.time, "time", lambda: later)
    monkeypatch.setattr(first, "_write", taken_over_first)
    with pytest.raises(StorageError, match="taken over"):
        first.check()
    second.check()
    assert len(lease.holders(Folder(tmp_path))) == 1
    for driver in (first, second):
        driver.__exit__()
