"""Reads `data.exclude`, a list of images to leave out."""

import csv
from collections.abc import Iterable

from thawtune.spaces.errors import InputError
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.sources import columns
from thawtune.trainables.data.sources.listed_images import find_images
from thawtune.trainables.data.sources.listing import MAX_IMAGES, Listing
from thawtune.trainables.data.sources.table_formats.headers import HEADER_WITHIN
from thawtune.trainables.data.sources.table_formats.text import filled_lines, filled_rows

_ANSWERS = dict.fromkeys(("yes", "y", "true", "1", "x"), True) | dict.fromkeys(
    ("no", "n", "false", "0", ""), False
)


def _listed_in(path: str) -> list[str]:
    """Return a file's paths: one a line, or those of a table whose `exclude` does not say no."""
    plain = Data(path=path)
    for delimiter in ",;\t|":
        rows = filled_rows(path, delimiter)
        for _, (_, header) in zip(range(HEADER_WITHIN), rows, strict=False):
            if places := columns.named(header, "image", plain):
                return _from_table(path, header, places, rows)
    return [text.strip('"') for _, text in filled_lines(path)]


def _from_table(
    path: str, header: list[str], places: list[int], rows: Iterable[tuple[int, list[str]]]
) -> list[str]:
    asked = columns.called(header, "exclude")
    if len(places) > 1 or len(asked) > 1:
        raise InputError(f"data.exclude: {path} may have one column of paths and one called exclude.")
    actions = columns.called(header, "action")
    names = []
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise InputError(
                f"{path}, line {line}: more cells than the header has. Quote text with a separator."
            )
        cells = cells + [""] * (len(header) - len(cells))
        if not asked and any(cells[place].lower() in ("keep", "relabel") for place in actions):
            raise InputError(
                f"data.exclude: {path} is a review, with images to keep. Give it as data.review."
            )
        answer = cells[asked[0]] if asked else "yes"
        if cells != header and answer.lower() not in _ANSWERS:
            raise InputError(f"{path}, line {line}: under exclude, write yes or no; got '{answer}'.")
        if cells != header and _ANSWERS[answer.lower()] and cells[places[0]]:
            names.append(cells[places[0]])
    return names


def _names(given: str | tuple[str, ...]) -> list[str]:
    if not isinstance(given, str):
        return list(given)
    try:
        names = _listed_in(given)
    except (UnicodeError, csv.Error):
        raise InputError(f"data.exclude: {given} is not a readable list. Save it as CSV UTF-8.") from None
    except OSError as error:
        raise InputError(f"data.exclude: {given}: {error.strerror}.") from None
    if len(names) > MAX_IMAGES:
        raise InputError(f"data.exclude: it may list {MAX_IMAGES:,} images.")
    return names


def excluded_images(listing: Listing, data: Data) -> set[str]:
    if not data.exclude:
        return set()
    if not (names := list(dict.fromkeys(_names(data.exclude)))):
        listing.warnings.append(f"data.exclude: {data.exclude} asks to leave out no image.")
        return set()
    file = data.exclude if isinstance(data.exclude, str) else None
    return set(find_images(names, file, "data.exclude", listing, data).values())
