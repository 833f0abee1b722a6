"""The fingerprint of each of a sweep's images, so that an export can list them without the data."""

import contextlib

import numpy as np
import safetensors.numpy

from thawtune.spaces.errors import DamagedFileError
from thawtune.trainables.data.seen_images import short_hashes
from thawtune.trainables.io.formats import VERSIONS, if_damaged, read_safetensors
from thawtune.trainables.io.storage import Folder

_FILE = "inputs/fingerprints.safetensors"


def _rows(folder: Folder) -> np.ndarray | None:
    """Return a row for each image, with the short hash of its file and its fingerprint."""
    with contextlib.suppress(FileNotFoundError, DamagedFileError), if_damaged(DamagedFileError()):
        return safetensors.numpy.load(read_safetensors(folder, _FILE, "fingerprints")[0])["rows"]
    return None


def has_fingerprints(folder: Folder) -> bool:
    return _rows(folder) is not None


def add_fingerprints(folder: Folder, by_digest: dict[str, int]) -> None:
    rows = np.stack([short_hashes(by_digest), np.array(list(by_digest.values()), np.uint64)], axis=1)
    if (earlier := _rows(folder)) is not None:
        rows = np.concatenate([earlier, rows])
    folder.write(_FILE, safetensors.numpy.save({"rows": rows}, {"format": str(VERSIONS["fingerprints"])}))


def stored_fingerprints(folder: Folder, hashes: np.ndarray) -> np.ndarray:
    """Return the fingerprints of the images with these short hashes, sorted."""
    rows = _rows(folder)
    return np.zeros(0, np.uint64) if rows is None else np.unique(rows[np.isin(rows[:, 0], hashes), 1])
