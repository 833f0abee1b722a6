"""Requests to stop a sweep or a trial: the only files that others than the driver put into a run folder."""

import os
import re
import time
from collections.abc import Iterable, Mapping

from thawtune.search.store import lease
from thawtune.search.store.records import Record, Trial
from thawtune.search.store.run_folder import STOPS, RunFolder
from thawtune.spaces.errors import InputError, StartingError
from thawtune.trainables.io.storage import Folder, is_remote

ASKED = "`thawtune stop` was called"


def _for_driver(lease_name: str) -> str:
    """Return the name of a request to one driver. An unseen request must not stop the next resume."""
    return f"sweep-{os.path.basename(lease_name)}"


def _trial_of(name: str) -> int | None:
    found = re.fullmatch(r"trial-(\d+)\.json", name)
    return int(found[1]) if found else None


def requested(names: Iterable[str], leases: Iterable[str]) -> tuple[bool, set[int]]:
    """Return whether a driver with one of these leases is asked to stop, and which trials are."""
    trials = {number for number in map(_trial_of, names) if number is not None}
    return not set(names).isdisjoint(map(_for_driver, leases)), trials


def request_stop(folder: RunFolder, number: int | None) -> str:
    """Ask a sweep or one trial to stop. Return a sentence that says what will happen."""
    return _stop_sweep(folder) if number is None else _stop_trial(folder, number)


def _write_request(folder: RunFolder, name: str) -> None:
    folder.files.write(f"{STOPS}/{name}", Record().model_dump_json().encode())


def _stop_sweep(folder: RunFolder) -> str:
    answer = "The sweep stops after its current epochs."
    try:
        folder.sweep()
    except StartingError:
        answer = "The sweep is starting. It stops before its first epoch, and can be resumed."
    drivers = lease.live_holders(folder.files)
    for name in drivers:
        _write_request(folder, _for_driver(name))
    return answer if drivers else "The sweep is not running."


def _stop_trial(folder: RunFolder, number: int) -> str:
    folder.sweep()
    if (trial := folder.trial(number)) is None:
        raise InputError(f"--trial: the sweep has no trial {number}. `thawtune status` lists its trials.")
    if not trial.is_open:
        return f"{trial.name.capitalize()} has already ended: {trial.status}."
    _write_request(folder, f"trial-{number}.json")
    if lease.is_held(folder.files) and trial.status == "running":
        return f"{trial.name.capitalize()} stops after its current epoch."
    return f"{trial.name.capitalize()} is not running, and will not go on."


class StopRequests:
    """The requests that a driver has seen."""

    def __init__(self, folder: Folder, lease_name: str) -> None:
        self._folder = folder
        self._lease_name = lease_name
        self._pause = 2.0 if is_remote(folder.location) else 0.25
        self._heard: dict[int | None, float] = {}  # when, by trial; None stands for the sweep
        self._due_for_an_epoch = 0.0
        self.listen()

    def listen(self) -> None:
        self._due = time.monotonic() + self._pause
        is_stopped, trials = requested(self._folder.sizes(STOPS), [self._lease_name])
        for number in trials:
            self._heard.setdefault(number, time.monotonic())
        if is_stopped:
            self._heard.setdefault(None, time.monotonic())

    def listen_if_due(self) -> None:
        if time.monotonic() >= self._due:
            self.listen()

    def listen_before_an_epoch(self) -> None:
        """Where epochs end faster than a bucket answers, asking gets a tenth of the driver's time at most."""
        began = time.monotonic()
        if began >= self._due_for_an_epoch:
            self.listen()
            if is_remote(self._folder.location):
                self._due_for_an_epoch = began + min(self._pause, 10 * (time.monotonic() - began))

    @property
    def for_sweep(self) -> bool:
        return None in self._heard

    def for_trial(self, trial: Trial) -> bool:
        return trial.trial in self._heard

    def waited(self, trial: Trial) -> float:
        """Return the seconds since the trial or the whole sweep was asked to stop, or 0."""
        now = time.monotonic()
        return now - min(self._heard.get(target, now) for target in (None, trial.trial))

    def clear(self, trials: Mapping[int, Trial]) -> None:
        """Delete the requests, but leave those for open trials to the next driver."""
        for name in self._folder.sizes(STOPS):
            number = _trial_of(name)
            if number is None or number not in trials or not trials[number].is_open:
                self._folder.delete(f"{STOPS}/{name}")
