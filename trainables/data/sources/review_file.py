"""Reads the rows of `data.review`."""

import os
from typing import Literal, NamedTuple

from thawtune.spaces.errors import InputError, first_few
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.sources import columns
from thawtune.trainables.data.sources.table import Table
from thawtune.trainables.data.sources.table_files import read_table

Action = Literal["keep", "relabel", "exclude"]

_ACTIONS: dict[str, Action] = {
    "keep": "keep",
    "relabel": "relabel",
    "exclude": "exclude",
    "leaveout": "exclude",
}
_FORMAT = "A review has the columns path, action and label."


class Decision(NamedTuple):
    path: str
    action: Action | None  # None where only its copies are decided
    label: str  # as it is written
    where: str
    stays_beside_copies: bool


def is_review(table: Table) -> bool:
    """Return whether a file beside the images is a review, and so not their labels."""
    places = columns.called(table.header, "action")
    if not places:
        return False
    words = {columns.bare(cell) for cell in table.column(places[0]) if cell}
    return words <= _ACTIONS.keys() and bool(words or columns.called(table.header, "copies"))


def _one_place(table: Table, role: str, places: list[int]) -> int | None:
    if len(places) > 1:
        names = " and ".join(f"'{table.header[place]}'" for place in places)
        raise InputError(f"data.review: in {table.path}, {names} could each be the {role} column. Keep one.")
    return places[0] if places else None


def _places(table: Table) -> tuple[int, int, int | None]:
    """Return the columns of the path, the action and the label."""
    path = _one_place(table, "path", columns.named(table.header, "image", Data(path=table.path)))
    action = _one_place(table, "action", columns.called(table.header, "action"))
    label = _one_place(table, "label", columns.called(table.header, "label", "labels", "newlabel"))
    if table.kind != "table":
        raise InputError(f"data.review: {table.path} has no header. {_FORMAT}")
    if path is None or action is None:
        is_exclusion_list = bool(columns.called(table.header, "exclude"))
        advice = " Give a list of images to leave out as data.exclude." if is_exclusion_list else ""
        raise InputError(f"data.review: {table.path} has {first_few(table.header, 8)}. {_FORMAT}{advice}")
    return path, action, label


def read_review(file: str) -> list[Decision]:
    """An empty row is undecided, and is skipped. Without a column `copies`, `keep` holds for copies too."""
    if not os.path.isfile(file):
        raise InputError(f"data.review: there is no file {file}. Download it from the audit's page.")
    try:
        table = read_table(file, Data(path=file))
    except InputError as error:
        raise InputError(f"data.review: {error}") from None
    path_place, action_place, label_place = _places(table)
    copies_place = _one_place(table, "copies", columns.called(table.header, "copies"))
    decisions = []
    for line, cells in table.rows:
        where = f"data.review: {table.where(line)}"
        word = cells[action_place]
        label = "" if label_place is None else cells[label_place]
        on_copies = "" if copies_place is None else cells[copies_place]
        if not word and not label and not on_copies:
            continue
        if on_copies and columns.bare(on_copies) != "keep":
            raise InputError(f"{where}: under copies, write keep or nothing; got '{on_copies[:60]}'.")
        action = _ACTIONS.get(columns.bare(word))
        if action is None and (word or label):
            raise InputError(f"{where}: under action, write keep, relabel or exclude; got '{word[:60]}'.")
        if not cells[path_place]:
            raise InputError(f"{where}: the row has no path.")
        if action == "relabel" and not label:
            raise InputError(f"{where}: to relabel an image, write its new label under label.")
        stays = action == "keep" if copies_place is None else bool(on_copies)
        decisions.append(Decision(cells[path_place], action, label, where, stays))
    return decisions
