"""Reads and commits the records of a run folder. Only the driver commits."""

import contextlib
import json
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from thawtune.search.store import lease
from thawtune.search.store.records import Record, Refit, Summary, SweepRecord, Trial
from thawtune.search.views.table import results_csv
from thawtune.spaces.errors import InputError
from thawtune.trainables.io.formats import if_damaged, read_json
from thawtune.trainables.io.storage import PARTIAL, Folder, Location, is_remote

R = TypeVar("R", bound=Record)
_SWEEP, _SUMMARY, _TRIALS, _REFIT = "sweep.json", "summary.json", "trials", "refit.json"


class DamagedRecordError(InputError):
    pass


class RunFolder:
    def __init__(self, location: Location) -> None:
        self.files = Folder(location)
        self.location = self.files.location

    def _read(self, name: str, kind: type[R]) -> R:
        damaged = DamagedRecordError(f"{self.files / name} is damaged. Restore it, or delete that trial.")
        # A bucket is asked for an object's size and then its bytes, and a driver may replace it in between.
        for _ in range(3 if is_remote(self.location) else 0):
            with contextlib.suppress(DamagedRecordError), if_damaged(damaged):
                return kind.model_validate(read_json(self.files, name, "record"))
        with if_damaged(damaged):
            return kind.model_validate(read_json(self.files, name, "record"))

    def _write(self, name: str, record: Record) -> None:
        # Not pydantic's own JSON, which refuses a file name that is not valid UTF-8.
        self.files.write(name, json.dumps(record.model_dump()).encode())

    def check_is_new(self) -> None:
        if os.path.isfile(self.location):
            raise InputError(f"--out: {self.location} is a file. Give a new folder.")
        names = {name for name in self.files.sizes() if not name.endswith(PARTIAL) and name != ".DS_Store"}
        if _SWEEP in names:
            raise InputError(f"--out: {self.location} already holds a sweep. Use `thawtune resume` on it.")
        # A run that was killed before its first record leaves just these.
        is_foreign = bool(names) and lease.LEASES not in names and os.path.isdir(self.location)
        if is_foreign or names - {lease.LEASES, "inputs"}:
            raise InputError(f"--out: {self.location} is not empty. Give a new folder.")

    def sweep(self) -> SweepRecord:
        try:
            return self._read(_SWEEP, SweepRecord)
        except FileNotFoundError:
            raise InputError(f"{self.location} is not a run folder: it has no {_SWEEP}.") from None

    def commit_sweep(self, record: SweepRecord) -> None:
        self._write(_SWEEP, record)

    def trials(self) -> list[Trial]:
        names = [f"{_TRIALS}/{name}" for name in self.files.sizes(_TRIALS) if name.endswith(".json")]
        with ThreadPoolExecutor(16) as pool:
            trials = pool.map(lambda name: self._read(name, Trial), [n for n in names if "/." not in n])
            return sorted(trials, key=lambda trial: trial.trial)

    def commit_trial(self, trial: Trial) -> None:
        self._write(f"{_TRIALS}/{trial.trial:05}.json", trial)

    def refit(self) -> Refit | None:
        try:
            return self._read(_REFIT, Refit)
        except FileNotFoundError:
            return None

    def commit_refit(self, refit: Refit) -> None:
        self._write(_REFIT, refit)

    def write_views(self, summary: Summary) -> None:
        self._write(_SUMMARY, summary)
        self.files.write("results.csv", results_csv(summary.trials))

    def summary(self) -> Summary:
        """One file, unless the driver died: then it may lag, and the trials' own records are read."""
        held = lease.is_held(self.files)
        try:
            summary = self._read(_SUMMARY, Summary)
            if held or summary.state != "running":
                return summary
        except (FileNotFoundError, DamagedRecordError):
            pass
        trials: Sequence[Trial] = self.trials()
        if held:
            return Summary(state="running", trials=list(trials))
        stopped = [t.changed(status="interrupted") if t.status == "running" else t for t in trials]
        return Summary(state="stopped", message="its driver has died", trials=stopped)
