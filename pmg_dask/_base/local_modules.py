"""The modules that the user's code imports from files of their own, as opposed to libraries.

Results depend on these too, so they enter digests, and a changed one is never used from memory.
They are found without running the code: a function may import one only when it is called, and a
model's file may run only on a worker.
"""

import importlib.util
import sys
import sysconfig
import threading
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import lru_cache
from importlib.machinery import ModuleSpec, PathFinder
from modulefinder import ModuleFinder
from pathlib import Path
from types import CodeType

import xxhash

type Modules = dict[str, Path]
"""Source files, by the names under which they are imported."""

_LOCK = threading.Lock()
_FOLDERS: list[str] = []  # those that were added to sys.path
_DIGESTS_IN_USE: dict[Path, str] = {}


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


def is_local(file: Path) -> bool:
    """Whether a file is Python source that is not installed, nor Python's own, nor ours."""
    libraries = Path(sysconfig.get_path("stdlib")), Path(__file__).parents[1]
    installed = {"site-packages", "dist-packages"}.intersection(file.parts)
    return file.suffix == ".py" and not installed and not any(map(file.is_relative_to, libraries))


def imported_by(names: Iterable[str], folder: Path | None = None) -> Modules:
    """The local modules among these, and all that they import in turn. Nothing is run.

    `folder` is that of a script, whose neighbours can be imported.
    """
    modules: Modules = {}
    waiting, seen = list(names), set()
    while waiting:
        if (name := waiting.pop()) in seen:
            continue
        seen.add(name)
        if parent := name.rpartition(".")[0]:
            waiting.append(parent)
        spec = _find(name, folder)
        if spec and spec.origin and is_local(file := Path(spec.origin)) and file.is_file():
            modules[name] = file.absolute()
            waiting += names_imported(file, name if spec.submodule_search_locations else parent)
    return dict(sorted(modules.items()))


def names_imported(file: Path, package: str = "") -> tuple[str, ...]:
    """What may be a module in any import statement of a file, inside functions too."""
    return _names_imported(*file_version(file), package)


@lru_cache(4096)
def _names_imported(file: Path, version: object, package: str) -> tuple[str, ...]:
    try:
        code = compile(file.read_bytes(), file, "exec", dont_inherit=True)
    except SyntaxError, ValueError:  # running the file will say so
        return ()
    return tuple(names_in_code(code, package))


def names_in_code(code: CodeType, package: str = "") -> Iterator[str]:
    """The same, for compiled code: a function from a notebook has no file."""
    for kind, parts in ModuleFinder().scan_opcodes(code):
        if kind != "store":
            members, name = parts[-2:]
            level = parts[0] if kind == "relative_import" else 0
            with suppress(ImportError):  # a relative import, outside any package
                base = importlib.util.resolve_name("." * level + name, package)
                yield from [base, *(f"{base}.{member}" for member in members or ())]
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from names_in_code(constant, package)


def _find(name: str, folder: Path | None) -> ModuleSpec | None:
    """Where an import would find a module, without importing its parents."""
    parent, _, last = name.rpartition(".")
    if parent:
        spec = _find(parent, folder)
        paths = spec.submodule_search_locations if spec else None
        return PathFinder.find_spec(last, list(paths or ()))
    ordinary = [path for path in sys.path if path not in _FOLDERS]
    if spec := PathFinder.find_spec(name, [*ordinary, *([str(folder)] if folder else [])]):
        return spec
    with suppress(ImportError, ValueError):  # an editable install may have a finder of its own
        return importlib.util.find_spec(name)
    return None


def make_importable(modules: Modules, folder: Path | None = None) -> None:
    """See to it that importing these names runs these files, as they are now.

    A file that this machine lacks is passed over, and the import then says what is missing.
    """
    modules = {name: file for name, file in modules.items() if file.is_file()}
    with _LOCK:
        for root in [*([folder] if folder else []), *_roots(modules)]:
            _add_to_path(str(root))
        if any(_is_stale(name, file) for name, file in modules.items()):
            for name, file in modules.items():  # the others may hold names from the stale one
                sys.modules.pop(name, None)
                with suppress(OSError):  # Python trusts it if the size and the second are the same
                    Path(importlib.util.cache_from_source(str(file))).unlink()
        _DIGESTS_IN_USE.update({file: file_digest(file) for file in modules.values()})


def _roots(modules: Modules) -> Iterator[Path]:
    for name, file in modules.items():
        depth = name.count(".")
        yield file.parents[depth + 1 if file.name == "__init__.py" else depth]


def _add_to_path(folder: str) -> None:
    """After the libraries, so that none is hidden, and before folders that were added earlier."""
    if folder in sys.path and (folder not in _FOLDERS or folder == _FOLDERS[0]):
        return
    _FOLDERS[:] = [folder, *(each for each in _FOLDERS if each != folder)]
    sys.path[:] = [*(path for path in sys.path if path not in _FOLDERS), *_FOLDERS]


def _is_stale(name: str, file: Path) -> bool:
    """Whether a module in memory may differ from this file."""
    if not (loaded := getattr(sys.modules.get(name), "__file__", None)):
        return False
    if Path(loaded).absolute() != file:
        return is_local(Path(loaded))
    if file in _DIGESTS_IN_USE:
        return _DIGESTS_IN_USE[file] != file_digest(file)
    import psutil

    return bool(file.stat().st_mtime > psutil.Process().create_time() - 1)
