"""Writes a page with samples of each class, tag or range of values, made square as for a model."""

import contextlib
import importlib.resources
import itertools
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
from PIL import Image

from thawtune.search.diagnostics.inspection_text import facts, left_out_lines
from thawtune.search.reports.page.html_file import free_place, render
from thawtune.trainables.data.catalog import Catalog
from thawtune.trainables.data.decode.image import UnreadableError, View, decode_to_view, jpeg_address
from thawtune.trainables.data.loaders.beton import file_reader
from thawtune.trainables.io.storage import Folder, Location
from thawtune.trainables.problems.number_scores import exact_text
from thawtune.trainables.problems.regression import Regression

_MARK = b'<meta name="generator" content="thawtune inspect">'
_MAX_SECTIONS = 200
# The page has about this many pictures, but at least one of each class in each split.
_PICTURES = 600
_MOST_OF_A_SPLIT = {"train": 6, "val": 2, "test": 2}
_MAX_SIDE = 336


def page_place(html: Location) -> tuple[Folder, str]:
    return free_place(html, "--html", "a page of samples", _MARK)


def _sections(catalog: Catalog) -> Iterator[tuple[str, dict[str, np.ndarray]]]:
    """Yield a heading for each class, tag or range of values, with the ids of its images in each split."""
    problem = catalog.problem
    splits = catalog.splits

    def ids(chosen: Iterable[np.ndarray]) -> dict[str, np.ndarray]:
        return dict(zip(splits, map(np.flatnonzero, chosen), strict=True))

    if isinstance(problem, Regression):
        first_values = problem.in_units(splits["train"].labels)[:, 0]
        for stratum in np.unique(splits["train"].strata):
            own = first_values[splits["train"].strata == stratum]
            own = own[~np.isnan(own)]
            heading = f"from {exact_text(own.min())} to {exact_text(own.max())}" if len(own) else "unknown"
            yield f"{problem.classes[0]} {heading}", ids(s.strata == stratum for s in splits.values())
    elif problem.task == "multilabel":
        yield "No tag", ids(~(split.labels == 1).any(1) for split in splits.values())
        for tag, name in enumerate(problem.classes):
            yield name, ids(split.labels[:, tag] == 1 for split in splits.values())
    else:
        for label, name in enumerate(problem.classes):
            yield name, ids(split.labels == label for split in splits.values())


def _samples(catalog: Catalog, ids: dict[str, np.ndarray], share: float, view: View) -> list[dict[str, str]]:
    read = file_reader(catalog.reader)
    samples = []
    for name, split in catalog.splits.items():
        count = min(len(ids[name]), max(1, int(share * _MOST_OF_A_SPLIT[name])))
        for place in range(count):
            sample = ids[name][place * len(ids[name]) // count]
            entry = split.entry(sample)
            with contextlib.suppress(UnreadableError):  # shards are checked only as they are read
                picture = Image.fromarray(decode_to_view(read(entry), view)[0])
                label = catalog.problem.label_text(split.labels[sample])
                samples.append(
                    {"src": jpeg_address(picture), "split": name, "name": entry.short_name, "label": label}
                )
    return samples


def write_samples(
    place: tuple[Folder, str], values: dict[str, Any], catalog: Catalog, image_size: int
) -> str:
    view = View(min(image_size, _MAX_SIDE), catalog.shape, decoding=catalog.decoding)
    sections = list(itertools.islice(_sections(catalog), _MAX_SECTIONS + 1))
    is_cut = len(sections) > _MAX_SECTIONS
    sections = sections[:_MAX_SECTIONS]
    share = min(1, _PICTURES / len(sections) / sum(_MOST_OF_A_SPLIT.values()))
    rows = [
        {
            "name": name,
            "counts": {split: len(own) for split, own in ids.items()},
            "samples": _samples(catalog, ids, share, view),
        }
        for name, ids in sections
    ]
    shown = {
        "facts": facts(values),
        "left_out_lines": left_out_lines(values),
        "rows": rows,
        "is_cut": is_cut,
        "outputs": catalog.problem.counted,
        "side": view.side,
    }
    folder, name = place
    template = importlib.resources.files("thawtune.search.diagnostics") / "inspection.html.jinja"
    folder.write(name, render(template.read_text("utf-8"), **values | shown))
    return folder / name
