"""The page on which an audit's findings are reviewed: one file, which needs no server."""

import json
import math
import os
import re
import shlex
from collections import defaultdict
from typing import Any

import numpy as np

from thawtune.search.audit.findings import AuditFindings
from thawtune.search.audit.typical_images import TypicalImages
from thawtune.search.reports.page.held_pictures import picture_addresses, side_within
from thawtune.search.reports.page.html_file import content_policy, joined, render, static
from thawtune.spaces.data_version import DecodeSpec
from thawtune.spaces.plan import digest
from thawtune.spaces.section import normalize_unicode
from thawtune.spaces.sweep import Data
from thawtune.trainables.data.sources.listing import Listing
from thawtune.trainables.io.storage import Folder, is_remote
from thawtune.trainables.problems.problem import Problem
from thawtune.trainables.problems.regression import Regression

_OUT = "runs/reviewed"
_PACKAGE = "thawtune.search.audit"
_REVIEW = "review.csv"
_ON_THE_PAGE = 5000  # findings of each kind
# With at most this many classes, each class gets typical images, even if no suspect involves it.
_FEW_CLASSES = 100
# In all pictures together, which decides the size of the file.
_PIXELS_OF_FINDINGS = 300_000_000
_PIXELS_OF_TYPICAL_IMAGES = 20_000_000


def _setting(key: str, value: Any) -> str:
    """`--set` reads its value as YAML, of which JSON is a part."""
    is_plain = isinstance(value, str) and re.fullmatch(r"/[\w./-]+|[a-z_]+", value) is not None
    if not is_plain or value in ("null", "true", "false"):
        value = json.dumps(value, ensure_ascii=False)
    return f"--set {shlex.quote(f'data.{key}={value}')}"


def review_command(data: Data, review: str) -> str:
    """Return a line for a shell, or one of Python if the data was an object."""
    settings = Data.without_defaults(data.plain())
    settings["review"] = review
    path = settings.pop("path", None)
    objects = [key for key in ("dataset", "val", "test") if not isinstance(getattr(data, key), str | None)]
    if path and not objects:
        words = [_setting(key, value) for key, value in settings.items()]
        return f"thawtune fit {shlex.quote(path)} --out {_OUT} {' '.join(words)}"
    if path:
        settings["path"] = path
    arguments = [f"{key}={key if key in objects else repr(value)}" for key, value in settings.items()]
    return f"thawtune.fit(thawtune.Data({', '.join(arguments)}), {_OUT!r})"


def _value(problem: Problem, target: np.ndarray) -> Any:
    """Return a label as the page edits it: a class's index, the indexes of the tags, or the numbers."""
    if isinstance(problem, Regression):
        return [
            None if math.isnan(number) else number for number in problem.in_units(target[None])[0].tolist()
        ]
    if problem.task == "multilabel":
        return np.flatnonzero(target == 1).tolist()
    return int(target)


def _suspects(findings: AuditFindings, typical: TypicalImages) -> list[dict[str, Any]]:
    return [
        {
            "image": doubt.image,
            "suggested": doubt.suggested,
            "value": _value(findings.problem, doubt.target),
            "probability": doubt.probability,
            "is_likely": doubt.is_likely,
            "panels": typical.beside(doubt),
        }
        for doubt in findings.doubts[:_ON_THE_PAGE]
    ]


def _groups(findings: AuditFindings) -> list[dict[str, Any]]:
    """Return each group of copies, with the original first."""
    by_original = defaultdict(list)
    for copy in findings.copies[:_ON_THE_PAGE]:
        by_original[copy.original].append(copy)
    return [
        {
            "images": [original, *(copy.image for copy in copies)],
            "similarity": min(copy.similarity for copy in copies),
        }
        for original, copies in by_original.items()
    ]


def _images(findings: AuditFindings, places: list[int]) -> dict[int, dict[str, Any]]:
    images = {}
    for place in places:
        image: dict[str, Any] = findings.image(place)
        image["path"] = normalize_unicode(image["path"])  # as an earlier review has it
        image["value"] = _value(findings.problem, findings.targets[place])
        images[place] = image
    return images


def _pictures(
    findings: AuditFindings, places: list[int], pixels: int, reader: str, decoding: DecodeSpec
) -> dict[int, str]:
    entries = [findings.entries[place] for place in places]
    addresses = picture_addresses(reader, entries, decoding, side_within(pixels, len(places)))
    return {place: address for place, address in zip(places, addresses, strict=True) if address}


def _common_folder(findings: AuditFindings) -> str:
    folders = {os.path.dirname(entry.shown) for entry in findings.entries}
    return os.path.commonpath(list(folders)) if all(map(os.path.isabs, folders)) else ""


def _notes_on_limits(findings: AuditFindings) -> list[str]:
    counts = {"suspect labels": len(findings.doubts), "copies": len(findings.copies)}
    return [
        f"This page has the first {_ON_THE_PAGE:,} of {count:,} {kind}. audit.csv lists them all."
        for kind, count in counts.items()
        if count > _ON_THE_PAGE
    ]


def _storage_id(findings: AuditFindings, judged: list[int], listing: Listing) -> str:
    """A browser keeps decisions by this id, so they never reach other images or labels."""
    images = {place: findings.image(place) for place in judged}
    suspects = sorted(doubt.image for doubt in findings.doubts)
    copies = sorted((copy.image, copy.original) for copy in findings.copies)
    return digest(
        findings.problem.classes, images, suspects, copies, listing.reviewed, sorted(listing.kept_copies)
    )


def review_page(
    findings: AuditFindings,
    values: dict[str, Any],
    listing: Listing,
    decoding: DecodeSpec,
    data: Data,
    folder: Folder,
) -> bytes:
    """`values` are the audit's result, and `folder` is where the page will lie."""
    problem = findings.problem
    typical = TypicalImages(findings)
    suspects = _suspects(findings, typical)
    groups = _groups(findings)
    if suspects and problem.task == "multiclass" and len(problem.classes) <= _FEW_CLASSES:
        for index in range(len(problem.classes)):
            typical.of_class(index)
    judged = {suspect["image"] for suspect in suspects}.union(*(group["images"] for group in groups))
    examples = {image for panel in typical.panels.values() for image in panel.images} - judged
    pictures = _pictures(findings, sorted(judged), _PIXELS_OF_FINDINGS, listing.reader, decoding)
    pictures |= _pictures(findings, sorted(examples), _PIXELS_OF_TYPICAL_IMAGES, listing.reader, decoding)

    review_file = _REVIEW if is_remote(folder.location) else folder / _REVIEW
    audit: dict[str, Any] = {
        "id": _storage_id(findings, sorted(judged), listing),
        "task": problem.task,
        "classes": problem.classes,
        "images": _images(findings, sorted(judged | examples)),
        "suspects": suspects,
        "groups": groups,
        "panels": {key: panel._asdict() for key, panel in typical.panels.items()},
        "earlier": [[path, action, label] for path, (action, label) in listing.reviewed.items()],
        "kept_copies": sorted(listing.kept_copies),
        "root": _common_folder(findings),
        "about": f"as {values['model']} sees them at {values['image_size']} pixels",
        "count": values["images"],
        "notes": _notes_on_limits(findings) + values["notes"],
        "review_file": review_file,
        "command": review_command(data, review_file),
    }
    script = joined(["dom.js", "text.js", "viewer.js"])
    script += joined(["decisions.js", "label_editor.js", "findings.js", "main.js"], _PACKAGE)
    return render(
        static("review.html", _PACKAGE),
        audit=audit,
        pictures=pictures,
        policy=content_policy([script]),
        style=static("base.css") + static("review.css", _PACKAGE),
        script=script,
    )
