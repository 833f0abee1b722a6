"""Follows a run folder, and reads only what has changed."""

import copy
import time

from thawtune.search.analysis.results import Results
from thawtune.search.reports.page.status_part import Snapshot
from thawtune.search.store import lease, stop_requests
from thawtune.search.store.run_folder import STOPS, RunFolder

_SILENT_SECONDS = 4 * lease.RENEWAL_SECONDS


class Follower:
    """`activity` says what a driver is doing that has yet to write the folder's first record."""

    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._stamp: object = None
        self._trial_stamps: dict[int, tuple[int, int]] = {}  # of the records that were read since the summary
        self._drivers: dict[str, lease.Holder] = {}
        self._renewed_at = 0.0
        self.activity = ""

    def _listen_to_drivers(self) -> None:
        """A renewal is timed by this machine's clock, since a driver's may differ."""
        drivers = lease.live_holders(self._folder.files)
        if drivers != self._drivers:
            self._drivers = drivers
            self._renewed_at = time.monotonic()
        self.activity = max((driver.activity for driver in drivers.values()), default="")

    @property
    def is_suspended(self) -> bool:
        return bool(self._drivers) and time.monotonic() - self._renewed_at > _SILENT_SECONDS

    def look(self) -> Snapshot | None:
        """Read the folder. Return None while it holds no sweep. Unchanged results stay the same object."""
        files = self._folder.files
        self._listen_to_drivers()
        if not self._folder.has_sweep(stamps := files.stamps()):
            self._stamp = None
            return None
        if (stamp := (stamps, set(self._drivers))) != self._stamp:  # a state ends with its driver
            self._results = Results(self._folder.location)
            self._trial_stamps = {}
            self._open = {trial.trial for trial in self._results.trials if trial.is_open}
            self._stamp = stamp
        if not self._drivers:
            return Snapshot(self._results)
        self._catch_up()
        stops = stop_requests.requested(files.sizes(STOPS), self._drivers)
        return Snapshot(self._results, self.activity, self.is_suspended, *stops)

    def _catch_up(self) -> None:
        """Read the trials' own records, because the driver writes a large summary only now and then."""
        trials = {trial.trial: trial for trial in self._results.trials}
        stamps = self._folder.trial_stamps()
        self._open |= stamps.keys() - trials.keys()
        changed = [n for n in self._open & stamps.keys() if stamps[n] != self._trial_stamps.get(n)]
        if newer := self._folder.read_trials(changed, spare=stamps):
            self._trial_stamps |= {number: stamps[number] for number in newer}
            self._results = copy.copy(self._results)
            self._results.trials = [trial for _, trial in sorted((trials | newer).items())]
