"""Tells measurements from classes that are numbered, and reads them."""

import re
from collections import Counter
from collections.abc import Collection

from thawtune.spaces.errors import InputError
from thawtune.trainables.data.sources import cells
from thawtune.trainables.data.sources.vocabulary import words

# Up to this many different whole numbers are usually classes.
_FEW = 20
# Numbers are counts if this share of them occur only once. A class seldom has a single image.
_RARE_SHARE = 0.1
_CLASS_WORDS = {
    *("class", "classes", "category", "species", "breed", "diagnosis", "type", "kind", "digit", "identity"),
    *("id", "idx", "index", "code", "classid", "labelid", "classname"),
}
_LABEL_WORDS = {"label", "labels", "target", "cls", "y"}
_QUANTITIES = {
    *("count", "counts", "amount", "quantity", "age", "weight", "mass", "length", "area", "volume"),
    *("price", "temperature", "angle", "distance", "speed", "percent", "percentage"),
}
_ORDERED = {"score", "rating", "grade", "level", "severity", "stage"}
_THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}[.,]\d{3}")
_FORMATTED = re.compile(
    r"(?P<before>[$€£]?) ?-?(\d{1,3}([\s,.']\d{3})+|\d+)([.,]\d+)? ?(?P<after>%|°[CF]?|[kcm]?[gml]|[$€£]|)"
)


def either(where: str, what: str, other: str = "multiclass") -> InputError:
    return InputError(f"{where}: {what}. Set data.task to {other} or to regression.")


def _whole_numbers_are_measured(where: str, column: str, counts: Counter[str]) -> bool:
    values = set(map(int, counts))
    named = set(words(column))
    if named & _CLASS_WORDS or len(values) <= 2:
        return False
    is_quantity = bool(named & _QUANTITIES)
    is_label = not is_quantity and bool(named & _LABEL_WORDS)
    are_indexes = min(values) >= 0 and max(values) <= 1.1 * len(values)
    if (len(values) <= _FEW and not is_quantity) or (are_indexes and is_label):
        return False
    if len(values) > _FEW:
        are_mostly_unique = 2 * len(values) > counts.total()
        has_rare = sum(count == 1 for count in counts.values()) >= _RARE_SHARE * len(values)
        if is_quantity or are_mostly_unique or (has_rare and not is_label and not are_indexes):
            return True
    raise either(
        where,
        f"'{column}' has {len(values):,} different whole numbers from {min(values)} to {max(values)}, "
        "which could be classes or a quantity",
    )


def check_formats(where: str, column: str, labels: Collection[str]) -> None:
    """Refuse many numbers with a unit or with marks between thousands. They would pass for names or tags."""
    known = sorted(label for label in labels if not cells.is_unknown(label))
    formatted = [label for label in known if not cells.is_number(label)]
    if len(known) <= _FEW or not formatted:
        return
    found = [_FORMATTED.fullmatch(label) for label in formatted]
    units = {(match["before"], match["after"]) if match else None for match in found}
    if len(units) == 1 and None not in units:
        raise InputError(
            f"{where}: '{column}' has numbers with a unit or with marks between thousands, such as "
            f"'{formatted[0]}'. Remove those, or set data.task to multiclass or multilabel."
        )


def _ambiguous_thousands(numbers: Collection[str]) -> str | None:
    """Return a number such as 1,200, if its mark could stand for thousands."""
    with_commas = sorted(text for text in numbers if "," in text)
    if with_commas:
        return with_commas[0] if all(map(_THOUSANDS.fullmatch, with_commas)) else None
    # Three decimals are common, so a point is in doubt only beside whole numbers that are far larger.
    with_points = sorted(text for text in numbers if "." in text)
    if not with_points or not all(map(_THOUSANDS.fullmatch, with_points)):
        return None
    largest_whole = max((abs(float(text)) for text in numbers if "." not in text), default=0)
    largest_other = max(abs(float(text)) for text in with_points)
    return with_points[0] if largest_whole > max(100, 2 * largest_other) else None


def are_measured(where: str, column: str, labels: Counter[str]) -> bool:
    """Return whether the labels are numeric targets. Refuse those that could as well be classes."""
    known = Counter({label: count for label, count in labels.items() if not cells.is_unknown(label)})
    numbers = Counter({label: count for label, count in known.items() if cells.is_number(label)})
    if not numbers:
        return False
    has_fractions = not all(map(cells.is_whole, numbers))
    if len(numbers) < len(known):  # `read_numbers` names a stray word among measurements
        is_a_stray = len(numbers) > _FEW and 10 * (len(known) - len(numbers)) < len(numbers)
        return is_a_stray and (has_fractions or not _QUANTITIES.isdisjoint(words(column)))
    with_commas = [label.split(",") for label in known if "," in label]
    if with_commas and all(part in known for parts in with_commas for part in parts):
        example = ",".join(with_commas[0])
        raise either(where, f"'{example}' could be two tags or one number", "multilabel")
    return has_fractions or _whole_numbers_are_measured(where, column, numbers)


def ordered_notes(column: str, names: Collection[str]) -> list[str]:
    """Return a note on classes that are probably steps of a scale."""
    if len(names) <= 2 or _ORDERED.isdisjoint(words(column)) or not all(map(cells.is_whole, names)):
        return []
    return [
        f"Each of the {len(names)} values of '{column}' is a class. To predict it as a number, set "
        "data.task: regression."
    ]


def read_numbers(where: str, column: str, texts: Collection[str]) -> dict[str, float | None]:
    """Return the value of each text of one column. None stands for unknown."""
    ambiguous = _ambiguous_thousands([text for text in texts if cells.is_number(text)])
    if ambiguous is not None:
        raise InputError(
            f"{where}: the mark in '{ambiguous}' under '{column}' could stand for decimals or thousands. "
            "Write thousands without a mark, and decimals with a point and a fourth digit."
        )
    values = {text: cells.number(text) for text in texts}
    for text in sorted(texts):
        if values[text] is None and not cells.is_unknown(text):
            raise InputError(f"{where}: '{column}' must be a number, or empty if unknown; got '{text[:60]}'.")
    return values
