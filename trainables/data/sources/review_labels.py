"""Turns the text in a review's column `label` into a label of the data's task."""

import json
from collections import defaultdict
from collections.abc import Iterable, Sequence

from thawtune.spaces.errors import InputError, suggest
from thawtune.trainables.data.sources import cells, number_labels, tag_lists
from thawtune.trainables.data.sources.listing import Listing
from thawtune.trainables.problems.named_values import Values, label_values, values_label
from thawtune.trainables.problems.names import loose_name
from thawtune.trainables.problems.registry import PROBLEMS

_NO_TAG = ("no tag", "none")


class LabelReader:
    """A name has to be one that the data has, so that a slip of the finger makes no new class."""

    def __init__(self, listing: Listing, more_names: Sequence[str]) -> None:
        """`more_names` are classes or tags that a model has, though this data may not."""
        self._task = listing.task
        self._noun = PROBLEMS[listing.task].nouns[0]
        own: Iterable[str] = listing.classes or sorted({entry.label for entry in listing.entries})
        self._names = dict.fromkeys(own)
        self._alike = defaultdict(list)
        for name in self._names:
            self._alike[loose_name(name)].append(name)
        if self._task != "regression" and listing.tag_columns is None:
            for name in more_names:
                if loose_name(name) not in self._alike:
                    self._names[name] = None
                    self._alike[loose_name(name)].append(name)

    def label(self, text: str, old: str, where: str) -> str:
        if self._task == "multiclass":
            return self._name(text, where)
        if self._task == "multilabel":
            return values_label(self._tags(text, label_values(old), where))
        return values_label(self._numbers(text, label_values(old), where))

    def _known(self, text: str) -> str | None:
        # An apostrophe keeps a spreadsheet from running a name such as `=a`, and it may make 3.0 of 3.
        spellings = (text, text.removeprefix("'"), cells.whole(text))
        for spelling in spellings:
            if spelling in self._names:
                return spelling
        for spelling in spellings:
            if len(alike := self._alike.get(loose_name(spelling), [])) == 1:
                return alike[0]
        return None

    def _name(self, text: str, where: str) -> str:
        if (name := self._known(text)) is not None:
            return name
        advice = "" if self._task == "regression" else " For a new one, list them all under data.classes."
        raise InputError(
            f"{where}: the data has no {self._noun} '{text[:60]}'. {suggest(text[:60], self._names)}{advice}"
        )

    def _listed_tags(self, text: str) -> list[str]:
        if self._known(text) is not None:
            return [text]
        if text.lower() in _NO_TAG:
            return []
        if (items := cells.listed_items(text)) is not None:
            return items
        marks = "|;" if set("|;") & set(text) else "," if "," in text else " "
        return tag_lists.cut_tags(text, marks) or [text]

    def _tags(self, text: str, old: Values, where: str) -> Values:
        """A tag that was unknown stays so, unless it is listed."""
        unknown: Values = {tag: None for tag, value in old.items() if value is None}
        return unknown | {self._name(tag, where): 1 for tag in self._listed_tags(text)}

    def _numbers(self, text: str, old: Values, where: str) -> Values:
        """A target that is not named keeps its value."""
        first = next(iter(self._names))
        given = {first: text.removeprefix("'")}
        if len(self._names) > 1 or text.startswith("{"):
            given = _named_numbers(text, where, example=json.dumps({first: 1.5}, ensure_ascii=False))
        values = dict(old)
        for key, number in given.items():
            name = self._name(key, where)
            if (value := cells.number(number)) is None:
                raise InputError(f"{where}: '{name}' must be a number; got '{number[:60]}'.")
            if "," in number:  # which may stand for thousands
                number_labels.read_numbers(where, "label", [number])
            values[name] = value
        return values


def _named_numbers(text: str, where: str, example: str) -> dict[str, str]:
    try:
        values = json.loads(text)
    except (ValueError, RecursionError):
        values = None
    if not isinstance(values, dict) or not values:
        raise InputError(f"{where}: name each target that changes, as in {example}; got '{text[:60]}'.")
    return {name: str(value) for name, value in values.items()}
