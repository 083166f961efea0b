"""From files and arrays into a store."""

from __future__ import annotations

import re
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from pmg_dask.arrays import to_host
from pmg_dask.errors import InputError
from pmg_dask.files import Location
from pmg_dask.inputs import as_embeddings, group_rows
from pmg_dask.runs import Run, describe, place
from pmg_dask.store import Store


def add_run(
    store: Location,
    embeddings: Any,
    labels: Any,
    predictions: Any = None,
    *,
    class_names: Any = None,
    replace: bool = False,
    **axes: Any,
) -> bool:
    """Put one run into a store, which is made if need be, and say whether the store changed.

    `axes` are any of dataset, model, seed, split, layer and epoch. A run that is already there
    with different data is refused unless `replace` is set.
    """
    embeddings = to_host(as_embeddings(embeddings))
    classes = group_rows(len(embeddings), labels, predictions, class_names)
    run = Run.of(place(axes), (embeddings[rows] for rows in classes.members()), classes)
    return Store(store).add(run, embeddings, classes, replace)


def import_files(
    files: Sequence[Path],
    store: Location,
    pattern: str | None,
    axes: Mapping[str, str | None],
    replace: bool,
) -> Iterator[tuple[Path, dict[str, str], bool]]:
    """Import each file as a run, yielding its axes and whether the store changed."""
    placed: dict[str, tuple[Path, dict[str, str]]] = {}
    for file in dict.fromkeys(files):
        if not file.exists():
            raise InputError(f"{file}: no such file")
        given = {name: value for name, value in axes.items() if value}
        found = place({"model": file.stem} | (_match(pattern, file) if pattern else {}) | given)
        other, _ = placed.setdefault(describe(found), (file, found))
        if other != file:
            raise InputError(
                f"{other} and {file} would both be the run {describe(found)}: "
                "tell them apart with --pattern, such as '{model}_{seed}.npz'"
            )
    for file, found in placed.values():
        try:
            arrays: dict[str, Any] = _read_npz(file) | found
            yield file, found, add_run(store, replace=replace, **arrays)
        except InputError as error:
            raise InputError(f"{file}: {error}") from None


def _match(pattern: str, file: Path) -> dict[str, str]:
    """Read axes off the end of a path. Earlier fields take as much as they can."""
    parts = re.split(r"\{(\w*)\}", pattern)
    fields = parts[1::2]
    place(dict.fromkeys(fields))
    regex = ""
    for i, part in enumerate(parts):
        if i % 2 == 0:
            regex += re.escape(part).replace(r"\*", "[^/]*")
        elif part in parts[1:i:2]:
            regex += f"(?P={part})"
        else:
            regex += f"(?P<{part}>[^/]+)"
    if not (match := re.search(f"(?:^|/){regex}$", file.absolute().as_posix())):
        raise InputError(f"{file}: the name does not fit the pattern {pattern!r}")
    return match.groupdict()


def _read_npz(file: Path) -> dict[str, Any]:
    if not file.stat().st_size:
        raise InputError("the file is empty")
    if not zipfile.is_zipfile(file):
        raise InputError("not an .npz file, or one that is cut short")
    arrays = {}
    with np.load(file, allow_pickle=False) as archive:
        for key in "embeddings", "labels", "predictions", "class_names":
            if key in archive:
                try:
                    arrays[key] = archive[key]
                except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
                    cause = f"is damaged ({error})"
                    if "allow_pickle" in str(error):
                        cause = (
                            "holds Python objects, which are unsafe to load: save numbers or str"
                        )
                    raise InputError(f"{key!r} {cause}") from None
            elif key in ("embeddings", "labels"):
                raise InputError(
                    f"no array is named {key!r}; it has {', '.join(archive) or 'none'}"
                )
    return arrays
