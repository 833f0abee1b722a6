"""Keeps the page's parts current for as long as somebody asks, and gives each reader those that are new."""

import contextlib
import threading
import time
import uuid
from collections.abc import Callable
from typing import Any

from thawtune.search.analysis.results import Results
from thawtune.search.reports.dashboard.follower import Follower
from thawtune.search.reports.page.parts import Parts
from thawtune.search.store.run_folder import RunFolder
from thawtune.spaces.errors import ThawtuneError
from thawtune.trainables.data.decode.image import UnreadableError

_REST_SECONDS = 0.5
# After this wait, a request gets the latest results that have been read.
_ANSWER_SECONDS = 3.0
_SILENT_SECONDS = 10.0


class _BackgroundJob:
    """Work in a thread of its own, so that a bucket which is away holds up no answer."""

    def __init__(self, work: Callable[[], None], rest_factor: float) -> None:
        """It rests for `rest_factor` times the processor time that it took: the sweep may need the cores."""
        self._work = work
        self._rest_factor = rest_factor
        self._lock = threading.Lock()
        self._thread = threading.Thread()
        self._began = 0.0
        self._due = 0.0

    def _run(self) -> None:
        self._work()
        self._due = time.monotonic() + max(_REST_SECONDS, self._rest_factor * time.thread_time())

    def start_if_due(self, wait: float = 0.0) -> None:
        with self._lock:
            if not self._thread.is_alive() and time.monotonic() >= self._due:
                self._began = time.monotonic()
                self._thread = threading.Thread(target=self._run, daemon=True)
                self._thread.start()
        self._thread.join(wait)

    @property
    def busy_seconds(self) -> float:
        return time.monotonic() - self._began if self._thread.is_alive() else 0.0


class _PartVersions:
    """The parts of one sweep, each with the revision that last changed it."""

    def __init__(self, source: Parts | None = None, sweep_id: str | None = None) -> None:
        self.source = source
        self.sweep_id = sweep_id
        self.parts: dict[str, Any] = {}
        self._name = uuid.uuid4().hex
        self._revision = 0
        self._changed: dict[str, int] = {}
        self._lock = threading.Lock()

    def enter(self, parts: dict[str, Any]) -> None:
        with self._lock:
            self._revision += 1
            for name, part in parts.items():
                if name not in self.parts or (part is not self.parts[name] and part != self.parts[name]):
                    self.parts[name] = part
                    self._changed[name] = self._revision

    def since(self, token: str) -> dict[str, Any]:
        versions, _, revision = token.partition("-")
        seen = int(revision) if versions == self._name and revision.isdecimal() and len(revision) < 19 else 0
        with self._lock:
            parts = {name: part for name, part in self.parts.items() if self._changed[name] > seen}
            return {"token": f"{self._name}-{self._revision}", "is_whole": not seen, "parts": parts}


class Feed:
    def __init__(self, folder: RunFolder, explains: bool = False) -> None:
        self._explains = explains
        self._follower = Follower(folder)
        self._versions = _PartVersions()
        self._trouble = ""
        self._start: dict[str, Any] = {}  # of a driver that has yet to write its first record
        self._results: Results | None = None
        self._looking = _BackgroundJob(self._look, 1)
        self._slow = [_BackgroundJob(self._draw_images, 1), _BackgroundJob(self._weigh_keys, 10)]

    def _look(self) -> None:
        try:
            if (snapshot := self._follower.look()) is None:
                self._versions = _PartVersions()
                self._results = None
                self._start = {
                    "activity": self._follower.activity,
                    "is_suspended": self._follower.is_suspended,
                }
            else:
                results = snapshot.results
                versions = self._versions
                if versions.source is None or versions.sweep_id != results.record.id:
                    source = Parts(results, images=True, explains=self._explains, is_served=True)
                    versions = _PartVersions(source, results.record.id)
                assert versions.source is not None
                versions.enter(versions.source.quick(snapshot))
                self._versions = versions
                self._results = results
            self._trouble = ""
        except ThawtuneError as error:
            self._trouble = str(error)
        except Exception as error:  # or the page would pass for current
            self._trouble = f"The run folder cannot be shown: {error!r}."

    def _draw_images(self) -> None:
        versions = self._versions
        results = self._results
        if versions.source is not None and results is not None:
            versions.enter(versions.source.images(results, versions.parts["mistakes"]))

    def _weigh_keys(self) -> None:
        versions = self._versions
        results = self._results
        if versions.source is not None and results is not None and results.record.id == versions.sweep_id:
            versions.enter(versions.source.importance(results))

    def results(self) -> Results | None:
        """Return the results, or None while there is no sweep."""
        self._looking.start_if_due(wait=_ANSWER_SECONDS if self._results else _SILENT_SECONDS)
        return self._results

    def picture(self, sweep_id: str, sample: int, side: int) -> bytes | None:
        """Return a JPEG of a validation image, or None if it cannot be had."""
        versions = self._versions
        results = self._results
        if results is None or versions.sweep_id != sweep_id or sample >= results.record.images["val"]:
            return None
        assert versions.source is not None and versions.source.pictures is not None
        with contextlib.suppress(UnreadableError, ThawtuneError, OSError):
            return versions.source.pictures.jpeg(sample, side)
        return None

    def news(self, token: str) -> dict[str, Any]:
        """Return what has changed for a reader whose last answer had this token."""
        self.results()
        trouble = self._trouble
        if (seconds := self._looking.busy_seconds) >= _SILENT_SECONDS:
            trouble = f"The run folder has not answered for {seconds:.0f} s."
        news = self._versions.since(token) | {"trouble": trouble, "start": self._start}
        for background_job in self._slow:
            background_job.start_if_due()
        return news
