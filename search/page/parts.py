"""The page's data, as named parts. Each is computed again only when what it rests on has changed."""

import operator
import os
import time
from collections.abc import Callable, Set
from dataclasses import dataclass
from typing import Any

from thawtune.search.analysis import importance
from thawtune.search.analysis.results import Results
from thawtune.search.page.backbone_id import backbone_id
from thawtune.search.page.heat_maps import heat_maps_part
from thawtune.search.page.mistakes_part import mistakes_part
from thawtune.search.page.thumbnails import Thumbnails
from thawtune.search.page.trial_parts import trial_parts
from thawtune.search.page.verdict_part import verdict_part
from thawtune.search.store.checkpoint_store import finalists
from thawtune.search.store.records import ranked
from thawtune.search.store.run_folder import DIED


@dataclass(frozen=True)
class Snapshot:
    """A sweep at one moment, with what only a live view knows."""

    results: Results
    is_starting: bool = False  # a resume holds the folder, and has yet to begin
    is_stopping: bool = False
    stopping_trials: Set[int] = frozenset()

    @property
    def state(self) -> str:
        if self.is_starting:
            return "starting"
        if self.results.state == "running":
            return "stopping" if self.is_stopping else "running"
        return "dead" if self.results.message == DIED else self.results.state


def _sweep_part(results: Results) -> dict[str, Any]:
    record = results.record
    search = results.sweep.search
    return {
        "title": os.path.basename(results.folder.location),
        "metric": results.metric,
        "maximise": record.goal.maximise,
        "is_fit": results.is_fit,
        "refits": results.is_fit and search.refit,
        "max_latency": search.max_latency,
        "models": record.model_names,
        "backbones": {
            backbone_id(info): {"model": info.name, "latency": info.latency, "parameters": info.parameters}
            for info in record.models
        },
        "task": record.problem.task,
        "classes": record.classes,
        "outputs": record.problem.counted,
        "images": record.images,
        "keys": list(results.space.tuned),
        "warnings": record.warnings,
    }


def _status_part(snapshot: Snapshot) -> dict[str, Any]:
    results = snapshot.results
    pace = snapshot.results.pace
    refit = snapshot.results.latest_refit
    is_under_way = pace is not None and snapshot.state in ("running", "stopping")
    since, left = (max(0.0, time.time() - pace.at), pace.left) if pace and is_under_way else (0.0, None)
    shown = {"trial", "epochs", "images", "seconds", "test"}
    return {
        "state": snapshot.state,
        "message": "" if snapshot.is_starting else results.message,
        "at": time.time(),
        "spent": results.seconds + since,
        "left": None if left is None or snapshot.is_stopping else max(0.0, left - since),
        "planned": pace and pace.trials,
        "is_scoring": pace is not None and pace.phase == "scoring",
        "stopping_trials": sorted(snapshot.stopping_trials),
        "refit": refit and refit.model_dump(include=shown) | {"done": len(refit.checkpoints)},
    }


class Parts:
    """The page's data for one sweep. A part that has not changed stays the same object."""

    def __init__(self, results: Results, images: bool = True, explains: bool = False) -> None:
        self._explains = explains
        self._thumbnails = Thumbnails(results.folder, results.record) if images else None
        self._epochs = results.sweep.epochs
        self._kept: dict[str | int, tuple[Any, Any]] = {}

    def _once(self, name: str | int, grounds: Any, compute: Callable[..., Any], *arguments: Any) -> Any:
        if name not in self._kept or self._kept[name][0] != grounds:
            self._kept[name] = grounds, compute(*arguments)
        return self._kept[name][1]

    def quick(self, snapshot: Snapshot) -> dict[str, Any]:
        results = snapshot.results
        parts = self._once("results", results, self._of_results, results)
        return dict(parts, status=_status_part(snapshot))

    def _of_results(self, results: Results) -> dict[str, Any]:
        order = ranked(results.trials)
        parts = {"sweep": self._once("sweep", results.record, _sweep_part, results)}
        parts["order"] = [trial.trial for trial in order]
        for trial in results.trials:
            parts |= self._once(trial.trial, trial, trial_parts, trial, results.record, self._epochs)
        winner = order[0] if order else None
        rivals = [trial.status for trial in results.trials if trial.role != "searched" or not order]
        scores = [(trial.trial, trial.best, trial.test) for trial in finalists(order)]
        grounds = results.state, results.refit, rivals, scores
        parts["verdict"] = self._once("verdict", grounds, verdict_part, results, winner)
        parts["mistakes"] = self._once("mistakes", grounds, mistakes_part, results, winner)
        return parts

    def images(self, results: Results, mistakes: dict[str, Any] | None) -> dict[str, Any]:
        """Return thumbnails of the mistakes. This may have to list the whole data set."""
        if self._thumbnails is None:
            return {"images": {"by_id": {}, "note": "The images were left out of this report."}}
        groups = mistakes["groups"] if mistakes else []
        samples = [sample for group in groups for sample in group["samples"]]
        images = self._once("images", samples, self._thumbnails.part, samples)
        if self._explains and images["by_id"]:
            grounds = samples, results.best_trial.best.checkpoint
            maps = self._once("heat maps", grounds, heat_maps_part, results, self._thumbnails, groups)
            images = self._once("explained images", grounds, operator.or_, images, maps)
        return {"images": images}

    def importance(self, results: Results) -> dict[str, Any]:
        """Return the importance of each key. This takes a second for 2,000 trials."""
        arguments = results.trials, results.space, results.record.goal
        shares = self._once(
            "importance", len(importance.scored_trials(results.trials)), importance.importances, *arguments
        )
        return {"importance": {"shares": list(shares.items())}}
