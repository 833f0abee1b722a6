"""The summary of a quick audit, as it is stored with a probe's epoch. It needs no torch."""

from pydantic import BaseModel


class Findings(BaseModel, frozen=True):
    """What a fit's probe has seen in the data."""

    images: int
    suspect_labels: int  # the likely ones
    most_suspect: str | None
    near_duplicates: int
    across_splits: int
