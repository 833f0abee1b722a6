"""What an audit has found. An image is known by its place among the `entries`."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from thawtune.trainables.audit.duplicates import Duplicate
from thawtune.trainables.audit.label_doubts import Doubt
from thawtune.trainables.data.sources.listing import Entry
from thawtune.trainables.problems.problem import Problem


@dataclass(frozen=True)
class AuditFindings:
    problem: Problem
    entries: list[Entry]
    targets: np.ndarray
    features: np.ndarray
    doubts: list[Doubt]  # the most suspect first
    copies: list[Duplicate]  # those across splits first

    def image(self, place: int) -> dict[str, str]:
        entry = self.entries[place]
        return {
            "path": entry.shown,
            "split": entry.split,
            "label": self.problem.label_text(self.targets[place]),
        }

    def suspect_labels(self) -> list[dict[str, Any]]:
        return [
            self.image(doubt.image)
            | {"suggested": doubt.suggested, "probability": doubt.probability}
            | {"label_probability": doubt.label_probability, "likely": doubt.is_likely}
            for doubt in self.doubts
        ]

    def near_duplicates(self) -> list[dict[str, Any]]:
        rows = []
        for copy in self.copies:
            row: dict[str, Any] = self.image(copy.image)
            row |= {f"original_{key}": value for key, value in self.image(copy.original).items()}
            row |= {"similarity": copy.similarity, "across_splits": row["split"] != row["original_split"]}
            rows.append(row)
        return rows
