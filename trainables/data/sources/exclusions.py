"""Leaves out the images that `data.exclude` lists."""

import csv
import os
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from thawtune.spaces.errors import InputError, first_few
from thawtune.spaces.section import normalize_unicode
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.sources import columns
from thawtune.trainables.data.sources.listing import MAX_IMAGES, Listing
from thawtune.trainables.data.sources.table_formats.headers import HEADER_WITHIN
from thawtune.trainables.data.sources.table_formats.text import filled_lines, filled_rows
from thawtune.trainables.io.storage import is_remote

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
    asked = [place for place, name in enumerate(header) if columns.bare(name) == "exclude"]
    if len(places) > 1 or len(asked) > 1:
        raise InputError(f"data.exclude: {path} may have one column of paths and one called exclude.")
    names = []
    for line, cells in rows:
        if any(cells[len(header) :]):
            raise InputError(
                f"{path}, line {line}: more cells than the header has. Quote text with a separator."
            )
        cells = cells + [""] * (len(header) - len(cells))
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


def _matched(names: list[str], known: set[str], data: Data) -> dict[str, str]:
    """Return each name's image. A relative name starts at the list, the data or a folder above that."""
    roots = [os.path.dirname(data.exclude)] if isinstance(data.exclude, str) else []
    for source in (data.images, data.path):
        if source and not is_remote(source):
            roots += [source, *map(str, Path(source).parents)]
    roots = list(dict.fromkeys(roots))

    def find(name: str) -> str | None:
        paths = (os.path.normpath(os.path.join(root, name.replace("\\", "/"))) for root in roots)
        return next((path for path in map(normalize_unicode, (name, *paths)) if path in known), None)

    if found := {name: path for name in names if (path := find(name))}:
        return found
    # Data that has moved is found by the longest ends of the paths, as long as those have a folder.
    homes = {name: os.path.dirname(name.partition("#")[0]) for name in names if os.path.isabs(name)}
    gone = {name: name.split("/") for name, home in homes.items() if not os.path.isdir(home)}
    for cut in range(2, max(map(len, gone.values()), default=0)):
        ends = {
            name: "/".join(parts[cut:]) for name, parts in gone.items() if len(parts) > cut + 1 or "#" in name
        }
        if found := {name: path for name, end in ends.items() if (path := find(end))}:
            return found
    return {}


def exclude(listing: Listing, data: Data) -> None:
    if not data.exclude:
        return
    if not (names := list(dict.fromkeys(_names(data.exclude)))):
        listing.warnings.append(f"data.exclude: {data.exclude} asks to leave out no image.")
        return
    known = [normalize_unicode(entry.shown) for entry in listing.entries]
    found = _matched(names, {*known, *map(normalize_unicode, listing.skipped)}, data)
    if not found:
        example = f" They have names such as {known[0]}." if known else ""
        raise InputError(f"data.exclude: none of {first_few(names, 3)} is among the images.{example}")
    dropped = set(found.values())
    counts = Counter(e.split for e, name in zip(listing.entries, known, strict=True) if name in dropped)
    listing.entries = [e for e, name in zip(listing.entries, known, strict=True) if name not in dropped]
    listing.left_out |= dict.fromkeys(sorted(dropped), "in data.exclude")
    listing.skipped = {
        name: why for name, why in listing.skipped.items() if normalize_unicode(name) not in dropped
    }
    if not listing.entries:
        raise InputError("data.exclude: it leaves no image.")
    held = counts.total() - counts["train"]
    scored = f" Of those, {held:,} would have been scored, so scores may be higher." if held else ""
    listing.warnings.append(f"Leaving out {len(dropped):,} images (data.exclude).{scored}")
    if missing := [name for name in names if name not in found]:
        listing.warnings.append(
            f"data.exclude also lists what is not among the images: {first_few(missing, 3)}."
        )
