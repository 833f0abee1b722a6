"""A sweep file that trains one trial again."""

from typing import Any

from thawtune.search.analysis.results import Results
from thawtune.search.store.records import Trial
from thawtune.search.store.run_folder import RunFolder
from thawtune.spaces.data_version import DataVersion
from thawtune.spaces.sweep import Data, Sweep
from thawtune.spaces.sweep_file import yaml_text
from thawtune.trainables.data.sources.datasets import STORED_INDEX

SWEEP_FILE = "sweep.yaml"


def write_chosen_sweep(folder: RunFolder) -> None:
    """Write the plan that a fit has chosen, as a sweep file."""
    results = Results(folder.location)
    for winner in results.top(1):
        folder.files.write(SWEEP_FILE, yaml_text(rerun_settings(results, winner)).encode())


def rerun_settings(results: Results, trial: Trial) -> dict[str, Any]:
    """Return a sweep of just this trial."""
    recorded = results.record.sweep
    drawn = trial.drawn
    config = trial.full_config
    # A factory may read any key; without one, only those that have an effect are written.
    keys = [key for key in drawn if results.sweep.runs_user_code or key in trial.config]
    space: dict[str, Any] = {key: drawn[key] for key in keys if key not in ("model", *config.custom)}
    defaults = Sweep(data=Data(path=".")).plain()
    data = Data.without_defaults(recorded["data"])
    if not results.sweep.runs_user_code:  # these have a plainer place
        data |= {key: space.pop(key) for key in ("image_size", "fit", "augment") if key in space}
        space.pop("train_epochs", None)
    elif "train_epochs" in space:
        space["train_epochs"] = config.length(recorded["epochs"])
    if (
        recorded["data"]["fit"] == "crop" and results.record.rules == DataVersion.V1
    ):  # that is what `crop` did then
        data["fit"] = "square"
    if config.custom:
        space["custom"] = config.custom
    if results.sweep.data.stored:
        applied = ("dataset", "val", "test", "exclude", "review")  # to the stored images
        data = {key: value for key, value in data.items() if key not in applied}
        data["path"] = results.folder.files / STORED_INDEX
    mode = recorded["search"]["mode"]
    search = {"algorithm": "grid", "pruner": "none", "metric": results.metric, "mode": mode}
    settings = {key: value for key, value in recorded.items() if value != defaults.get(key)}
    settings |= {
        "model": drawn["model"],
        "epochs": config.length(recorded["epochs"]),
        "seed": recorded["seed"],
    }
    settings.pop("teacher", None)
    if config.is_distilled and (teacher := results.record.teacher) is not None:
        settings["teacher"] = {"model": teacher.name, "image_size": teacher.image_size}
    else:
        data.pop("unlabelled", None)
    if results.record.code_folder:
        settings["modules"] = results.card(trial).code_folder
    return settings | {"data": data, "space": space, "search": search}
