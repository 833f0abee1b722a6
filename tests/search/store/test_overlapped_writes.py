import threading

import pytest

from thawtune import StorageError
from thawtune.search.store.pending_writes import OverlappedWrites


def test_the_writes_of_different_trials_are_under_way_together():
    writes = OverlappedWrites()
    all_have_begun = threading.Barrier(9, timeout=30)
    for trial in range(8):
        writes.begin(trial, all_have_begun.wait, is_new=False)
    all_have_begun.wait()
    writes.finish()
    assert not all_have_begun.broken


@pytest.mark.parametrize(("second", "is_new"), [(0, False), (1, True)], ids=["one trial", "new trials"])
def test_a_trials_writes_and_new_trials_land_in_order(second, is_new):
    writes = OverlappedWrites()
    landed = []
    writes.begin(0, lambda: threading.Event().wait(0.1) or landed.append("first"), is_new)
    writes.begin(second, lambda: landed.append("second"), is_new)
    writes.finish()
    assert landed == ["first", "second"]


def test_after_a_write_has_failed_nothing_more_is_written_or_published():
    def fail():
        raise StorageError("the bucket is gone")

    writes = OverlappedWrites()
    landed = []
    writes.begin(0, fail, is_new=True)
    for action in (writes.finish, lambda: writes.begin(1, lambda: landed.append(1), True), writes.finish):
        with pytest.raises(StorageError):
            action()
    assert not landed
