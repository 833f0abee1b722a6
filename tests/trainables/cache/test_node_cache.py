import numpy as np
import pytest

from thawtune.spaces.cache_folder import cache_folder
from thawtune.trainables.io.node_cache import shared_rows


@pytest.mark.parametrize(
    ("damage", "recomputed"),
    [
        (lambda content: content, []),
        (lambda content: content[:-1], [8]),
        (lambda c: c[:-40] + b"x" + c[-39:], [4]),
    ],
    ids=["whole", "truncated", "altered"],
)
def test_only_damaged_chunks_are_computed_again(tmp_path, monkeypatch, damage, recomputed):
    monkeypatch.setenv("THAWTUNE_CACHE", str(tmp_path))
    table, calls = np.arange(100, dtype=np.uint8).reshape(10, 10), []

    def rows():
        calls.clear()
        return shared_rows(
            "t", 10, 10, 4, lambda start, stop: calls.append(start) or table[start:stop]
        ).copy()

    assert (rows().tolist(), calls) == (table.tolist(), [0, 4, 8])
    path = cache_folder() / "t.rows"
    path.write_bytes(damage(path.read_bytes()))
    assert (rows().tolist(), calls) == (table.tolist(), recomputed)
