"""Matrices that need not fit in memory."""

import io
import math
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

IN_MEMORY_BYTES = 2**26
_BLOCK_VALUES = 2**22


@dataclass(frozen=True)
class Rows:
    """An array of which only slices of rows are ever taken."""

    shape: tuple[int, ...]
    take: Callable[[slice], np.ndarray]

    def __getitem__(self, rows: slice) -> np.ndarray:
        return self.take(slice(*rows.indices(self.shape[0])[:2]))


@dataclass(frozen=True)
class Stream:
    """An array that is read from its start, in blocks of rows. A slice reads up to its end."""

    shape: tuple[int, ...]
    read: Callable[[], Iterable[np.ndarray]]

    def __getitem__(self, rows: slice) -> np.ndarray:
        first, stop, _ = rows.indices(self.shape[0])
        pieces = []
        for start, block in blocks(self):
            pieces.append(block[max(0, first - start) : stop - start].copy())
            if start + len(block) >= stop:
                break
        return np.concatenate(pieces)


def blocks(source: Any) -> Iterator[tuple[int, Any]]:
    """Each block of rows with the number of its first, from anything with a shape and slices."""
    if isinstance(source, Stream):
        done = 0
        for block in source.read():
            yield done, block
            done += len(block)
        return
    step = max(1, _BLOCK_VALUES // max(1, math.prod(source.shape[1:])))
    for start in range(0, source.shape[0], step):
        yield start, source[start : start + step]


class Spool:
    """Rows written in any order, in memory if they are few, and else to a file in `folder`."""

    def __init__(self, like: np.ndarray, folder: str | None, rows: float = math.inf) -> None:
        self.dtype, self.shape = like.dtype, (0, *like.shape[1:])
        self._row_bytes = like.itemsize * math.prod(like.shape[1:])
        small = rows * self._row_bytes <= IN_MEMORY_BYTES
        self._file: Any = (io.BytesIO if small else partial(tempfile.TemporaryFile, dir=folder))()
        weakref.finalize(self, self._file.close)

    def write(self, start: int, rows: np.ndarray) -> None:
        self._file.seek(start * self._row_bytes)
        self._file.write(np.ascontiguousarray(rows, self.dtype).data)
        self.shape = max(self.shape[0], start + len(rows)), *self.shape[1:]

    def append(self, rows: np.ndarray) -> None:
        self.write(self.shape[0], rows)

    def __getitem__(self, rows: slice) -> np.ndarray:
        start, stop, _ = rows.indices(self.shape[0])
        self._file.seek(start * self._row_bytes)
        data = self._file.read((stop - start) * self._row_bytes)
        return np.frombuffer(data, self.dtype).reshape(-1, *self.shape[1:])
