"""An inspection in words, for the terminal and the page."""

from typing import Any

from thawtune.search.reports.text.summary_text import format_table
from thawtune.spaces.errors import first_few
from thawtune.trainables.problems.number_scores import exact_text
from thawtune.trainables.problems.registry import PROBLEMS

_SHOWN_CLASSES = 100
_FITS = {
    "crop": "cropped to their centre",
    "square": "cropped to their largest square",
    "pad": "padded to a square",
    "stretch": "stretched to a square",
}


def _task_text(values: dict[str, Any]) -> str:
    count = len(values["classes"])
    if values["task"] == "multiclass":
        return f"one of {count:,} classes for each image"
    if values["task"] == "multilabel":
        return f"any of {count:,} tags, or none, for each image"
    ranges = (
        f"{name} from {exact_text(own['min'])} to {exact_text(own['max'])}, "
        f"median {exact_text(own['median'])}"
        for name, own in values["target_ranges"].items()
    )
    return f"{'a number' if count == 1 else f'{count:,} numbers'} for each image ({first_few(ranges, 10)})"


def facts(values: dict[str, Any]) -> dict[str, str]:
    """Return a sentence for each heading."""
    images = ", ".join(f"{count:,} {split}" for split, count in values["images"].items())
    if values["val_is_held_out"]:
        images += ". The data has no val split, so that is held out"
    groups = values["groups"]
    related = "none"
    if groups["count"]:
        related = (
            f"{groups['count']:,}, with {groups['images']:,} images in all "
            f"and up to {groups['largest']:,} each. A group stays on one side of the split"
        )
    return {
        "Task": f"{values['task']}: {_task_text(values)}.",
        "Labels": f"from {first_few(values['labels_from'], 3) or 'the records that hold the images'}.",
        "Images": f"{images}.",
        "Shape": f"the images are {_FITS[values['fit']]} (data.fit: {values['fit']}).",
        "Groups": f"{related}.",
    }


def left_out_lines(values: dict[str, Any]) -> list[str]:
    return [f"{len(names):,} {why}: {first_few(names, 2)}" for why, names in values["left_out"].items()]


def inspection_text(values: dict[str, Any]) -> str:
    counts = values["class_counts"]
    classes = list(zip(values["classes"], *counts.values(), strict=True))
    table = format_table([(PROBLEMS[values["task"]].nouns[0], *counts), *classes[:_SHOWN_CLASSES]])
    if len(classes) > _SHOWN_CLASSES:
        table.append(f"and {len(classes) - _SHOWN_CLASSES:,} more; --json has all")
    left_out = [f"  {line}" for line in left_out_lines(values)]
    sections = [
        format_table([(f"{heading}:", text) for heading, text in facts(values).items()]),
        [f"  {line}" for line in table],
        ["Left out:", *left_out] if left_out else ["Nothing is left out."],
        [f"Note: {note}" for note in values["notes"]],
        [f"The samples are in {values['page']}"] if values["page"] else [],
    ]
    return "\n\n".join("\n".join(lines) for lines in sections if lines)
