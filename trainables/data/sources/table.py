"""A table of text cells, whichever kind of file it was read from."""

from dataclasses import dataclass, field


@dataclass
class Table:
    path: str
    header: list[str]
    rows: list[tuple[int, list[str]]]  # with their line numbers, and as long as the header
    classes: dict[str, list[str]] = field(default_factory=dict)  # by column, where the file names them
    embedded: dict[str, list[int]] = field(default_factory=dict)  # by column: the size of each image in it

    def column(self, place: int) -> list[str]:
        return [cells[place] for _, cells in self.rows]
