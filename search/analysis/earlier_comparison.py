"""Sets a new model beside the export that its sweep started from, and says whether to switch."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from thawtune.search.evidence.sampling_error import resampled_margin
from thawtune.search.store.image_list import stored_groups
from thawtune.search.store.records import Refit, SweepRecord, Trial
from thawtune.search.store.stored_scores import checkpoint_scores, scores_in
from thawtune.spaces.errors import first_few
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.models.earlier_model import earlier_scores_file
from thawtune.trainables.problems.class_scores import ClassScores
from thawtune.trainables.problems.independence import RULE_OF_THREE
from thawtune.trainables.problems.number_scores import NumberScores, target_metric
from thawtune.trainables.problems.scores import Scores
from thawtune.trainables.problems.tag_scores import TagScores, average_precisions

_MEASURES = {"multiclass": "recall", "multilabel": "average precision", "regression": "R2"}


class Row(NamedTuple):
    """One class, tag or target. A score is None without images, and `earlier` also if the output is new."""

    name: str
    images: int
    earlier: float | None
    new: float | None


@dataclass(frozen=True)
class Comparison:
    """The earlier and the new model on the same images, which neither has learnt from.

    `rows` has the `measure` of both for each class, tag or target. `gain` is the new model's mean lead on
    those that both know, with a 95% `margin`. `should_switch` is None where no image shows any of those.
    """

    split: str
    images: int
    measure: str
    rows: list[Row]
    added: list[str]
    gain: float | None
    margin: float

    @property
    def should_switch(self) -> bool | None:
        if self.gain is None:
            return None
        return self.gain > self.margin or (bool(self.added) and self.gain >= -self.margin)

    @property
    def advice(self) -> str:
        adds = f"adds {first_few(self.added)}"
        if self.gain is None:
            return (
                "Do not switch yet: no image shows how the new model does on what the earlier one knows. "
                "Evaluate both on new images of that."
            )
        change = (
            f"mean {self.measure} {self.gain:+.4f} on what both know, with a 95% margin of {self.margin:.4f}"
        )
        if self.gain < -self.margin:
            return f"Do not switch: the new model {f'{adds}, but ' if self.added else ''}is worse ({change})."
        if self.gain > self.margin:
            return f"Switch: the new model {f'{adds} and ' if self.added else ''}is better ({change})."
        if self.added:
            return f"Switch: the new model {adds}, and is as good within noise ({change})."
        return f"There is no need to switch: the two are equal within noise ({change})."


def _by_output(scores: Scores, count: int) -> np.ndarray:
    """Return the measure for each output, or NaN where the images do not show it."""
    if isinstance(scores, ClassScores):
        with np.errstate(invalid="ignore"):
            return np.bincount(scores.labels, scores.right, count) / np.bincount(
                scores.labels, minlength=count
            )
    if isinstance(scores, TagScores):
        return average_precisions(scores.labels, scores.logits, scores.weights)
    assert isinstance(scores, NumberScores)
    columns = zip(scores.true.T, scores.predicted.T, strict=True)
    return np.array([target_metric("r2", true, predicted) for true, predicted in columns], float)


def _number(value: float) -> float | None:
    return None if np.isnan(value) else float(value)


def _compared(record: SweepRecord, known: list[int], split: str, old: Scores, new: Scores) -> Comparison:
    count = len(record.classes)

    def gain(places: np.ndarray) -> float:
        leads = (_by_output(new.take(places), count) - _by_output(old.take(places), count))[known]
        return float(np.nanmean(leads)) if not np.isnan(leads).all() else 0.0

    earlier = np.full(count, np.nan)
    earlier[known] = _by_output(old, count)[known]
    columns = (record.classes, record.problem.counts(new.labels).tolist(), earlier, _by_output(new, count))
    rows = [Row(name, images, _number(a), _number(b)) for name, images, a, b in zip(*columns, strict=True)]
    # Models that agree on every one of a few images may still differ on others.
    least_margin = 0.0
    if isinstance(new, ClassScores):
        shown = replace(new.take(np.flatnonzero(np.isin(new.labels, known))), weights=None)
        least_margin = min(1.0, RULE_OF_THREE / max(1, shown.independent_count))
    return Comparison(
        split=split,
        images=len(new.ids),
        measure=_MEASURES[record.problem.task],
        rows=rows,
        added=[record.classes[place] for place in np.setdiff1d(range(count), known)],
        gain=None if np.isnan(earlier).all() else gain(np.arange(len(new.ids))),
        margin=max(resampled_margin(gain, new), least_margin),
    )


def compare_with_earlier(
    folder: Folder, record: SweepRecord, winner: Trial, refit: Refit | None
) -> Comparison | None:
    """Compare the model to export on the test images, or else the winner on the validation images."""
    if record.earlier is None:
        return None
    candidates = [
        ("test", checkpoint_scores(folder, (refit or winner.best).checkpoint, "test")),
        ("val", checkpoint_scores(folder, winner.best.checkpoint, "val")),
    ]
    for split, new in candidates:
        old = scores_in(folder, earlier_scores_file(split))
        if old is None or new is None:
            continue
        ids, old_places, new_places = np.intersect1d(old.ids, new.ids, return_indices=True)
        groups = stored_groups(folder, split)
        new = replace(new.for_metrics().take(new_places), groups=None if groups is None else groups[ids])
        return _compared(record, list(record.earlier.known), split, old.for_metrics().take(old_places), new)
    return None
