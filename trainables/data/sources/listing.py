"""What every kind of source is first turned into: a list of labelled images."""

import os
import sys
import time
from dataclasses import dataclass, field
from typing import NamedTuple

from thawtune.spaces.data_version import DATA_VERSION, DataVersion, DecodeSpec
from thawtune.spaces.errors import InputError, first_few
from thawtune.spaces.resize import ResizeMode
from thawtune.spaces.sweep import Task
from thawtune.trainables.data.decode.image import MAX_FILE_BYTES, UnreadableError
from thawtune.trainables.data.sources.containers import read_zipped, unpacked_column
from thawtune.trainables.io.storage import RETRY_SECONDS, locate, with_retries
from thawtune.trainables.problems.named_values import NamedValues

MAX_IMAGES = 5_000_000
SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation"), "val"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class NoLabelsError(InputError):
    """A table lists images without labels."""


class Entry(NamedTuple):
    location: str
    label: str  # a class, or the `NamedValues` of its tags or targets
    split: str = "train"
    group: str = ""
    member: str = ""  # its name, where the file at `location` holds many images
    offset: int = 0  # in such a file: its first byte, or its row in a .beton file
    size: int = 0
    digest: str = ""

    @property
    def name(self) -> str:
        return f"{self.location}#{self.member}" if self.member else self.location

    @property
    def shown(self) -> str:
        """The image's name for users. A Dataset's item has no file, and is named by its split and index."""
        return self.member if self.member and self.location.endswith(".images") else self.name

    @property
    def short_name(self) -> str:
        """The end of `shown`, which is enough to find it by."""
        return "/".join(self.shown.rsplit("/", 3)[-3:])

    def read(self) -> bytes:
        if self.member and self.location.lower().endswith(".zip"):
            return read_zipped(self.location, self.member)
        if self.member and self.location.lower().endswith(".parquet"):
            return read_range(unpacked_column(self.location, self.member), self.offset, self.size)
        if self.member:
            return read_range(self.location, self.offset, self.size)
        try:
            with open(self.location, "rb") as file:
                if file.seek(0, 2) > MAX_FILE_BYTES:
                    raise UnreadableError(f"larger than {MAX_FILE_BYTES:,} bytes")
                file.seek(0)
                return file.read()
        except OSError as error:
            raise UnreadableError(error.strerror) from None


def read_range(location: str, offset: int, size: int) -> bytes:
    def read() -> bytes:
        fs, path = locate(location)
        with fs.open_input_file(path) as file:
            return bytes(file.read_at(size, offset))

    return with_retries(read, location, RETRY_SECONDS)


def reading_threads() -> int:
    """Return how many threads read or decode images, outside a trial."""
    return min(16, os.cpu_count() or 1)


class ClassFile(NamedTuple):
    """A file such as `classes.txt`, which names the numbers that a list has as labels."""

    name: str
    lines: list[str]


@dataclass
class Listing:
    reader: str  # decoded, shards or beton
    entries: list[Entry] = field(default_factory=list)
    classes: list[str] | None = None  # where the source gives their order
    class_file: ClassFile | None = None
    # What `settle_task` decides.
    task: Task = "multiclass"
    tag_columns: list[str] | None = None  # where each tag has one
    # What it goes by.
    stored_task: Task | None = None  # of a pack, or of a Dataset in a run folder
    label_columns: list[str] = field(default_factory=list)  # or fields
    has_value_columns: bool = False  # there is one for each tag or target
    has_class_names: bool = False  # the labels are the names of folders or files
    first_blank: str | None = None  # where a row has no label
    lacks_untagged: bool = False  # images without a label were left out, which tags would allow
    label_sources: list[str] = field(default_factory=list)  # paths or words, for `inspect`
    skipped: dict[str, str] = field(default_factory=dict)  # why each unreadable image is, by its name
    # By name, why a file is not listed: `without a label`.
    left_out: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    # The action and the label's text that `data.review` has, by the image's name.
    reviewed: dict[str, tuple[str, str]] = field(default_factory=dict)
    kept_copies: set[str] = field(default_factory=set)  # the images that it keeps beside their copies
    rules: DataVersion = DATA_VERSION  # by which it was read
    has_guessed_groups: bool = False
    has_split_column: bool = False
    # For each id column whose values repeat: its value, by the image's name.
    ids: dict[str, dict[str, str]] = field(default_factory=dict)
    sample: int | None = None  # `data.sample`, or what a fit has chosen for it
    # The training images that the sample has left out, in the order in which more are taken. None is read.
    reserve: list[Entry] = field(default_factory=list)
    # For how many images one of the sample stands, by its split and its label. A whole split has none.
    stands_for: dict[str, dict[str, float]] = field(default_factory=dict)
    # What a pack knows of its images.
    decoding: DecodeSpec | None = None
    packed_as: tuple[int, ResizeMode] | None = None  # the size and the fit of a .beton pack's pixels
    has_checked_splits: bool = False

    @property
    def largest_size(self) -> int | None:
        return self.packed_as[0] if self.packed_as else None

    def files(self) -> list[str]:
        """Return the files that hold its images and its labels."""
        label_files = [source for source in self.label_sources if os.path.isabs(source)]
        return [*filter(os.path.exists, label_files), *dict.fromkeys(e.location for e in self.entries)]

    def restore_task(self, index: dict) -> None:
        """Read the labels as those of the task that a pack's manifest or a stored Dataset's index names."""
        self.task = index.get("task", "multiclass")  # format 1 names none
        self.stored_task = self.task
        if self.task != "multiclass":
            self.entries = [entry._replace(label=NamedValues(entry.label)) for entry in self.entries]

    def take(self, other: "Listing", split: str | None) -> None:
        """Add another listing's entries, to this split or else to their own."""
        has_value_columns = self.has_value_columns or other.has_value_columns
        if self.entries and has_value_columns and set(self.label_columns) != set(other.label_columns):
            differing = sorted(set(self.label_columns) ^ set(other.label_columns))
            raise NoLabelsError(
                f"{first_few(other.label_sources) or 'data'}: its labels are in other columns than the "
                f"training images'. Only one of the two has {first_few(map(repr, differing))}."
            )
        self.has_value_columns = has_value_columns
        self.label_columns = list(dict.fromkeys(self.label_columns + other.label_columns))
        self.has_class_names |= other.has_class_names
        self.first_blank = self.first_blank or other.first_blank
        self.lacks_untagged |= other.lacks_untagged
        self.entries += [entry._replace(split=split or entry.split) for entry in other.entries]
        self.classes = self.classes or other.classes
        self.class_file = self.class_file or other.class_file
        self.label_sources = list(dict.fromkeys(self.label_sources + other.label_sources))
        self.skipped |= other.skipped
        self.left_out |= other.left_out
        self.warnings = list(dict.fromkeys(self.warnings + other.warnings))
        self.has_guessed_groups |= other.has_guessed_groups
        self.has_split_column |= other.has_split_column
        for column, values in other.ids.items():
            self.ids.setdefault(column, {}).update(values)


class ProgressTicker:
    """Prints how far a scan has come, once it has taken a while."""

    interval = 3.0

    def __init__(self, what: str, total: int | None = None) -> None:
        self._text = f"{what}: {{:,}}" + ("" if total is None else f" of {total:,}")
        self._due = time.monotonic() + self.interval

    def at(self, done: int) -> None:
        if time.monotonic() >= self._due:
            print(self._text.format(done), file=sys.stderr, flush=True)
            self._due = time.monotonic() + self.interval
