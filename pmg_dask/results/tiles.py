"""The tiles of a search, which a results folder keeps only until their run is concluded."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import msgpack
import xxhash

from pmg_dask.measures.outcome import Outcome

if TYPE_CHECKING:
    from pmg_dask._base.files import Folder

_FOLDER = "tiles"


class SavedTiles:
    """The tiles of one job. A file's name ends in its digest, and a damaged one is passed over."""

    def __init__(self, folder: Folder, job_key: str, step_key: str) -> None:
        self._folder = folder
        self._path = f"{_FOLDER}/{xxhash.xxh3_128_hexdigest(f'{job_key} {step_key}'.encode())}"

    def save(self, tile: str, outcome: Outcome) -> None:
        data = msgpack.packb(outcome.data)
        self._folder.write(f"{self._path}/{tile}.{xxhash.xxh3_64_hexdigest(data)}", data)

    def load(self) -> dict[str, Outcome]:
        tiles = {}
        for name in self._folder.names(self._path):
            tile, _, digest = name.partition(".")
            data = self._folder.read(f"{self._path}/{name}") or b""
            if xxhash.xxh3_64_hexdigest(data) == digest:
                tiles[tile] = Outcome(data=msgpack.unpackb(data))
        return tiles

    def discard(self) -> None:
        self._folder.remove(self._path)


def discard_all(folder: Folder) -> None:
    names = folder.names(_FOLDER)
    own = [f"{_FOLDER}/{name}" for name in names if re.fullmatch("[0-9a-f]{32}", name)]
    folder.remove_files(own if len(own) < len(names) else [_FOLDER])
