"""Writes predictions as they come: as lines, as JSON or into a CSV file."""

import contextlib
import itertools
import json
import os
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

from thawtune.search.progress import printable
from thawtune.search.store.results_table import csv_text
from thawtune.search.store.run_folder import check_is_no_record
from thawtune.spaces.errors import InputError
from thawtune.trainables.data.sources.listing import read_range
from thawtune.trainables.io.storage import Folder

Prediction = dict[str, Any]
_HEADER = ("path", "label", "probability")
_ALIGNED = 64  # lines that are set in columns together


def _cells(prediction: Prediction, digits: int) -> list[Any]:
    best = [] if "error" in prediction else prediction.get("top", [prediction])
    return [
        prediction["path"],
        *(c for one in best for c in (one["label"], f"{one['probability']:.{digits}f}")),
    ]


def print_lines(predictions: Iterator[Prediction]) -> None:
    widths: dict[int, int] = {}
    while chunk := list(itertools.islice(predictions, _ALIGNED)):
        rows = [[printable(cell) for cell in _cells(prediction, 3)] for prediction in chunk]
        for row in rows:
            for place, cell in enumerate(row):
                widths[place] = max(widths.get(place, 0), len(cell))
        for prediction, row in zip(chunk, rows, strict=True):
            cells = [cell.ljust(widths[place]) for place, cell in enumerate(row)]
            if "error" in prediction:
                cells.append(printable(f"error: {prediction['error']}"))
            print("  ".join(cells).rstrip())


def printed_as_json(predictions: Iterable[Prediction]) -> Iterator[Prediction]:
    before = "[\n"
    for prediction in predictions:
        print(before + textwrap.indent(json.dumps(prediction, indent=1), " "), end="")
        before = ",\n"
        yield prediction
    print("\n]" if before == ",\n" else "[]")


class PredictionsFile:
    """A CSV file that appears whole or not at all, and replaces nothing but earlier predictions."""

    def __init__(self, path: str) -> None:
        if os.path.isdir(path):
            raise InputError(f"--csv: {path} is a folder. Give a file name.")
        place, self._name = os.path.split(path)
        self._folder = Folder(place or ".")
        self.rows = 0
        self.location = self._folder / self._name
        check_is_no_record(self.location, "--csv")
        with contextlib.suppress(FileNotFoundError):
            start = read_range(self.location, 0, 100)
            if start and not start.startswith(
                tuple(f"{','.join(_HEADER)}{e}".encode() for e in ("\r", ",label_2", ",error"))
            ):
                raise InputError(
                    f"--csv: {self.location} exists and holds no predictions. Choose another name."
                )

    def write(self, predictions: Iterable[Prediction], top: int) -> None:
        def pieces() -> Iterator[bytes]:
            further = (f"{name}_{rank}" for rank in range(2, top + 1) for name in _HEADER[1:])
            header = [*_HEADER, *further]
            yield csv_text([[*header, "error"]]).encode()
            for prediction in predictions:
                self.rows += 1
                cells = _cells(prediction, 6)
                cells += [""] * (len(header) - len(cells))
                yield csv_text([[*cells, prediction.get("error", "")]]).encode(errors="backslashreplace")

        self._folder.write_pieces(self._name, pieces)
