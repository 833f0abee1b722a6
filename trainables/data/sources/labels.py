"""Checks that labels are classes, and gives those that are numbers their names."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

from thawtune.spaces.errors import InputError, first_few
from thawtune.trainables.data.sources.listing import Listing

SEVERAL_LABELS = "Several labels per image are not supported yet."
NUMERIC_TARGETS = "Numeric targets are not supported yet."
_AS_THEY_ARE = "If each is one class, list them under data.classes."
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|\.\d+)(e[-+]?\d+)?", re.IGNORECASE)
_WHOLE = re.compile(r"-?\d{1,18}")
_SCIENTIFIC = re.compile(r"-?\d(\.\d+)?e\+0\d", re.IGNORECASE)
_MISSING = ("na", "null", "n/a", "nan", "#n/a")  # the first two are also names
_FEW_NUMBERS = 20


def without_zero_decimals(cell: str) -> str:
    return re.sub(r"^(-?\d+)[.,]0+$", r"\1", cell)


def whole(cell: str) -> str:
    """Return a whole number in its plain form. A spreadsheet may have turned 3 into 3.0 or 3.00e+00."""
    if _SCIENTIFIC.fullmatch(cell) and float(cell).is_integer():
        return str(int(float(cell)))
    return without_zero_decimals(cell)


def check_labels(where: str, labels: Iterable[str], classes: Sequence[str] | None) -> list[str]:
    """Refuse labels that are missing or combined, and return warnings. Names in `classes` always pass."""
    counts = Counter(labels)
    declared = set(classes or ())
    names = sorted(name for name in counts if name not in declared)
    missing = [name for name in names if name.lower() in _MISSING]
    known = [name for name in names if name not in missing]
    are_numbers = bool(known) and all(map(_NUMBER.fullmatch, known))
    warnings = []
    for name in missing:
        if are_numbers or name.lower() not in _MISSING[:2]:
            raise InputError(f"{where}: '{name}' means no label. Remove those rows. {_AS_THEY_ARE}")
        warnings.append(f"'{name}' is read as a class. If it means no label, remove those rows of {where}.")
    if are_numbers:
        return [] if classes else _check_numbers(where, names, counts.total())
    if combined := _combined(names):
        raise InputError(
            f"{where}: labels such as '{combined}' hold several. {SEVERAL_LABELS} {_AS_THEY_ARE}"
        )
    return warnings


def _check_numbers(where: str, names: list[str], images: int) -> list[str]:
    problem = f"the labels look like measurements: {first_few(names)}."
    if not all(map(_WHOLE.fullmatch, names)):
        raise InputError(f"{where}: {problem} {NUMERIC_TARGETS} {_AS_THEY_ARE}")
    values = set(map(int, names))
    are_indexes = min(values) >= 0 and max(values) <= 1.1 * len(values)
    if are_indexes or len(values) <= _FEW_NUMBERS:
        return []
    if 2 * len(values) > images:
        raise InputError(f"{where}: {problem} {NUMERIC_TARGETS} {_AS_THEY_ARE}")
    return [f"Each of the {len(values):,} numbers in {where} is read as a class. {NUMERIC_TARGETS}"]


def _combined(names: list[str]) -> str | None:
    """Return a label that is a list of other labels, if any.

    `red fox` beside `red panda` and `fox` is not.
    """
    for marks in ("|;", ",", "+/", " "):
        parts = {n: [p.strip(" '\"") for p in re.split(f"[{marks}]", n.strip("[]{}"))] for n in names}
        uses = Counter(part for own in parts.values() for part in set(own))
        alone = {own[0] for own in parts.values() if len(own) == 1}
        are_combinations = len(names) > len(uses) and len({len(own) for own in parts.values()}) > 1
        for name, own in parts.items():
            is_list = marks == "|;" or (marks == "," and name[0] in "[{")
            shared = [uses[part] > 1 for part in own]
            is_made_of_others = alone.issuperset(own) or (are_combinations and all(shared))
            if len(set(own)) > 1 and (is_made_of_others or (is_list and any(shared))):
                return name
    return None


def name_labels(listing: Listing, classes: Sequence[str] | None) -> None:
    """Replace labels that are numbers by the `classes` that they index, unless they are among those names."""
    found = {entry.label for entry in listing.entries}
    numbers = {label: int(label) for label in found if _WHOLE.fullmatch(label)}
    names: dict[str, str] = {}
    if classes and not found <= set(classes):
        names = {label: classes[index] for label, index in numbers.items() if 0 <= index < len(classes)}
        if names.keys() != found and found & set(classes) & numbers.keys():
            raise InputError(
                f"data.classes: the labels {first_few(sorted(found))} are neither all among its names nor "
                f"all indexes from 0 to {len(classes) - 1}."
            )
    elif not classes and len(set(numbers.values())) < len(numbers):
        names = {label: str(number) for label, number in numbers.items()}
        listing.classes = None
        listing.warnings.append("Labels that differ in their leading zeros alone are read as one class.")
    rename_labels(listing, names, classes)


def rename_labels(listing: Listing, names: dict[str, str], classes: Sequence[str] | None) -> None:
    if classes:
        listing.classes = list(classes)
    if names:
        listing.entries = [e._replace(label=names.get(e.label, e.label)) for e in listing.entries]
