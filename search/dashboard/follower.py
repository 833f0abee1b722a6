"""Follows a run folder, and reads only what has changed."""

import copy

from thawtune.search.analysis.results import Results
from thawtune.search.page.parts import Snapshot
from thawtune.search.store import lease, stop_requests
from thawtune.search.store.run_folder import STOPS, RunFolder


class Follower:
    def __init__(self, folder: RunFolder) -> None:
        self._folder = folder
        self._stamp: object = None
        self._sizes: dict[int, int] = {}  # of the records that were read since the summary

    def look(self) -> Snapshot | None:
        """Read the folder. Return None while it holds no sweep. Unchanged results stay the same object."""
        files = self._folder.files
        if not self._folder.has_sweep(sizes := files.sizes()):
            self._stamp = None
            return None
        drivers = lease.live_holders(files)
        # A record grows with each epoch, and a state ends with its driver, so no content need be compared.
        if (stamp := (sizes, set(drivers))) != self._stamp:
            self._results = Results(self._folder.location)
            self._sizes = {}
            self._open = {trial.trial for trial in self._results.trials if trial.is_open}
            self._stamp = stamp
        if not drivers:
            return Snapshot(self._results)
        self._catch_up()
        pace = self._results.pace
        is_starting = pace is not None and all(holder.started > pace.at for holder in drivers.values())
        return Snapshot(self._results, is_starting, *stop_requests.requested(files.sizes(STOPS), drivers))

    def _catch_up(self) -> None:
        """Read the trials' own records, because the driver writes a large summary only now and then."""
        trials = {trial.trial: trial for trial in self._results.trials}
        sizes = self._folder.trial_sizes()
        self._open |= sizes.keys() - trials.keys()
        grown = {n: size for n, size in sizes.items() if n in self._open and size != self._sizes.get(n)}
        if newer := self._folder.read_trials(grown, spare=grown):
            self._sizes |= {number: grown[number] for number in newer}
            self._results = copy.copy(self._results)
            self._results.trials = [trial for _, trial in sorted((trials | newer).items())]
