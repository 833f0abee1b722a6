"""Writes predictions as they come: as lines, as JSON or into a CSV file."""

import contextlib
import itertools
import json
import os
import textwrap
from collections.abc import Iterable, Iterator
from typing import Any

from thawtune.search.progress import printable
from thawtune.search.store.outputs import check_place
from thawtune.search.store.results_table import csv_text
from thawtune.spaces.errors import InputError
from thawtune.trainables.data.sources.listing import read_range
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.problems.number_scores import number_text
from thawtune.trainables.problems.problem import Problem

Prediction = dict[str, Any]
_ALIGNED = 64  # lines that are set in columns together
_FLAGS = {True: "true", False: "false", None: ""}
# How a file of predictions begins. A table of labels does not.
_HEADER_STARTS = (
    b"path,label,probability,label_2",
    b"path,label,probability,unknown",
    b"path,label,probability,error",
    b"path,label,probability\r",
    b"path,labels,probability_",
    b'path,labels,"probability_',
    b"path,predicted_",
    b'path,"predicted_',
)


def _likeliest(prediction: Prediction) -> list[tuple[str, float]]:
    if "top" in prediction or "label" in prediction:
        return [(one["label"], one["probability"]) for one in prediction.get("top", [prediction])]
    return [(tag, prediction["probabilities"][tag]) for tag in prediction["labels"]]


def _line_cells(prediction: Prediction, spreads: dict[str, float]) -> list[str]:
    cells = [prediction["path"]]
    if "error" in prediction:
        return cells
    if "values" not in prediction:
        for label, probability in _likeliest(prediction):
            cells += [label, f"{probability:.3f}"]
        return cells if len(cells) > 1 else [*cells, "(no tag)"]
    for name, value in prediction["values"].items():
        cells += [name, number_text(value, spreads[name])]
        if prediction["intervals"][name] is not None:
            low, high = (number_text(end, spreads[name]) for end in prediction["intervals"][name])
            cells.append(f"({low} to {high})")
    return cells


def _csv_header(problem: Problem, top: int | None) -> list[str]:
    if problem.task == "regression":
        return [f"{part}_{name}" for name in problem.classes for part in ("predicted", "low", "high")]
    if problem.task == "multilabel":
        return ["labels", *(f"probability_{tag}" for tag in problem.classes)]
    ranks = range(2, min(top or 1, len(problem.classes)) + 1)
    return [
        "label",
        "probability",
        *(f"{name}_{rank}" for rank in ranks for name in ("label", "probability")),
    ]


def _csv_cells(prediction: Prediction, spreads: dict[str, float]) -> list[Any]:
    cells: list[Any] = []
    if "values" in prediction:
        for name, value in prediction["values"].items():
            numbers = [value, *(prediction["intervals"][name] or (None, None))]
            cells += [
                None if number is None else float(number_text(number, spreads[name], 7)) for number in numbers
            ]
    elif "labels" in prediction:
        cells.append("|".join(prediction["labels"]))
        cells += [f"{probability:.6f}" for probability in prediction["probabilities"].values()]
    else:
        for label, probability in _likeliest(prediction):
            cells += [label, f"{probability:.6f}"]
    return cells


def print_lines(predictions: Iterator[Prediction], problem: Problem) -> None:
    spreads = problem.spreads
    widths: dict[int, int] = {}
    while chunk := list(itertools.islice(predictions, _ALIGNED)):
        rows = [[printable(cell) for cell in _line_cells(prediction, spreads)] for prediction in chunk]
        for row in rows:
            for place, cell in enumerate(row):
                widths[place] = max(widths.get(place, 0), len(cell))
        for prediction, row in zip(chunk, rows, strict=True):
            cells = [cell.ljust(widths[place]) for place, cell in enumerate(row)]
            if "error" in prediction:
                cells.append(printable(f"error: {prediction['error']}"))
            if prediction["unknown"]:
                cells.append("unknown")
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

    def __init__(self, path: str, pictures: Iterable[Any]) -> None:
        """The file is no more open to other users than the paths in `pictures` are."""
        if os.path.isdir(path):
            raise InputError(f"--csv: {path} is a folder. Give a file name.")
        place, self._name = os.path.split(path)
        self._folder = Folder(place or ".", shown=(os.path.abspath(path) for path in pictures))
        self.rows = 0
        self.location = self._folder / self._name
        check_place(self.location, "--csv")
        with contextlib.suppress(FileNotFoundError):
            start = read_range(self.location, 0, 100)
            if start and not start.startswith(_HEADER_STARTS):
                raise InputError(
                    f"--csv: {self.location} exists and holds no predictions. Choose another name."
                )

    def write(self, predictions: Iterable[Prediction], problem: Problem, top: int | None) -> None:
        def pieces() -> Iterator[bytes]:
            header = _csv_header(problem, top)
            spreads = problem.spreads
            yield csv_text([["path", *header, "unknown", "error"]]).encode(errors="backslashreplace")
            for prediction in predictions:
                self.rows += 1
                cells = [""] * len(header) if "error" in prediction else _csv_cells(prediction, spreads)
                row = [prediction["path"], *cells, _FLAGS[prediction["unknown"]], prediction.get("error", "")]
                yield csv_text([row]).encode(errors="backslashreplace")

        self._folder.write_pieces(self._name, pieces)
