"""A folder on any fsspec file system, whose files appear whole or not at all."""

from __future__ import annotations

import os
import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TypeAlias

import fsspec
from fsspec.implementations.local import LocalFileSystem

from pmg_dask.errors import StoreError

Location: TypeAlias = str | os.PathLike[str]
"""A path or an fsspec URL."""


class Folder:
    """Files by their names within one folder. Every fault is a `StoreError`."""

    def __init__(self, location: Location) -> None:
        try:
            self.fs, self.path = fsspec.url_to_fs(os.fspath(location), use_listings_cache=False)
        except (ImportError, ValueError) as error:
            raise StoreError(f"{location}: {error}") from error
        self.local = isinstance(self.fs, LocalFileSystem)
        self.url: str = self.path if self.local else os.fspath(location)
        """Names the folder from any working directory."""

    def scratch(self) -> str | None:
        """A place for large temporary files: beside this folder, since /tmp is often small."""
        nearby = (folder for folder in Path(self.path).parents if folder.exists())
        return str(near) if self.local and os.access(near := next(nearby), os.W_OK) else None

    def names(self, under: str = "") -> list[str]:
        with self._access("read"), suppress(FileNotFoundError):
            paths = self.fs.ls(f"{self.path}/{under}".rstrip("/"), detail=False)
            return sorted(path.rstrip("/").rpartition("/")[2] for path in paths)
        return []

    def is_blank(self, apart_from: str = "") -> bool:
        """Whether nothing is here, apart from interrupted writes and hidden files not Zarr's."""
        return all(
            re.fullmatch(r"\.[^z].*|.*\.partial", name) for name in set(self.names()) - {apart_from}
        )

    def read(self, name: str) -> bytes | None:
        with self._access("read"), suppress(FileNotFoundError, NotADirectoryError):
            return bytes(self.fs.cat_file(f"{self.path}/{name}"))
        return None

    def write(self, name: str, data: bytes) -> None:
        with self._access("write to"):
            if not self.local:
                self.fs.pipe_file(f"{self.path}/{name}", data)
                return
            target = Path(self.path, name)
            target.parent.mkdir(parents=True, exist_ok=True)
            partial = target.with_name(f"{uuid.uuid4().hex}.partial")
            try:
                partial.write_bytes(data)
                partial.replace(target)
            finally:
                partial.unlink(missing_ok=True)

    def remove(self, name: str) -> None:
        with self._access("write to"):
            if self.fs.exists(path := f"{self.path}/{name}"):
                self.fs.rm(path, recursive=True)

    @contextmanager
    def _access(self, verb: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # an object store's client has exceptions of its own
            reason = getattr(error, "strerror", None) or error
            raise StoreError(f"cannot {verb} {self.url}: {reason}") from error
