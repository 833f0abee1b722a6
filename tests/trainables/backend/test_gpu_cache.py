import numpy as np

from thawtune.trainables.backend import transfers
from thawtune.trainables.backend.transfers import GpuCache


def test_parts_are_joined_chunk_by_chunk(monkeypatch):
    monkeypatch.setattr(transfers, "_CHUNK_BYTES", 7)
    whole, cache = np.arange(120, dtype=np.uint8).reshape(20, 6), GpuCache("cpu", 1000)
    table = cache.table("key", [whole[:11, 1:4], whole[11:, 1:4]])
    assert np.array_equal(cache.rows(table, np.arange(20)[::-1].copy()), whole[::-1, 1:4])


def test_the_longest_unused_table_makes_room():
    cache, part = GpuCache("cpu", 100), [np.zeros((40, 1), np.uint8)]
    first, second = cache.table(1, part), cache.table(2, part)
    assert cache.table(1, part) is first
    cache.table(3, part)
    assert cache.table(1, part) is first and cache.table(2, part) is not second
    assert cache.table(4, [np.zeros((51, 1), np.uint8)]) is None
