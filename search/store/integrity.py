"""Refuses a run folder that has lost what a resume cannot do without. It only reads."""

import contextlib
import csv
import io
import re

from thawtune.search.store import lease
from thawtune.search.store.cleanup import can_be_fetched_again, has_inputs
from thawtune.search.store.run_folder import EVENTS, RESULTS, RunFolder
from thawtune.spaces.errors import InputError, first_few
from thawtune.trainables.io.checkpoint_names import CHECKPOINTS


def _traces(folder: RunFolder) -> list[tuple[int, str]]:
    """Return the trials that the views know of, each with the view.

    A trial is recorded before any view has it.
    """
    found = [(name.partition("_")[0], f"{EVENTS}/{name}") for name in folder.files.sizes(EVENTS)]
    with contextlib.suppress(FileNotFoundError, csv.Error):
        rows = csv.reader(io.StringIO(folder.files.read(RESULTS).decode(errors="replace")))
        found += [(row[0], RESULTS) for row in rows if len(row) > 1]
    return [(int(number), view) for number, view in found if re.fullmatch(r"\d{1,6}", number)]


def check_whole(folder: RunFolder) -> None:
    from thawtune.trainables.models.stored_weights import read_initial_weights

    record = folder.sweep()
    if lease.is_held(folder.files):  # which taking the lease will say
        return
    known = {trial.trial for trial in folder.trials()}
    lost = [(number, view) for number, view in _traces(folder) if number not in known]
    unchanged = "Nothing was changed. Copy the run folder again"
    if not known and (lost or folder.files.sizes(CHECKPOINTS)):
        raise InputError(
            f"{folder.location} has lost trials/, and summary.json cannot replace it. "
            f"{unchanged}, or start again."
        )
    if lost:
        raise InputError(
            f"{folder.files / 'trials'} lacks the record of trial {first_few(sorted(dict(lost)))}, and "
            f"summary.json cannot replace it. {unchanged}; or, to do without, "
            f"delete {first_few(sorted({v for _, v in lost}))}."
        )
    folder.refit()
    for info in {info.digest: info for info in record.models}.values():
        if has_inputs(folder.files, info) or not can_be_fetched_again(record, info):
            read_initial_weights(folder.files, info)
