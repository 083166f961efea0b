"""Turning what each format's library raises into one clear line."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from pmg_dask.errors import InputError, PmgError


@contextmanager
def explaining() -> Iterator[None]:
    try:
        yield
    except UnicodeError as error:
        raise InputError("it is not UTF-8 text: name its encoding with --encoding") from error
    except Exception as error:
        # Each format's library has its own exceptions, and they all mean the same here.
        if isinstance(error, PmgError) or (isinstance(error, OSError) and error.errno):
            raise
        raise InputError(f"it is damaged, or not what its name says ({error})") from error


def within(file: Path, read: Callable[[Path], Any]) -> Any:
    try:
        with explaining():
            return read(file)
    except InputError as error:
        raise InputError(f"{file.name}: {error}") from error
