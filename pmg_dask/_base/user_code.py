"""The user's own code: loading `file.py:name` or `module:name`, and telling when it has changed."""

import importlib
import importlib.util
import inspect
import io
import sys
from collections.abc import Callable, Iterable
from functools import lru_cache
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

import cloudpickle
import xxhash

from pmg_dask._base.local_modules import (
    Modules,
    file_digest,
    imported_by,
    is_local,
    make_importable,
    names_imported,
    names_in_code,
)
from pmg_dask._base.validation import unknown
from pmg_dask.errors import InputError, PmgError, explain


class Reference(NamedTuple):
    """`home` is the name of a module, or a path that ends in .py.

    As for a script, the files beside such a path can be imported.
    """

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

    def local_modules(self) -> Modules:
        """The user's own modules that the code imports, at any depth."""
        file = self.file().absolute()
        if self.is_file:
            return imported_by(names_imported(file), file.parent)
        return imported_by([self.home])

    def load(self) -> Any:
        """Run the code, unless this version of it has run already, and return the named object."""
        file, modules = self.file().absolute(), self.local_modules()
        make_importable(modules, file.parent if self.is_file else None)
        try:
            if self.is_file:
                module = _run_file(file, _joined_digests([file, *modules.values()]))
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


class Portable:
    """A function that can be sent to a worker, with word of the local modules that it needs.

    `digest` changes with the function and with those modules.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        recorder = _Recorder(buffer := io.BytesIO())
        recorder.dump(function)
        self._function: Callable[..., Any] | None = function
        self._pickled = buffer.getvalue()
        # A script, or a file that `Reference` ran, cannot be imported: its code is in the pickle.
        file = Path(getattr(inspect.getmodule(function), "__file__", None) or "").absolute()
        self._folder = file.parent if file.is_file() and is_local(file) else None
        self._modules = imported_by(recorder.modules, self._folder)
        files = [*([file] if file.is_file() else []), *self._modules.values()]
        self.digest = xxhash.xxh3_64_hexdigest(self._pickled + _joined_digests(files).encode())

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_function": None}

    def __call__(self, *arguments: Any) -> Any:
        """It is unpickled only now, so that a module which a worker lacks fails just the cell."""
        if self._function is None:
            make_importable(self._modules)
            self._function = cloudpickle.loads(self._pickled)
        return self._function(*arguments)


class _Recorder(cloudpickle.Pickler):
    """Notes the modules that a pickle refers to, and those that its functions import."""

    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.modules: set[str] = set()

    def reducer_override(self, obj: Any) -> Any:
        if isinstance(obj, ModuleType):
            self.modules.add(obj.__name__)
        elif isinstance(obj, FunctionType | type):
            self.modules.add(obj.__module__ or "builtins")
        elif isinstance(obj, CodeType):
            self.modules.update(names_in_code(obj))
        self.modules.discard("__main__")
        return super().reducer_override(obj)


def _joined_digests(files: Iterable[Path]) -> str:
    return " ".join(map(file_digest, files))


@lru_cache(8)
def _run_file(path: Path, digests: str) -> ModuleType:
    """Run a file as a module. `runpy` would not leave it where `inspect` and `pickle` look."""
    module = ModuleType(f"pmg_user_{xxhash.xxh3_64_hexdigest(digests.encode())}")
    module.__file__ = str(path)
    sys.modules[module.__name__] = module
    cloudpickle.register_pickle_by_value(module)  # no worker could import it by that name
    exec(compile(path.read_bytes(), path, "exec", dont_inherit=True), vars(module))
    return module
