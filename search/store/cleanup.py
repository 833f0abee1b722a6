"""Deletes what a finished fit no longer needs: losing trials' weights, and those of backbones that lost."""

from thawtune.search.store.recorder import Recorder
from thawtune.search.store.records import SweepRecord
from thawtune.search.store.run_folder import RunFolder
from thawtune.spaces.fit_space import CANDIDATES
from thawtune.trainables.io.storage import Folder
from thawtune.trainables.models.info import INPUTS, ModelInfo


def _input_files(info: ModelInfo) -> set[str]:
    return {name for name in (info.weights_file, info.shared_weights_file) if name is not None}


def _stored_inputs(folder: Folder) -> set[str]:
    return {f"{INPUTS}/{name}" for name in folder.sizes(INPUTS)}


def has_inputs(folder: Folder, info: ModelInfo) -> bool:
    return _input_files(info) <= _stored_inputs(folder)


def can_be_fetched_again(record: SweepRecord, info: ModelInfo) -> bool:
    """Return whether the starting weights are a default candidate's. A user's own may move or change."""
    if record.earlier is not None and info.name == record.earlier.model:
        return False
    is_candidate = record.strategy == "fit" and info.name in CANDIDATES
    return is_candidate and record.sweep["weights"] in ("pretrained", "none")


def keep_winners_only(folder: RunFolder, recorder: Recorder) -> None:
    trials = list(recorder.trials.values())
    recorder.checkpoints.keep_only_needed(trials)
    record = folder.sweep()
    kept = [
        trial for trial in trials if trial.history and recorder.checkpoints.has_weights(trial.best.checkpoint)
    ]
    needed = [record.model_info(trial.full_config) for trial in kept]
    stored = list(record.models)
    if record.teacher is not None:
        stored.append(record.teacher)
        if any(trial.full_config.is_distilled for trial in kept):
            needed.append(record.teacher)
    needed += [info for info in stored if not can_be_fetched_again(record, info)]
    unused = set().union(*map(_input_files, stored)).difference(*map(_input_files, needed))
    for name in unused & _stored_inputs(folder.files):
        folder.files.delete(name)
