"""Makes the problem that a listing's training images pose, and refuses one that cannot be learnt."""

from collections import Counter

from thawtune.spaces.errors import InputError, first_few, suggest
from thawtune.trainables.data.sources.listing import Listing
from thawtune.trainables.data.sources.tasks import sorted_names
from thawtune.trainables.problems.multiclass import Multiclass
from thawtune.trainables.problems.multilabel import Multilabel
from thawtune.trainables.problems.named_values import label_values
from thawtune.trainables.problems.problem import Problem
from thawtune.trainables.problems.regression import Regression

MAX_CLASSES = 50_000


def problem_of(listing: Listing) -> Problem:
    if listing.task == "multiclass":
        return Multiclass(classes=_classes(listing))
    names = listing.classes or []
    labels = [entry.label for entry in listing.entries if entry.split == "train"]
    if listing.task == "regression":
        return Regression.of(names, labels)
    _check_tags(names, labels)
    return Multilabel.of(names, labels)


def _check_tags(tags: list[str], labels: list[str]) -> None:
    present = Counter[str]()
    unknown = Counter[str]()
    for label, count in Counter(labels).items():
        for tag, value in label_values(label).items():
            (unknown if value is None else present)[tag] += count
    never_absent = [tag for tag in tags if present[tag] + unknown[tag] == len(labels)]
    if only_ones := [tag for tag in never_absent if unknown[tag] and present[tag]]:
        raise InputError(
            f"data: no training image has a 0 for {first_few(map(repr, only_ones))}, and an empty cell means "
            "unknown. Write 0 where a tag is absent."
        )
    if not present.keys() - never_absent:
        raise InputError("data: no tag is present in some training images and absent in others.")


def _classes(listing: Listing) -> list[str]:
    trained = {entry.label for entry in listing.entries if entry.split == "train"}
    for entry in listing.entries:
        if entry.label not in trained:
            raise InputError(
                f"data: the class '{entry.label}' is in the {entry.split} split but not in the training "
                f"split. {suggest(entry.label, sorted(trained))}"
            )
    if len(trained) < 2:
        raise InputError(
            f"data.path: found one class only ({first_few(trained)}), and a classifier needs two. "
            "Give the folder that directly holds the class folders."
        )
    if len(trained) > MAX_CLASSES:
        raise InputError(f"data: {len(trained):,} classes; {MAX_CLASSES:,} are allowed. Check the labels.")
    if listing.classes is None:
        return sorted_names(trained)
    if unknown := sorted(trained - set(listing.classes)):
        raise InputError(f"data.classes: it lacks {first_few(unknown)}.")
    if len(set(listing.classes)) < len(listing.classes):
        raise InputError(f"data.classes: '{Counter(listing.classes).most_common(1)[0][0]}' is listed twice.")
    return listing.classes
