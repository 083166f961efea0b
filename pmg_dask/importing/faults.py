"""Turning what a format's library raises into one clear line. Our own errors pass through."""

import json
import sys
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from pmg_dask.errors import InputError, OptionError, PmgError


class NoRowsError(InputError):
    """A table with columns alone, which as one shard among others does no harm."""

    def __init__(self, message: str = "the table has no rows") -> None:
        super().__init__(message)


@contextmanager
def explaining(*also: type[Exception]) -> Iterator[None]:
    """Explain the exceptions that only a bad file causes.

    Around one call of a library that has none of its own, `also` names the general ones it uses.
    """
    try:
        yield
    except PmgError:
        raise
    except UnicodeError as error:
        raise OptionError("it is not UTF-8 text: name its encoding with --encoding") from error
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise InputError(f"it is damaged or cut short ({error}): copy or save it again") from error
    except Exception as error:
        arrow = getattr(sys.modules.get("pyarrow"), "ArrowInvalid", json.JSONDecodeError)
        of_format = isinstance(error, OSError) and not error.errno  # HDF5's, gzip's and Arrow's
        if not of_format and not isinstance(error, (json.JSONDecodeError, arrow, *also)):
            raise
        cause = " ".join(str(error).split())[:200]
        raise InputError(
            f"it cannot be read as what its name says ({cause}): check its ending, or save it again"
        ) from error


@contextmanager
def naming(name: str) -> Iterator[None]:
    """Explain a bad file, and begin any refusal with this name."""
    try:
        with explaining():
            yield
    except OptionError as error:
        raise OptionError(f"{name}: {error}") from error
    except InputError as error:
        raise InputError(f"{name}: {error}") from error
