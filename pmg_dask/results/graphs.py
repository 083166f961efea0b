"""Where kNN graphs are kept, and the tiles of a search until its graph is whole."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import msgpack
import xxhash

from pmg_dask.errors import StoreError
from pmg_dask.measures.outcome import Outcome

if TYPE_CHECKING:
    from pmg_dask._base.files import Folder

_GRAPHS, _TILES = "graphs", "tiles"


class Graphs:
    """Keeps graphs in memory, by the key of their search. No tile outlives the process."""

    def __init__(self) -> None:
        self._graphs: dict[str, bytes] = {}

    def has(self, key: str) -> bool:
        return key in self._graphs

    def read(self, key: str) -> bytes:
        return self._graphs[key]

    def save(self, key: str, graph: bytes) -> None:
        self._graphs[key] = graph

    def tiles(self, key: str) -> dict[str, Outcome]:
        """Those that an earlier sweep saved, by name."""
        return {}

    def save_tile(self, key: str, tile: str, outcome: Outcome) -> None:
        pass


class SavedGraphs(Graphs):
    """Keeps both in a results folder. A file begins with its digest, and counts only if intact."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._is_intact: dict[str, bool] = {}

    def has(self, key: str) -> bool:
        if key not in self._is_intact:
            self._is_intact[key] = self._read(f"{_GRAPHS}/{key}") is not None
        return self._is_intact[key]

    def read(self, key: str) -> bytes:
        if (graph := self._read(f"{_GRAPHS}/{key}")) is None:
            raise StoreError(f"a kNN graph has just gone from {self._folder.url}: run this again")
        return graph

    def save(self, key: str, graph: bytes) -> None:
        self._write(f"{_GRAPHS}/{key}", graph)
        self._is_intact[key] = True
        self._folder.remove(f"{_TILES}/{key}")

    def tiles(self, key: str) -> dict[str, Outcome]:
        names = self._folder.names(f"{_TILES}/{key}")
        files = {name: self._read(f"{_TILES}/{key}/{name}") for name in names}
        return {name: Outcome(data=msgpack.unpackb(data)) for name, data in files.items() if data}

    def save_tile(self, key: str, tile: str, outcome: Outcome) -> None:
        self._write(f"{_TILES}/{key}/{tile}", msgpack.packb(outcome.data))

    def discard_tiles(self) -> None:
        """Those of searches that were given up."""
        names = self._folder.names(_TILES)
        own = [f"{_TILES}/{name}" for name in names if re.fullmatch("[0-9a-f]{32}", name)]
        self._folder.remove_files(own if len(own) < len(names) else [_TILES])

    def _write(self, name: str, data: bytes) -> None:
        self._folder.write(name, xxhash.xxh3_64_digest(data) + data)

    def _read(self, name: str) -> bytes | None:
        stored = self._folder.read(name) or b""
        digest, data = stored[:8], stored[8:]
        return data if xxhash.xxh3_64_digest(data) == digest else None
