"""Checks labels that are classes, and gives those that are numbers their names."""

from collections.abc import Collection, Sequence

from thawtune.spaces.errors import InputError, first_few
from thawtune.trainables.data.sources.cells import MISSING, is_number, is_whole
from thawtune.trainables.data.sources.listing import Listing


def check_spellings(where: str, labels: Collection[str], noun: str = "class") -> None:
    spelt: dict[str, str] = {}
    for label in sorted(labels):
        other = spelt.setdefault(" ".join(label.casefold().split()), label)
        if other != label:
            raise InputError(f"{where}: are the labels '{other}' and '{label}' one {noun}? Use one spelling.")


def check_missing(where: str, names: Collection[str]) -> list[str]:
    """Refuse names of classes that mean no label. Return warnings about those that may."""
    missing = sorted(name for name in names if name.lower() in MISSING)
    known = [name for name in names if name not in missing]
    are_numbers = bool(known) and all(map(is_number, known))
    warnings = []
    for name in missing:
        if are_numbers or name.lower() not in MISSING[:2]:
            raise InputError(
                f"{where}: '{name}' means no label. Remove those rows. If it is a class, list it with the "
                "others under data.classes."
            )
        warnings.append(f"'{name}' is read as a class. If it means no label, remove those rows of {where}.")
    return warnings


def name_labels(listing: Listing, classes: Sequence[str] | None) -> None:
    """Replace labels that are numbers by the `classes` that they index, unless they are among those names."""
    found = {entry.label for entry in listing.entries}
    numbers = {label: int(label) for label in found if is_whole(label)}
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
