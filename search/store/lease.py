"""Holds a run folder for one driver. A bucket has no locks, so the hold expires unless it is renewed."""

import contextlib
import os
import socket
import threading
import time
import uuid

import psutil

from thawtune.search.store.records import Record
from thawtune.spaces.errors import DamagedFileError, InputError, StorageError
from thawtune.trainables.io.formats import if_damaged, read_json
from thawtune.trainables.io.storage import Folder

LEASES = "leases"
LEASE_SECONDS = 45.0
RENEWAL_SECONDS = 3.0  # far more often than the hold needs, so that the page soon sees a driver fall silent
_STARTING = "starting"


class Holder(Record):
    host: str
    machine: str
    pid: int
    started: float
    expires: float
    activity: str = ""  # what it does before its trials begin

    @property
    def doing(self) -> str:
        return f"its driver is {self.activity or _STARTING}"

    @property
    def last_doing(self) -> str:
        return f"its driver died while {self.activity or _STARTING}"

    @property
    def is_alive(self) -> bool:
        if self.machine != _machine():
            return time.time() < self.expires
        try:
            process = psutil.Process(self.pid)
            return process.status() != psutil.STATUS_ZOMBIE and abs(process.create_time() - self.started) < 5
        except psutil.NoSuchProcess:
            return False


def _machine() -> str:
    """Equal only where a process id means the same."""
    namespace = "/proc/self/ns/pid"
    return f"{socket.gethostname()} {os.readlink(namespace) if os.path.exists(namespace) else ''}"


def holders(folder: Folder) -> dict[str, Holder]:
    found = {}
    for name in (f"{LEASES}/{name}" for name in folder.sizes(LEASES) if name.endswith(".json")):
        # A bucket is asked for an object's size and then its bytes, and its holder may renew it in between.
        for _ in range(3):
            with contextlib.suppress(FileNotFoundError, DamagedFileError), if_damaged(DamagedFileError()):
                found[name] = Holder.model_validate(read_json(folder, name, "record"))
                break
    return found


def live_holders(folder: Folder) -> dict[str, Holder]:
    return {name: holder for name, holder in holders(folder).items() if holder.is_alive}


def is_held(folder: Folder) -> bool:
    return bool(live_holders(folder))


class Lease:
    """Each claimant writes a file of its own and then looks for others, so at most one finds none."""

    def __init__(self, folder: Folder, activity: str = "") -> None:
        self._folder = folder
        self._activity = activity
        self.name = f"{LEASES}/{uuid.uuid4().hex}.json"
        self._expires = 0.0
        self._lost = False
        self._released = threading.Event()
        self._lock = threading.Lock()
        self._renewer = threading.Thread(target=self._keep_renewing, daemon=True)

    def __enter__(self) -> "Lease":
        if (holder := self._claim()) is not None:
            wait = f" If it has died, try again in {max(1, holder.expires - time.time()):.0f} s."
            raise InputError(
                f"{self._folder.location} is in use by process {holder.pid} on {holder.host}."
                + (wait if holder.machine != _machine() else "")
            )
        self._renewer.start()
        return self

    def __exit__(self, *error: object) -> None:
        self._released.set()
        self._renewer.join()
        with contextlib.suppress(StorageError):
            self._folder.delete(self.name)

    def _write(self) -> None:
        expires = time.time() + LEASE_SECONDS
        holder = Holder(
            host=socket.gethostname(),
            machine=_machine(),
            pid=os.getpid(),
            started=psutil.Process().create_time(),
            expires=expires,
            activity=self._activity,
        )
        self._folder.write(self.name, holder.model_dump_json().encode())
        self._expires = expires

    @staticmethod
    def _is_near(expires: float) -> bool:
        return time.time() > expires - LEASE_SECONDS / 4  # clocks differ

    def _claim(self) -> Holder | None:
        """Try to take the folder. Return whoever holds it instead."""
        self._write()
        others = {name: holder for name, holder in holders(self._folder).items() if name != self.name}
        rival = next((holder for holder in others.values() if holder.is_alive), None)
        for name in others if rival is None else [self.name]:
            self._folder.delete(name)
        return rival

    def _renew(self) -> None:
        with self._lock:
            # Whoever takes over an expired lease deletes it.
            self._lost = self._lost or self.name not in holders(self._folder)
            if not self._lost:
                expired = self._expires
                self._write()
                # Another driver may have found it expired just before that write, which then revived it.
                self._lost = self._is_near(expired) and self._claim() is not None

    def _keep_renewing(self) -> None:
        while not self._released.wait(RENEWAL_SECONDS):
            with contextlib.suppress(StorageError):
                self._renew()

    def announce(self, activity: str) -> None:
        """Tell the page what the driver is doing while it starts. An empty text says that it has begun."""
        if activity == self._activity:
            return
        self._activity = activity
        with contextlib.suppress(StorageError):
            self._renew()

    def check(self) -> None:
        """Raise if the lease has been lost. Call this before each commit."""
        if self._is_near(self._expires):
            self._renew()
        if self._lost:
            raise StorageError(f"{self._folder.location} was moved, or taken over by another process")
