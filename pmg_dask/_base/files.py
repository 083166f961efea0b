"""A folder on any fsspec file system, whose files appear whole or not at all."""

import os
import re
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

from pmg_dask.errors import StoreError

type Location = str | os.PathLike[str]
"""A path or an fsspec URL."""


UNCACHED = {"use_listings_cache": False}
"""Options for fsspec, without which a process never sees the files that others add."""

_REQUESTS = 16


def write_whole(target: Path, data: bytes, durable: bool = False) -> None:
    """A `durable` file is on the disk when this returns, so what it replaces may go."""
    target.parent.mkdir(parents=True, exist_ok=True)
    partial = target.with_name(f"{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as file:
            file.write(data)
            if durable:
                file.flush()
                os.fsync(file.fileno())
        partial.replace(target)
    finally:
        partial.unlink(missing_ok=True)


class Folder:
    """Files by their names within one folder. Every fault is a `StoreError`."""

    def __init__(self, location: Location) -> None:
        import fsspec  # a single cloud is measured without it
        from fsspec.implementations.local import LocalFileSystem

        try:
            self.fs, self.path = fsspec.url_to_fs(os.fspath(location), **UNCACHED)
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

    def read_all(self, names: Sequence[str], under: str = "") -> Iterator[tuple[str, bytes | None]]:
        """Each name with its file's content, in order."""
        contents = self._for_each(lambda name: self.read(f"{under}/{name}".lstrip("/")), names)
        return zip(names, contents, strict=True)

    def write(self, name: str, data: bytes, durable: bool = False) -> None:
        with self._access("write to"):
            if self.local:
                write_whole(Path(self.path, name), data, durable)
            else:
                self.fs.pipe_file(f"{self.path}/{name}", data)

    def write_all(self, files: Mapping[str, bytes]) -> None:
        list(self._for_each(lambda name: self.write(name, files[name]), list(files)))

    def remove(self, name: str) -> None:
        """A file, or a folder with all that it holds. It need not be there."""
        with self._access("write to"), suppress(FileNotFoundError):
            if self.fs.exists(path := f"{self.path}/{name}"):
                self.fs.rm(path, recursive=True)

    def remove_files(self, names: Sequence[str]) -> None:
        list(self._for_each(self.remove, names))

    def _for_each[T](self, function: Callable[[str], T], names: Sequence[str]) -> Iterator[T]:
        """An object store takes long over each request, so several are made at once."""
        if self.local:
            yield from map(function, names)
            return
        with ThreadPoolExecutor(_REQUESTS) as pool:
            for start in range(0, len(names), _REQUESTS):
                yield from pool.map(function, names[start : start + _REQUESTS])

    @contextmanager
    def _access(self, verb: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:  # an object store's client has exceptions of its own
            reason = getattr(error, "strerror", None) or error
            raise StoreError(f"cannot {verb} {self.url}: {reason}") from error
