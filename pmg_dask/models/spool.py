"""A matrix that grows on disk, so that memory stays the same however many rows there are."""

from __future__ import annotations

import mmap
import tempfile
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from pmg_dask.errors import InputError
from pmg_dask.files import Folder, Location

_BLOCK_BYTES = 2**23
_RELEASE_SECONDS = 0.005


class Spool:
    """Rows of float32 in a nameless file, on the store's disk because /tmp is often memory."""

    def __init__(self, store: Location) -> None:
        folder = Folder(store)
        places = [Path(folder.path), *Path(folder.path).parents] if folder.local else []
        near = next(filter(Path.is_dir, places), None)
        self._file = tempfile.TemporaryFile(prefix=".pmg-", dir=near)  # noqa: SIM115
        self.rows = self.width = 0

    def close(self) -> None:
        self._file.close()

    def append(self, block: np.ndarray) -> None:
        if self.rows and block.shape[1] != self.width:
            raise InputError(
                f"one batch has {self.width} features and another {block.shape[1]}: "
                "pool the layer, or give every input the same size"
            )
        self._file.write(np.ascontiguousarray(block, np.float32).data)
        self.rows, self.width = self.rows + len(block), block.shape[1]

    def blocks(self) -> Iterator[tuple[slice, np.ndarray]]:
        step = max(1, _BLOCK_BYTES // (4 * self.width))
        self._file.seek(0)
        for start in range(0, self.rows, step):
            block = np.empty((min(step, self.rows - start), self.width), np.float32)
            self._file.readinto(block.data)
            yield slice(start, start + len(block)), block

    @contextmanager
    def matrix(self) -> Iterator[np.ndarray]:
        """All rows, mapped from the file.

        Mapped pages count as the process's own, and Dask and SLURM kill by that count. So they
        are handed back to the system's cache as they are read.
        """
        self._file.flush()
        pages = mmap.mmap(self._file.fileno(), 0, access=mmap.ACCESS_READ)
        done = threading.Event()

        def release() -> None:
            while hasattr(mmap, "MADV_DONTNEED") and not done.wait(_RELEASE_SECONDS):
                pages.madvise(mmap.MADV_DONTNEED)

        threading.Thread(target=release, daemon=True).start()
        try:
            yield np.frombuffer(pages, np.float32).reshape(self.rows, self.width)
        finally:
            done.set()
