"""The page's data, as named parts. Each is computed again only when what it rests on has changed."""

import os
import shlex
from collections.abc import Callable
from typing import Any

from thawtune.search.analysis import effects
from thawtune.search.analysis.results import Results
from thawtune.search.reports.page.heat_maps import heat_maps_part
from thawtune.search.reports.page.mistake_pictures import MistakePictures
from thawtune.search.reports.page.mistakes_part import Group, in_turn, mistakes_part
from thawtune.search.reports.page.status_part import Snapshot, seconds_by_role, status_part
from thawtune.search.reports.page.trial_parts import backbone_id, trial_parts
from thawtune.search.reports.page.winner_parts import model_part, verdict_part
from thawtune.search.store.checkpoint_store import finalists
from thawtune.search.store.ranking import ranked
from thawtune.trainables.io.storage import shell_path


def _sweep_part(results: Results, names_paths: bool) -> dict[str, Any]:
    record = results.record
    title = os.path.basename(results.folder.location)
    search = results.sweep.search
    return {
        "title": title,
        "folder": shell_path(results.folder.location) if names_paths else shlex.quote(title),
        "metric": results.metric,
        "test_metric": record.goal.test_metric,
        "maximise": record.goal.maximise,
        "strategy": record.strategy,
        "refits": search.refit,
        "max_latency": search.max_latency,
        "models": record.model_names,
        "backbones": {
            backbone_id(info): {
                "model": info.name,
                "latency": info.latency,
                "parameters": info.parameters,
                "kept_depth": info.kept_depth,
            }
            for info in record.models
        },
        "task": record.problem.task,
        "classes": record.classes,
        "outputs": record.problem.counted,
        "images": record.images,
        "keys": list(results.space.tuned),
        "warnings": record.warnings,
    }


def _samples_in_turn(groups: list[Group]) -> list[int]:
    return list(dict.fromkeys(sample for _, sample in in_turn(groups)))


def _with_heat_maps(images: dict[str, Any], maps: dict[str, Any]) -> dict[str, Any]:
    return images | maps | {"note": f"{images['note']} {maps['note']}".strip()}


class Parts:
    """The page's data for one sweep. A part that has not changed stays the same object."""

    def __init__(self, results: Results, images: bool, explains: bool, is_served: bool) -> None:
        self._explains = explains
        self.pictures = MistakePictures(results.folder, results.record, is_served) if images else None
        self._epochs = results.sweep.epochs
        self._kept: dict[str | int, tuple[Any, Any]] = {}

    def _once(self, name: str | int, grounds: Any, compute: Callable[..., Any], *arguments: Any) -> Any:
        if name not in self._kept or self._kept[name][0] != grounds:
            self._kept[name] = grounds, compute(*arguments)
        return self._kept[name][1]

    def quick(self, snapshot: Snapshot) -> dict[str, Any]:
        results = snapshot.results
        parts = self._once("results", results, self._of_results, results)
        return dict(parts, status=status_part(snapshot))

    def _of_results(self, results: Results) -> dict[str, Any]:
        order = ranked(results.trials)
        names_paths = self.pictures is not None
        parts = {"sweep": self._once("sweep", results.record, _sweep_part, results, names_paths)}
        parts["order"] = [trial.trial for trial in order]
        for trial in results.trials:
            parts |= self._once(trial.trial, trial, trial_parts, trial, results.record, self._epochs)
        winner = order[0] if order else None
        parts["model"] = model_part(results, winner)
        parts["phases"] = seconds_by_role(results.trials)
        rivals = [trial.status for trial in results.trials if trial.role != "searched" or not order]
        scores = [(trial.trial, trial.best, trial.test) for trial in finalists(order)]
        grounds = results.state, results.refit, rivals, scores
        parts["verdict"] = self._once("verdict", grounds, verdict_part, results, winner)
        parts["mistakes"] = self._once("mistakes", grounds, mistakes_part, results, winner)
        return parts

    def images(self, results: Results, mistakes: dict[str, Any] | None) -> dict[str, Any]:
        """Return the names and the pictures of the mistakes. This may have to list the whole data set."""
        if self.pictures is None:
            return {"images": {"by_id": {}, "note": "The images were left out of this report."}}
        groups = mistakes["groups"] if mistakes else []
        samples = self._once("samples", groups, _samples_in_turn, groups)
        images = self._once("images", samples, self.pictures.part, samples)
        if self._explains and images["by_id"]:
            grounds = samples, results.best_trial.best.checkpoint
            maps = self._once("heat maps", grounds, heat_maps_part, results, self.pictures, groups)
            images = self._once("explained images", grounds, _with_heat_maps, images, maps)
        return {"images": images}

    def importance(self, results: Results) -> dict[str, Any]:
        """Return the effect of each searched key."""
        ended = sum(not trial.is_open for trial in results.trials)
        found = self._once("importance", ended, effects.key_effects, results.trials, results.sweep.epochs)
        rows = [effect._asdict() | {"is_clear": effect.is_clear} for effect in found]
        return {"importance": {"effects": rows, "is_in_points": effects.points_per_unit(results.metric) > 1}}
