"""Compiled CPU kernels on disk, safe to share between machines.

Numba's own cache numbers a function's files through an index. Two processes that compile for other
CPUs or other arguments can take the same number, and then run each other's code. It also raises
where it has nowhere to write. Here a file's name is the digest of all that its code depends on.
"""

import hashlib
import os
import pickle
import sys
from contextlib import suppress
from pathlib import Path
from typing import Any

import llvmlite
import numba
import platformdirs
from numba.core import caching, compiler, serialize

from pmg_dask._base.files import write_whole


def folders() -> list[Path]:
    """All are read, and the first that can be is written to. With none, nothing is kept."""
    if chosen := os.environ.get("NUMBA_CACHE_DIR"):
        return [Path(chosen, "pmg-dask")]
    return [Path(__file__).with_name("__pycache__"), platformdirs.user_cache_path("pmg-dask")]


class KernelCache(caching.NullCache):
    """Takes the place of a Numba dispatcher's cache. `identity` covers the kernel's source."""

    def __init__(self, identity: str) -> None:
        self._identity = identity

    def load_overload(self, signature: Any, context: Any) -> Any:
        context.refresh()
        name = self._name(signature, context.codegen())
        for folder in folders():
            with suppress(OSError):
                stored = (folder / name).read_bytes()
                if hashlib.sha256(data := stored[32:]).digest() == stored[:32]:
                    return compiler.CompileResult._rebuild(context, *pickle.loads(data))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        name = self._name(signature, compiled.codegen)
        data = serialize.dumps(compiled._reduce())
        for folder in folders():
            with suppress(OSError):
                write_whole(folder / name, hashlib.sha256(data).digest() + data)
                return

    def _name(self, signature: Any, codegen: Any) -> str:
        versions = sys.implementation.cache_tag, numba.__version__, llvmlite.__version__
        key = self._identity, str(signature), codegen.magic_tuple(), versions
        return f"{hashlib.sha256(repr(key).encode()).hexdigest()[:32]}.kernel"
