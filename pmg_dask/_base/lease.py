"""A lock on a folder that needs nothing of its file system but writing and listing.

The system's own locks are missing on object stores, fail on some NFS and Cray mounts, and on Lustre
may hold for one node only. So whoever wants the folder writes a file of their own into it, and has
the folder if there is no other. A holder rewrites the file as a sign of life.
"""

import json
import os
import random
import socket
import threading
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pmg_dask._base.files import Folder
from pmg_dask.errors import StoreError

_PREFIX = ".lock-"
_BEAT_SECONDS = 2.0
_STALE_SECONDS = 30.0
_LOOK_SECONDS = 0.05


class Lease:
    """`user` names whoever holds such a lease, as in "sweep"."""

    def __init__(self, folder: Folder, user: str) -> None:
        self._folder, self._user = folder, user
        self._name = _PREFIX + uuid.uuid4().hex
        self._beats = 0

    @contextmanager
    def held(self, wait: bool) -> Iterator[None]:
        """If a living process has the folder, `wait` for it, or else refuse."""
        ended = threading.Event()
        beating = threading.Thread(target=self._beat, args=[ended], daemon=True)
        try:
            self._acquire(wait)
            beating.start()
            yield
        finally:
            ended.set()
            if beating.is_alive():
                beating.join()
            with suppress(StoreError):  # it will go stale
                self._folder.remove(self._name)

    def check(self) -> None:
        """Raise if this process stood still for so long that another took the folder over."""
        if self._folder.read(self._name) is None:
            raise StoreError(
                f"another {self._user} took over {self._folder.url} while this one gave no sign "
                "of life: run it again when that one has ended"
            )

    def _acquire(self, wait: bool) -> None:
        while True:
            self._write()
            names = self._folder.names()
            others = [name for name in names if name.startswith(_PREFIX) and name != self._name]
            if not others:
                return
            self._folder.remove(self._name)
            self._outlast(others, wait)
            time.sleep(random.uniform(0, 4 * _LOOK_SECONDS))  # or two would stand back for ever

    def _outlast(self, others: list[str], wait: bool) -> None:
        """Return once these leases are gone. Only this machine's clock is used."""
        seen = {name: (self._folder.read(name), time.monotonic()) for name in others}
        pause = _LOOK_SECONDS
        while True:
            for name, (before, since) in list(seen.items()):
                if (content := self._folder.read(name)) is None:
                    del seen[name]
                elif content != before:
                    if not wait:
                        host, pid, *_ = json.loads(content)
                        raise StoreError(
                            f"another {self._user} is writing to {self._folder.url}, as process "
                            f"{pid} on {host}: wait for it"
                        )
                    seen[name] = content, time.monotonic()
                elif _has_died(content) or time.monotonic() - since > _STALE_SECONDS:
                    self._folder.remove(name)
                    del seen[name]
            if not seen:
                return
            time.sleep(pause := min(1.5 * pause, _BEAT_SECONDS / 2))

    def _beat(self, ended: threading.Event) -> None:
        while not ended.wait(_BEAT_SECONDS):
            with suppress(StoreError):  # the holder's own writes will say what is wrong
                self.check()
                self._write()

    def _write(self) -> None:
        self._beats += 1
        content = [socket.gethostname(), os.getpid(), _process_table(), self._beats]
        self._folder.write(self._name, json.dumps(content).encode())


def _process_table() -> str:
    """Two processes can see each other if this is the same. Containers may share a host's name."""
    try:
        boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
        return f"{boot} {os.readlink('/proc/self/ns/pid')}"
    except OSError:
        return socket.gethostname()


def _has_died(content: bytes) -> bool:
    """Whether a lease's holder is known to have ended, which saves waiting for its silence."""
    import psutil

    try:
        _, pid, table, _ = json.loads(content)
    except ValueError:
        return False
    if table != _process_table():
        return False
    with suppress(psutil.Error):
        return bool(psutil.Process(pid).status() == psutil.STATUS_ZOMBIE)
    return not psutil.pid_exists(pid)
