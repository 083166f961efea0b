"""The user's own code: loading `file.py:name` or `module:name`, and telling when it has changed."""

from __future__ import annotations

import importlib
import importlib.util
import sys
from functools import lru_cache
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple

import cloudpickle
import xxhash

from pmg_dask._base.validation import unknown
from pmg_dask.errors import InputError, PmgError, explain


class Reference(NamedTuple):
    """`home` is a path that ends in .py, or the name of a module."""

    home: str
    name: str

    @classmethod
    def parse(cls, text: str) -> Reference | None:
        """None if the text does not end in `:name`."""
        home, _, name = text.rpartition(":")
        return cls(home, name) if home and name.isidentifier() else None

    @property
    def is_file(self) -> bool:
        return self.home.endswith(".py")

    def file(self) -> Path:
        """The file that holds the code."""
        if self.is_file:
            if not Path(self.home).is_file():
                raise InputError(f"{self.home}: no such file")
            return Path(self.home)
        missing = f"no module is named {self.home!r}: for a file, give FILE.py:{self.name}"
        try:
            spec = importlib.util.find_spec(self.home)
        except (ImportError, ValueError) as error:
            raise InputError(missing) from error
        if not spec or not spec.origin:
            raise InputError(missing)
        return Path(spec.origin)

    def load(self) -> Any:
        """Run the code, unless this version of it has run already, and return the named object."""
        file = self.file().absolute()
        try:
            if self.is_file:
                module = _run_file(file, file_digest(file))
            else:
                module = importlib.import_module(self.home)
        except PmgError:
            raise
        except Exception as error:
            raise InputError(f"loading {self.home} raised {explain(error)}") from error
        if not hasattr(module, self.name):
            public = [name for name in vars(module) if not name.startswith("_")]
            raise InputError(f"{self.home}: {unknown('name', self.name, public)}")
        return getattr(module, self.name)


def file_version(path: Path) -> tuple[Path, tuple[int, ...]]:
    """A key for caches, which a rewritten file does not share."""
    stat = path.stat()
    return path.absolute(), (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns)


def file_digest(path: Path) -> str:
    return _digest(*file_version(path))


@lru_cache(4096)
def _digest(path: Path, version: object) -> str:
    state = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(2**22):
            state.update(block)
    return state.hexdigest()


@lru_cache(8)
def _run_file(path: Path, digest: str) -> ModuleType:
    """Run a file as a module. As for a script, the files beside it can be imported."""
    module = ModuleType(f"pmg_user_{digest}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    cloudpickle.register_pickle_by_value(module)  # no worker could import it by that name
    if str(path.parent) not in sys.path:
        sys.path.append(str(path.parent))
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module
