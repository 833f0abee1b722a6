"""Writes a sweep's winner as a model to ship, with a sweep file that trains it again."""

import os
from typing import Any

from thawtune.search.analysis import averaging
from thawtune.search.analysis.results import Results
from thawtune.search.store.records import Trial
from thawtune.spaces.config import DEFAULTS
from thawtune.spaces.errors import InputError
from thawtune.spaces.sweep import Data, Sweep
from thawtune.spaces.sweep_file import yaml_text
from thawtune.trainables.data.datasets import STORED_INDEX
from thawtune.trainables.inference.exported import write_export
from thawtune.trainables.io.storage import Folder, Location


def export_model(results: Results, to: Location, soup: bool, swa: bool) -> str:
    folder, winner = Folder(to), results.best_trial
    if soup and swa:
        raise InputError("Choose one of soup and swa.")
    if os.path.isfile(folder.location) or folder.sizes():
        raise InputError(f"--to: {folder.location} is not empty. Choose a new folder.")
    if soup or swa:
        averager = averaging.Averager(results)
        average = averager.soup() if soup else averager.swa()
    else:
        average = averaging.single(results)
    ingredients = [{"trial": trial, "epoch": epoch} for trial, epoch in average.ingredients]
    folder.write("sweep.yaml", yaml_text(rerun_settings(results, winner)).encode())
    origin = {"metric": results.metric, "value": average.value, "ingredients": ingredients}
    write_export(folder, results.card(winner), average.weights, origin)
    what = " + ".join(f"trial {trial} at epoch {epoch}" for trial, epoch in average.ingredients)
    score = f"{results.metric} {average.value:.4f}"
    return f"Exported {what} to {folder.location}: {score}. {average.remark}".rstrip()


def rerun_settings(results: Results, trial: Trial) -> dict[str, Any]:
    """A sweep of just this trial."""
    recorded, drawn = results.record.sweep, trial.drawn
    # A factory may read any key; without one, only those that have an effect are written.
    keys = drawn if results.sweep.runs_user_code else trial.config
    space: dict[str, Any] = {key: drawn[key] for key in keys if key in DEFAULTS and key != "model"}
    if custom := {key: value for key, value in drawn.items() if key not in DEFAULTS}:
        space["custom"] = custom
    defaults = Sweep(data=Data(path=".")).plain()
    data = {key: value for key, value in recorded["data"].items() if value != defaults["data"][key]}
    if results.sweep.data.stored:
        data = {key: value for key, value in data.items() if key not in ("dataset", "val", "test")}
        data["path"] = results.folder.files / STORED_INDEX
    mode = recorded["search"]["mode"]
    search = {"algorithm": "grid", "pruner": "none", "metric": results.metric, "mode": mode}
    settings = {key: value for key, value in recorded.items() if value != defaults.get(key)}
    settings |= {"model": drawn["model"], "epochs": recorded["epochs"], "seed": recorded["seed"]}
    if results.record.code_folder:
        settings["modules"] = results.card(trial).code_folder
    return settings | {"data": data, "space": space, "search": search}
