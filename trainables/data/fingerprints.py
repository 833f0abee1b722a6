"""Knows a picture again after it has been saved again or resized, without holding anything of it.

A picture's code has the signs of its thumbnail's 64 lowest frequencies. Only a one-way hash of that is kept.
A sign near 0 may flip when the picture is saved again, so a search tries both for the least certain ones.
"""

import hashlib
import itertools
import math
from collections.abc import Sequence

import numpy as np

from thawtune.trainables.data.loaders.split import group_numbers
from thawtune.trainables.data.sources.listing import Entry

_BITS = 64
# Compression may flip the sign of a frequency whose amplitude is at most this many grey levels.
_UNCERTAIN = 4.0
# At most this many uncertain signs are tried both ways.
_MAX_UNCERTAIN = 9
# A picture with fewer certain signs than this is too plain to be told from others.
_LEAST_CERTAIN = 24
_CHUNK = 4096
_COMPARED = 2000
# A search would often confuse two pictures that differ in at most this many signs.
_ALIKE = 4
_MOSTLY_ALIKE = 0.25
_PLACES = np.uint64(1) << np.arange(_BITS, dtype=np.uint64)


def _frequencies(thumbnails: np.ndarray) -> np.ndarray:
    from scipy.fft import dctn

    cells = sorted(itertools.product(range(12), repeat=2), key=lambda cell: (math.hypot(*cell), cell))
    rows, columns = zip(*cells[1 : _BITS + 1], strict=True)  # the first is the mean brightness
    parts = []
    for start in range(0, len(thumbnails), _CHUNK):
        greys = thumbnails[start : start + _CHUNK] @ np.array([0.299, 0.587, 0.114], np.float32)
        parts.append(dctn(greys, axes=(1, 2), norm="ortho")[:, rows, columns])
    return np.concatenate(parts)


def _hashed(code: int) -> int:
    return int.from_bytes(hashlib.blake2b(code.to_bytes(8, "little"), digest_size=8).digest(), "little")


def _codes(frequencies: np.ndarray) -> list[int]:
    return list(((frequencies > 0) * _PLACES).sum(1).tolist())


def _are_mostly_alike(frequencies: np.ndarray, entries: Sequence[Entry]) -> bool:
    """Return whether unrelated pictures have much the same code, as those of one fixed camera do."""
    step = -(-len(entries) // _COMPARED)
    signs = np.where(frequencies[::step] > 0, 1, -1).astype(np.float32)
    groups = group_numbers(entry.group for entry in entries[::step])
    is_alike = (signs @ signs.T >= _BITS - 2 * _ALIKE) & (groups[:, None] != groups)
    return bool(is_alike.any(1).mean() > _MOSTLY_ALIKE)


def fingerprints_of(entries: Sequence[Entry], thumbnails: np.ndarray) -> dict[str, int]:
    """Return the fingerprint of each entry that it would tell from other pictures, by the entry's digest."""
    frequencies = _frequencies(thumbnails)
    if _are_mostly_alike(frequencies, entries):
        return {}
    has_detail = (np.abs(frequencies) > _UNCERTAIN).sum(1) >= _LEAST_CERTAIN
    coded = itertools.compress(zip(entries, _codes(frequencies), strict=True), has_detail)
    return {entry.digest: _hashed(code) for entry, code in coded}


def matches(thumbnails: np.ndarray, fingerprints: np.ndarray) -> np.ndarray:
    """Return for each thumbnail whether its picture has one of these fingerprints."""
    known = set(fingerprints.tolist())
    frequencies = _frequencies(thumbnails)
    found = []
    for code, sizes in zip(_codes(frequencies), np.abs(frequencies), strict=True):
        variants = [code]
        for bit in np.argsort(sizes)[:_MAX_UNCERTAIN].tolist():
            if sizes[bit] <= _UNCERTAIN:
                variants += [variant ^ (1 << bit) for variant in variants]
        found.append(not known.isdisjoint(map(_hashed, variants)))
    return np.array(found, bool)
