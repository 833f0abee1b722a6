"""Names the columns of a list: a file with an image and its label in each row, and no header."""

from thawtune.spaces.errors import InputError
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.sources.cells import whole
from thawtune.trainables.data.sources.folders import is_image_name
from thawtune.trainables.data.sources.listing import SPLIT_NAMES, NoLabelsError
from thawtune.trainables.data.sources.table import MAX_KEYS, Row, Table, check_size

_TICKS = {"1", "0", "-1"}


def list_of_rows(path: str, rows: list[Row], image_place: int, data: Data, unit: str = "line") -> Table:
    """The label is the column after the image, or else the one before. Other columns are named by number."""
    width = max(len(cells) for _, cells in rows)
    if width > MAX_KEYS:
        raise InputError(f"{path}: without a header, a file may have {MAX_KEYS:,} columns.")
    check_size(path, len(rows), width)
    header = [str(place + 1) for place in range(width)]
    header[image_place] = "path"
    padded = [(line, cells + [""] * (width - len(cells))) for line, cells in rows]
    table = Table(path, header, padded, unit=unit, kind="list")
    _check_images(table, image_place)

    by_nearness = [*range(image_place + 1, width), *reversed(range(image_place))]
    spare = [place for place in by_nearness if any(table.column(place))]
    for place in spare:
        if data.split_field is None and {cell.lower() for cell in table.column(place)} <= SPLIT_NAMES.keys():
            header[place] = "split"
    spare = [place for place in spare if header[place] not in ("split", data.split_field, data.group_field)]
    if not spare:
        raise NoLabelsError(f"{path}: it lists images, but no label beside each.")
    if data.label_field is not None:
        return table
    if spare[0] > image_place + 1 and not any(table.column(image_place + 1)):
        raise InputError(
            f"{path}: the column after the images is empty. If the labels are in column {spare[0] + 1}, set "
            f"data.label_field: {spare[0] + 1}."
        )
    _name_the_label(table, spare, data)
    return table


def _check_images(table: Table, image_place: int) -> None:
    """Refuse a row that lacks the file extension which the first row has."""
    if not is_image_name(table.rows[0][1][image_place]):
        return
    for line, cells in table.rows:
        if not is_image_name(cells[image_place]):
            raise InputError(
                f"{table.where(line)}: expected an image and its label; got '{cells[image_place][:80]}'. "
                f"Remove this {table.unit}, or put a path with a separator in quotes."
            )


def _name_the_label(table: Table, spare: list[int], data: Data) -> None:
    label_place, *further = spare
    table.header[label_place] = "label"
    if not further:
        return
    rows = [[cells[place] for place in sorted(spare)] for _, cells in table.rows]
    are_ticks = all(whole(cell) in _TICKS for cells in rows for cell in cells)
    if are_ticks and data.task != "regression":
        ticks = [list(map(whole, cells)) for cells in rows]
        is_one_hot = data.task != "multilabel" and all(own.count("1") == 1 for own in ticks)
        labels = [str(own.index("1")) if is_one_hot else f"[{', '.join(own)}]" for own in ticks]
    elif data.task == "regression":
        labels = [f"[{', '.join(cell or 'nan' for cell in cells)}]" for cells in rows]
    elif data.task == "multilabel" or _lists_tags(table, spare):
        labels = [repr([whole(cell) for cell in cells if cell]) for cells in rows]
    else:
        table.notes.append(
            f"The label is column {label_place + 1} of {table.path}. For another, give its number as "
            "data.label_field."
        )
        return
    for (_, cells), label in zip(table.rows, labels, strict=True):
        cells[label_place] = label
    for place in further:
        table.header[place] = ""


def _lists_tags(table: Table, spare: list[int]) -> bool:
    """Return whether rows have several labels. Refuse rows of uneven length that may mean something else."""
    label_place, *further = spare
    lengths = [sum(bool(cells[place]) for place in spare) for _, cells in table.rows]
    if len(set(lengths)) == 1:
        return False
    others = [cells[place] for _, cells in table.rows for place in further if cells[place]]
    labels = set(table.column(label_place))
    if 2 * sum(cell in labels for cell in others) > len(others):
        return True
    line = next(line for (line, _), length in zip(table.rows, lengths, strict=True) if length != lengths[0])
    raise InputError(
        f"{table.where(line)}: it has not as many labels as {table.unit} {table.rows[0][0]}. If they are "
        f"tags, set data.task: multilabel. To read just one column, give its number, as in "
        f"data.label_field: {label_place + 1}."
    )
