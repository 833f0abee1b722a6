"""Reads and commits the records of a run folder. Only the driver commits them."""

import contextlib
import json
import os
import re
from collections.abc import Container, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

from thawtune.search.store import lease
from thawtune.search.store.migrations import parse_record
from thawtune.search.store.records import Pace, Record, Refit, Summary, SweepRecord, Trial
from thawtune.search.store.results_table import results_csv
from thawtune.spaces.errors import InputError, StartingError
from thawtune.trainables.io.checkpoint_names import CHECKPOINTS
from thawtune.trainables.io.formats import if_damaged, read_json
from thawtune.trainables.io.storage import PARTIAL, Folder, Location, is_remote

R = TypeVar("R", bound=Record)
_SWEEP = "sweep.json"
_SUMMARY = "summary.json"
_TRIALS = "trials"
_REFIT = "refit.json"
EVENTS = "tensorboard"
RESULTS = "results.csv"
STOPS = "stop"
_PACE = "pace.json"
_OWN = {_SWEEP, _SUMMARY, _TRIALS, _REFIT, EVENTS, RESULTS, STOPS, _PACE}
_OWN |= {CHECKPOINTS, lease.LEASES, "inputs", "sweep.yaml"}
_BEFORE_THE_FIRST_RECORD = {lease.LEASES, "inputs", STOPS}
DIED = "its driver has died"


class DamagedRecordError(InputError):
    pass


def check_is_no_record(location: str, flag: str) -> None:
    """Refuse an output at a place that belongs to a run folder, even if nothing is there yet."""
    parts = (location if is_remote(location) else os.path.realpath(location)).split("/")
    for depth in range(3 if is_remote(location) else 1, len(parts)):
        if parts[depth].lower() in _OWN:
            with contextlib.suppress(FileNotFoundError):
                if _SWEEP in Folder("/".join(parts[:depth]) or "/").sizes():
                    raise InputError(
                        f"{flag}: {location} belongs to a run folder's records. Choose another place."
                    )


def path_exists(path: str) -> bool:
    """Return whether a path exists. It may be a pattern, or lead into an archive or a file of many images."""
    from thawtune.trainables.data.sources.archives import archive_of

    whole = archive_of(path) or path
    while set(whole) & set("*{?[") and not os.path.exists(whole):
        whole = os.path.dirname(whole)
    return os.path.exists(whole) or os.path.isfile(path.partition("#")[0])


def _lasting(names: Iterable[str]) -> set[str]:
    """Leave out the files that are being written, and those that a file browser leaves."""
    return {name for name in names if not name.endswith(PARTIAL) and name != ".DS_Store"}


class RunFolder:
    def __init__(self, location: Location) -> None:
        self.files = Folder(location)
        self.location = self.files.location

    def _read(self, name: str, kind: type[R]) -> R:
        damaged = DamagedRecordError(f"{self.files / name} is damaged. Restore it from a copy.")
        # A bucket is asked for an object's size and then its bytes, and a driver may replace it in between.
        for _ in range(3 if is_remote(self.location) else 0):
            with contextlib.suppress(DamagedRecordError), if_damaged(damaged):
                return parse_record(kind, read_json(self.files, name, "record"))
        with if_damaged(damaged):
            return parse_record(kind, read_json(self.files, name, "record"))

    def _write(self, name: str, record: Record) -> None:
        # Not pydantic's own JSON, which refuses a file name that is not valid UTF-8.
        self.files.write(name, json.dumps(record.model_dump()).encode())

    def resolve_moved_path(self, path: Any, record: SweepRecord) -> Any:
        """Return where a path is now. A missing path may have moved together with the run folder."""
        if (
            not isinstance(path, str)
            or not os.path.isabs(path)
            or is_remote(self.location)
            or path_exists(path)
        ):
            return path
        moved = os.path.normpath(os.path.join(self.location, os.path.relpath(path, record.location)))
        return moved if path_exists(moved) else path

    def check_is_new(self) -> None:
        if os.path.isfile(self.location):
            raise InputError(f"--out: {self.location} is a file. Give a new folder.")
        names = _lasting(self.files.sizes())
        if _SWEEP in names:
            raise InputError(f"--out: {self.location} already holds a sweep. Use `thawtune resume` on it.")
        is_foreign = bool(names) and lease.LEASES not in names and os.path.isdir(self.location)
        if is_foreign or names - _BEFORE_THE_FIRST_RECORD:  # a run that was killed early leaves only those
            raise InputError(f"--out: {self.location} is not empty. Give a new folder.")

    @contextlib.contextmanager
    def removed_if_left_empty(self) -> Iterator[None]:
        """Remove the folders that a lease has made, if the block has stored nothing else in them."""
        leases = Path(self.files / lease.LEASES)
        new = []
        if not is_remote(self.location):
            new = [path for path in (leases, *leases.parents) if not os.path.lexists(path)]
        try:
            yield
        finally:
            with contextlib.suppress(OSError):
                if new and os.listdir(self.location) == [lease.LEASES]:
                    for path in new:
                        path.rmdir()

    @staticmethod
    def has_sweep(names: Container[str]) -> bool:
        """Return whether a folder with these file names holds a sweep."""
        return _SWEEP in names

    @staticmethod
    def has_only_begun(names: Iterable[str]) -> bool:
        """Return whether a folder with these file names has been taken by a driver, and has no record."""
        lasting = _lasting(names)
        return lease.LEASES in lasting and lasting <= _BEFORE_THE_FIRST_RECORD

    def first_driver(self) -> lease.Holder | None:
        """Return the driver of a folder that has no record yet. It may have died."""
        try:
            drivers = lease.holders(self.files).values()
        except FileNotFoundError:  # the location is a file
            return None
        return max(drivers, key=lambda driver: driver.is_alive, default=None)

    def sweep(self) -> SweepRecord:
        try:
            return self._read(_SWEEP, SweepRecord)
        except FileNotFoundError:
            raise self._why_no_sweep() from None

    def _why_no_sweep(self) -> InputError:
        if not is_remote(self.location) and not os.path.exists(self.location):
            return InputError(f"{self.location} is not a run folder: it does not exist.")
        driver = self.first_driver()
        if driver is None:
            return InputError(f"{self.location} is not a run folder: it has no {_SWEEP}.")
        if driver.is_alive:
            return StartingError(f"{self.location} is starting, and has no results yet: {driver.doing}.")
        return InputError(
            f"{self.location} has no results: {driver.last_doing}. Start the sweep there again."
        )

    def commit_sweep(self, record: SweepRecord) -> None:
        self._write(_SWEEP, record)

    def trials(self) -> list[Trial]:
        recorded, rebuilt = self.recorded_and_rebuilt()
        return sorted(recorded + rebuilt, key=lambda trial: trial.trial)

    def recorded_and_rebuilt(self) -> tuple[list[Trial], list[Trial]]:
        """Return the trials that have a whole record, and those for which the summary has to stand in."""
        try:
            spare = {trial.trial: trial for trial in self._read(_SUMMARY, Summary).trials}
        except (FileNotFoundError, DamagedRecordError):
            spare = {}
        recorded = self.read_trials(self.trial_stamps(), spare)
        return list(recorded.values()), [trial for number, trial in spare.items() if number not in recorded]

    def trial_stamps(self) -> dict[int, tuple[int, int]]:
        """Return the size of each record and the time of its last change, by the trial's number."""
        stamps = self.files.stamps(_TRIALS)
        return {int(name[:-5]): stamp for name, stamp in stamps.items() if re.fullmatch(r"\d+\.json", name)}

    def read_trials(self, numbers: Iterable[int], spare: Container[int]) -> dict[int, Trial]:
        """Read these trials' records. Skip a damaged one if its trial is among the `spare` ones."""

        def read(number: int) -> Trial | None:
            try:
                return self.trial(number)
            except DamagedRecordError:
                if number in spare:
                    return None
                raise

        with ThreadPoolExecutor(16) as pool:
            return {trial.trial: trial for trial in pool.map(read, numbers) if trial is not None}

    def trial(self, number: int) -> Trial | None:
        try:
            return self._read(f"{_TRIALS}/{number:05}.json", Trial)
        except FileNotFoundError:
            return None

    def commit_trial(self, trial: Trial) -> None:
        self._write(f"{_TRIALS}/{trial.trial:05}.json", trial)

    def refit(self) -> Refit | None:
        try:
            return self._read(_REFIT, Refit)
        except FileNotFoundError:
            return None

    def commit_refit(self, refit: Refit) -> None:
        self._write(_REFIT, refit)

    def pace(self) -> Pace | None:
        try:
            return self._read(_PACE, Pace)
        except (FileNotFoundError, DamagedRecordError):
            return None

    def write_pace(self, pace: Pace) -> None:
        self._write(_PACE, pace)

    def write_views(self, summary: Summary) -> None:
        self._write(_SUMMARY, summary)
        self.files.write(RESULTS, results_csv(summary.trials))

    def summary(self) -> Summary:
        """Read the summary. If the driver died it may be behind, so the trials' own records are read."""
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
        return Summary(state="stopped", message=DIED, trials=stopped)
