"""Decides whether a listing's labels are classes, tags or numbers, and gives them their final form.

It is done once for all splits, since a small one alone might look like another task.
"""

from collections import Counter
from collections.abc import Collection, Mapping

from thawtune.spaces.errors import InputError, first_few
from thawtune.spaces.section import normalize_unicode
from thawtune.spaces.sweep import Data, Task
from thawtune.trainables.data.sources import cells, number_labels, tag_lists
from thawtune.trainables.data.sources.class_files import names_by_class_file
from thawtune.trainables.data.sources.labels import check_missing, check_spellings
from thawtune.trainables.data.sources.listing import Listing
from thawtune.trainables.data.sources.tag_folders import copies_notes, join_copies
from thawtune.trainables.problems.named_values import NamedValues, Values, label_values, values_label

MAX_OUTPUTS = 5_000  # tags or targets
_MAX_VALUES = 250_000_000  # images times outputs, of 4 bytes each

ValuesByLabel = dict[str, Values]


def sorted_names(names: Collection[str]) -> list[str]:
    return sorted(sorted(names), key=int if all(name.isdecimal() for name in names) else str)


def settle_task(listing: Listing, data: Data) -> None:
    if listing.stored_task and data.task not in ("auto", listing.stored_task):
        raise InputError(f"data.task: {data.path} was written for {listing.stored_task}; got {data.task}.")
    wanted = listing.stored_task or data.task
    if listing.has_class_names and wanted == "auto":
        listing.warnings += copies_notes(listing)
        wanted = "multiclass"
    if listing.has_class_names and wanted == "multilabel":
        join_copies(listing)
    if listing.has_class_names and wanted == "multiclass" and listing.first_blank is None:
        return  # a folder's name is a class, whatever it looks like
    _Settler(listing, data, wanted).settle()


class _Settler:
    def __init__(self, listing: Listing, data: Data, wanted: str) -> None:
        self._listing = listing
        self._wanted = wanted
        self._where = next(iter(listing.label_sources), data.path or "data.dataset")
        self._declared = list(data.classes or listing.classes or ())
        self._counts = Counter(entry.label for entry in listing.entries)
        self._columns = listing.label_columns
        self._column = next(iter(self._columns), "label")
        self._values: ValuesByLabel = {
            label: label_values(label) for label in self._counts if isinstance(label, NamedValues)
        }
        self._names = set(self._declared)  # each is one class or tag, whatever it looks like
        self._plain = [label for label in self._counts if label not in self._values]
        self._lists = {}
        for label in self._plain:
            if label not in self._names and (items := cells.listed_items(label)) is not None:
                self._lists[label] = items

    def settle(self) -> None:
        self._read_vectors()
        task = self._detected() if self._wanted == "auto" else self._wanted
        if task == "multilabel":
            self._apply("multilabel", *self._tags())
        elif task == "regression":
            self._apply("regression", *self._numbers())
        else:
            self._settle_classes()

    def _read_vectors(self) -> None:
        """Name the items of lists that have a number for each output, such as `[0, 1, 1]`."""
        lengths = {len(items) for items in self._lists.values()}
        texts = {item for items in self._lists.values() for item in items}
        known = {text for text in texts if not cells.is_unknown(text)}
        are_ticks = all(cells.tick(text) is not None for text in known) or known == {"1", "-1"}
        if len(lengths) != 1 or min(lengths) < 2 or not (are_ticks or all(map(cells.is_number, known))):
            return
        if not are_ticks and self._wanted != "regression":
            are_whole = all(map(cells.is_whole, known))
            if self._wanted != "auto" or (are_whole and len(self._lists) < len(self._plain)):
                return  # the numbers of tags
            if are_whole:
                what = f"lists such as {min(self._lists)} could be the numbers of tags, or quantities"
                raise number_labels.either(self._where, what, "multilabel")
        count = lengths.pop()
        if self._declared and len(self._declared) != count:
            raise InputError(
                f"data.classes: it has {len(self._declared)} names for lists of {count} numbers."
            )
        self._columns = self._declared or [str(place) for place in range(count)]
        if are_ticks and self._wanted != "regression":
            numbers = {text: float(bool(cells.tick(text))) if text in known else None for text in texts}
        else:
            numbers = number_labels.read_numbers(self._where, self._column, texts)
        for label, items in self._lists.items():
            named = zip(self._columns, map(numbers.get, items), strict=True)
            self._values[label] = {name: value for name, value in named if value != 0}
        self._plain = [label for label in self._plain if label not in self._lists]
        self._lists = {}

    def _are_one_hot(self) -> bool:
        return all([value for value in own.values() if value != 0] == [1] for own in self._values.values())

    def _detected(self) -> Task:
        if self._values:
            if any(value not in (0, 1, None) for own in self._values.values() for value in own.values()):
                return "regression"
            return "multiclass" if self._are_one_hot() else "multilabel"
        if any(len(items) != 1 and label[0] == "[" for label, items in self._lists.items()):
            return "multilabel"
        known = [label for label in self._plain if not cells.is_unknown(label)]
        is_named = self._declared or self._listing.class_file
        if not is_named:
            number_labels.check_formats(self._where, self._column, known)
        has_words = not all(map(cells.is_number, known))
        if has_words and tag_lists.evident_separators(self._inside_brackets(), self._names) is not None:
            return "multilabel"
        if not is_named and number_labels.are_measured(self._where, self._column, self._counts):
            return "regression"
        return "multiclass"

    def _inside_brackets(self) -> set[str]:
        return {"|".join(self._lists[label]) if label in self._lists else label for label in self._plain}

    def _settle_classes(self) -> None:
        listing = self._listing
        if listing.first_blank is not None:
            raise InputError(
                f"{listing.first_blank}: the row needs an image and a label. Fill it in or remove it. "
                "If an image may have no tag, set data.task: multilabel."
            )
        if not self._are_one_hot():
            raise InputError(
                f"{self._where}: an image has several labels or none, but the task is multiclass."
            )
        if self._values:
            classes = {
                label: max(own, key=lambda name: own[name] or 0) for label, own in self._values.items()
            }
            listing.entries = [e._replace(label=classes.get(e.label, e.label)) for e in listing.entries]
        names = set(self._plain) - self._names
        listing.warnings += check_missing(self._where, names)
        if self._wanted == "auto":
            listing.warnings += number_labels.ordered_notes(self._column, names)

    def _listed_tags(self) -> ValuesByLabel:
        known = [label for label in self._plain if not cells.is_unknown(label)]
        if not self._values and not self._lists and all(cells.answer(label) is not None for label in known):
            self._columns = [self._column]  # one column of 0 and 1
            ticks = {label: cells.answer(label) for label in self._plain}
            return {label: {self._column: None if on is None else float(on)} for label, on in ticks.items()}
        # Beside lists, other text is a list of one.
        marks = "" if self._values or self._lists else tag_lists.separators_of_tags(self._plain, self._names)
        found: ValuesByLabel = {}
        for label in self._plain:
            tags = self._lists.get(label)
            if tags is None:
                tags = [label] if label in self._names else tag_lists.cut_tags(label, marks)
            found[label] = dict.fromkeys(map(normalize_unicode, tags), 1)
        return found

    def _names_of_numbers(self, tags: set[str]) -> dict[str, str]:
        """Return the names of tags that are indexes."""
        if not tags or not all(map(str.isdecimal, tags)) or tags <= self._names:
            return {}
        if self._declared:
            return {tag: self._declared[int(tag)] for tag in tags if int(tag) < len(self._declared)}
        return names_by_class_file(self._listing, tags) or {tag: str(int(tag)) for tag in tags}

    def _tags(self) -> tuple[list[str], ValuesByLabel]:
        found = self._values | self._listed_tags()
        for own in found.values():
            for name, value in own.items():
                if value not in (0, 1, None):
                    raise InputError(f"{self._where}: the tag '{name}' must be 0 or 1; got {value:g}.")
        has_columns = len(self._columns) > 1 or any(self._column in own for own in found.values())
        in_order = self._columns if has_columns else []
        tags = {name for own in found.values() for name in own}.union(in_order)
        renamed = self._names_of_numbers(tags)
        tags = {renamed.get(tag, tag) for tag in tags}
        declared = self._declared or self._listing.classes
        if declared and (lacking := sorted(tags - set(declared))):
            raise InputError(f"data.classes: it lacks {first_few(lacking)}.")
        check_spellings(self._where, tags - self._names, "tag")
        in_order = [renamed.get(tag, tag) for tag in in_order]
        self._listing.tag_columns = in_order or None
        by_label = {
            label: {renamed.get(tag, tag): value and 1 for tag, value in own.items() if value != 0}
            for label, own in found.items()
        }
        return list(declared or dict.fromkeys([*in_order, *sorted_names(tags)])), by_label

    def _numbers(self) -> tuple[list[str], ValuesByLabel]:
        where = self._where
        if self._values and any(self._plain):
            raise InputError(f"{where}: some images have several numbers, and others '{max(self._plain)}'.")
        if self._values:
            keys = sorted_names({name for own in self._values.values() for name in own})
            has_columns = len(self._columns) > 1
            names = self._declared or (self._columns if has_columns else keys)
            if lacking := sorted(set(keys) - set(names)):
                raise InputError(f"data.classes: it lacks {first_few(lacking)}.")
            default = {name: 0.0 if has_columns and name in self._columns else None for name in names}
            return names, {
                label: default | self._values.get(label, dict.fromkeys(names)) for label in self._counts
            }
        if len(self._columns) > 1:
            raise InputError(
                f"{where}: the tables have different columns for the target: {first_few(self._columns)}. "
                "Name one in data.label_field."
            )
        name = self._declared[0] if len(self._declared) == 1 else self._column
        numbers = number_labels.read_numbers(where, self._column, self._plain)
        return [name], {label: {name: value} for label, value in numbers.items()}

    def _apply(self, task: Task, names: list[str], by_label: Mapping[str, Values]) -> None:
        """Store the labels. An image of which nothing is known is left out."""
        listing = self._listing
        if len(names) > MAX_OUTPUTS or len(names) * len(listing.entries) > _MAX_VALUES:
            raise InputError(
                f"{self._where}: {len(names):,} tags or targets for {len(listing.entries):,} images. "
                f"{MAX_OUTPUTS:,} are allowed, and {_MAX_VALUES:,} values in all."
            )
        if len(set(names)) < len(names):
            raise InputError(f"data.classes: '{Counter(names).most_common(1)[0][0]}' is listed twice.")
        labels = {
            label: values_label(own)
            for label, own in by_label.items()
            if not own or sum(value is None for value in own.values()) < len(names)
        }
        unknown = [entry.shown for entry in listing.entries if entry.label not in labels]
        if unknown:
            listing.left_out |= dict.fromkeys(unknown, "without a label")
            listing.warnings.append(
                f"Leaving out {len(unknown):,} images whose labels are unknown: {first_few(unknown, 3)}."
            )
        listing.entries = [e._replace(label=labels[e.label]) for e in listing.entries if e.label in labels]
        listing.task = task
        listing.classes = names
