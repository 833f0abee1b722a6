"""A kind of target that the source does not know goes through training, the store and prediction."""

import dataclasses
from typing import ClassVar

import numpy as np
import pytest
import torch
from trials import Rig

from thawtune.search.analysis.results import model_card
from thawtune.search.store.records import SweepRecord
from thawtune.trainables.inference.image_model import ImageModel
from thawtune.trainables.io.checkpoint_names import checkpoint_file
from thawtune.trainables.problems.multiclass import Multiclass
from thawtune.trainables.problems.registry import PROBLEMS, read_scores_file
from thawtune.trainables.problems.scores import Scores


@dataclasses.dataclass(frozen=True, kw_only=True)
class SquaredErrors(Scores):
    task: ClassVar[str] = "numbers"
    higher_is_better: ClassVar[dict[str, bool]] = {"loss": False, "rmse": False}
    default_metric: ClassVar[str] = "rmse"

    def metric(self, name):
        return float(self.loss.mean() ** (0.5 if name == "rmse" else 1))


class Numbers(Multiclass, frozen=True):
    """Regression on one number for each output: `height` for the image's class and 0 for the others."""

    scores_type: ClassVar[type[Scores]] = SquaredErrors

    task: str = "numbers"
    height: float

    def encode(self, labels):
        return self.height * np.eye(len(self.classes), dtype=np.float32)[super().encode(labels)]

    def strata(self, targets):
        return targets.argmax(1)

    def loss_function(self, targets, weighting, label_smoothing, device):
        return torch.nn.functional.mse_loss

    def score(self, ids, targets, outputs):
        return SquaredErrors(ids=ids, labels=targets, loss=np.square(outputs - targets).mean(1))

    def decode(self, outputs, top):
        return [{"values": dict(zip(self.classes, row, strict=True))} for row in outputs.tolist()]


def with_problem(catalog, problem):
    splits = {}
    for name, split in catalog.splits.items():
        targets = problem.encode([split.entry(sample).label for sample in range(len(split))])
        splits[name] = dataclasses.replace(split, labels=targets, strata=problem.strata(targets))
    return dataclasses.replace(catalog, problem=problem, splits=splits)


def test_another_problem_trains_is_stored_and_predicts(images, tmp_path, monkeypatch):
    monkeypatch.setitem(PROBLEMS, "numbers", Numbers)
    rig = Rig(images, tmp_path, {"lr": 0.02, "sampling": "balanced"}, precision="fp32")
    problem = Numbers(classes=rig.job.catalog.classes, height=2.0)
    rig.job = dataclasses.replace(rig.job, catalog=with_problem(rig.job.catalog, problem))

    epochs = rig.train()
    first, _ = epochs[0]
    last, weights = epochs[-1]
    assert last.metrics.keys() == {"val_loss", "val_rmse"}
    assert last.train_loss < first.train_loss
    scores = read_scores_file(rig.folder, checkpoint_file(last.checkpoint, "val"))
    assert scores.metric("rmse") == last.metrics["val_rmse"]

    written = rig.prepared.record("").model_copy(update={"problem": problem}).model_dump_json()
    record = SweepRecord.model_validate_json(written)
    assert record.problem == problem

    model = ImageModel(model_card(record, rig.config, "fp32", False, None), weights)
    val = rig.job.catalog.splits["val"]
    rows = model.predict([val.entry(sample).location for sample in range(len(val))])
    values = np.array([list(row["values"].values()) for row in rows])
    assert np.square(values - val.labels).mean() == pytest.approx(last.metrics["val_loss"], rel=1e-3)
