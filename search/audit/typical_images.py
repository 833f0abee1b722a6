"""Chooses the images that stand beside a suspect: typical ones for its label, and for what it looks like."""

import functools
from typing import NamedTuple

import numpy as np

from thawtune.search.audit.findings import AuditFindings
from thawtune.trainables.audit.label_doubts import Doubt
from thawtune.trainables.problems.number_scores import exact_text
from thawtune.trainables.problems.regression import Regression

_IN_A_PANEL = 4
_MAX_COMPARED = 2000  # images of one panel
# A numeric target is cut into this many ranges, with equally many images in each.
_RANGES = 12


class Panel(NamedTuple):
    title: str
    images: list[int]


class TypicalImages:
    """`panels` has those that were asked for, by key. A class's key is its index."""

    def __init__(self, findings: AuditFindings) -> None:
        self._findings = findings
        self._problem = findings.problem
        self._is_trusted = np.ones(len(findings.entries), bool)
        self._is_trusted[[doubt.image for doubt in findings.doubts]] = False
        self._is_trusted[[copy.image for copy in findings.copies]] = False
        self.panels: dict[str, Panel] = {}

    def _nearest_to_the_middle(self, is_member: np.ndarray) -> list[int]:
        members = np.flatnonzero(is_member & self._is_trusted)
        if not len(members):
            return []
        members = members[:: -(-len(members) // _MAX_COMPARED)]
        rows = self._findings.features[members].astype(np.float32)
        distances = np.square(rows - rows.mean(0)).sum(1)
        nearest: list[int] = members[np.argsort(distances, kind="stable")[:_IN_A_PANEL]].tolist()
        return nearest

    def of_class(self, index: int) -> str:
        key = str(index)
        if key not in self.panels:
            images = self._nearest_to_the_middle(self._findings.targets == index)
            self.panels[key] = Panel(f"Typical of {self._problem.classes[index]}", images)
        return key

    def _of_tag(self, tag: int, is_present: bool) -> str:
        word = "with" if is_present else "without"
        key = f"{word} {tag}"
        if key not in self.panels:
            images = self._nearest_to_the_middle(self._findings.targets[:, tag] == is_present)
            self.panels[key] = Panel(f"Typical {word} {self._problem.classes[tag]}", images)
        return key

    @functools.cached_property
    def _edges(self) -> list[np.ndarray]:
        """For each target, the values at which its ranges begin."""
        shares = np.arange(_RANGES) / _RANGES
        columns = self._findings.targets.T
        return [np.unique(np.nanquantile(column, shares, method="lower")) for column in columns]

    def _of_number(self, target: int, value: float) -> str:
        assert isinstance(self._problem, Regression)
        edges = self._edges[target]
        place = max(0, int(np.searchsorted(edges, value, side="right")) - 1)
        key = f"range {place} of {target}"
        if key not in self.panels:
            column = self._findings.targets[:, target]
            is_member = (np.searchsorted(edges, column, side="right") - 1 == place) & ~np.isnan(column)
            values = self._problem.in_units(self._findings.targets[is_member])[:, target]
            ends = dict.fromkeys(exact_text(end) for end in (values.min(), values.max()))
            title = f"Typical of {self._problem.classes[target]} {' to '.join(ends)}"
            self.panels[key] = Panel(title, self._nearest_to_the_middle(is_member))
        return key

    def beside(self, doubt: Doubt) -> list[str]:
        """Return the keys of two panels: for the label as it is, and as it is suggested."""
        both = (self._findings.targets[doubt.image], doubt.target)
        if self._problem.task == "multiclass":
            return [self.of_class(int(target)) for target in both]
        if self._problem.task == "multilabel":
            return [self._of_tag(doubt.output, bool(target[doubt.output])) for target in both]
        return [self._of_number(doubt.output, float(target[doubt.output])) for target in both]
