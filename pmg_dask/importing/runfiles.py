"""From one file or folder, and the files that go with it, to arrays by role."""

import json
import re
from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pmg_dask._base.arrays import as_array
from pmg_dask._base.console import listed
from pmg_dask._base.spool import Rows, Spool, Stream
from pmg_dask.errors import InputError, OptionError
from pmg_dask.importing import containers
from pmg_dask.importing.companions import ROLES, companions
from pmg_dask.importing.containers import ALONE, Arrays
from pmg_dask.importing.faults import naming
from pmg_dask.importing.folders import read_folder
from pmg_dask.importing.joins import join
from pmg_dask.importing.keys import read_keys
from pmg_dask.importing.parts import Part
from pmg_dask.importing.roles import TABLES, Hints, choose, ending, is_identifier, named_file
from pmg_dask.importing.shaping import Shaped, as_matrix

CONTAINERS = {
    ".npz": containers.npz,
    ".npy": containers.npy,
    **dict.fromkeys([".pt", ".pth"], containers.torch_file),
    ".safetensors": containers.safetensors,
    **dict.fromkeys([".h5", ".hdf5", ".hdf", ".h5ad", ".nc"], containers.hdf5),
    ".mat": containers.matlab,
}
FILE_OPTIONS = (*ROLES, "prediction_names", "groups")  # those that may name a file


def open_parts(file: Path, hints: Hints, stack: ExitStack) -> list[Part]:
    """What a file holds: most often one run's arrays. They can be read until `stack` closes."""
    if ending(file) in TABLES and not file.is_dir():
        parts = [open_table_part(file, hints, stack)]
    else:
        parts = read_keys(open_arrays(file, hints, stack), hints)
    for part in parts:
        _tidy(part, hints, either_way=ending(file) == ".mat")
    return parts


def open_table_part(file: Path, hints: Hints, stack: ExitStack) -> Part:
    from pmg_dask.importing import columns, tables  # Arrow takes a while to import

    return tables.read_table(columns.open_table(file, hints, stack), hints)


def open_arrays(file: Path, hints: Hints, stack: ExitStack) -> Arrays:
    """The named arrays of a file that is no table."""
    if containers.is_zarr(file):
        return containers.zarr_folder(file, hints, stack)
    if file.is_dir():
        return read_folder(file, hints, partial(_read_member, hints=hints, stack=stack))
    if not file.stat().st_size:
        raise InputError("the file is empty")
    if ending(file) not in CONTAINERS:
        known = ", ".join([*CONTAINERS, *TABLES])
        raise InputError(
            f"files ending in {ending(file)!r} are not read; use a folder, Zarr, {known}"
        )
    return CONTAINERS[ending(file)](file, hints, stack)


def filled_in(hints: Hints, axes: Mapping[str, str]) -> Hints:
    """The hints, with the run's axes in the place of their names in braces."""

    def fill(text: str) -> str:
        return re.sub(r"\{(\w+)\}", lambda match: axes.get(match[1], match[0]), text)

    texts: Any = {
        role: fill(text) for role in ("embeddings", *FILE_OPTIONS) if (text := getattr(hints, role))
    }
    return replace(hints, model=axes["model"], **texts)


def attach_named(part: Part, hints: Hints, stack: ExitStack) -> None:
    """Add what the files that the options name hold."""
    for role in FILE_OPTIONS:
        asked = getattr(hints, role)
        if not asked or asked.lower() == (part.keys.get(role) or "").lower():
            continue  # it is a key or a column
        if not (named := named_file(asked)):
            raise OptionError(f"--{role.replace('_', '-')} {asked}: no such file, key or column")
        _attach(part, role, *named, hints, stack)


def attach_beside(
    part: Part, files: Iterable[Path], name: str, bare: bool, hints: Hints, stack: ExitStack
) -> None:
    """Add what the part lacks from those of these files that are named for it."""
    lacking = [role for role in ROLES if role not in part.arrays and not getattr(hints, role)]
    for role, file in companions(files, name, lacking, bare).items():
        if role != "accuracy" or "predictions" not in part.arrays:
            _attach(part, role, file, None, hints, stack)
    if "predictions" in part.arrays and not hints.accuracy:
        part.drop("accuracy")


def _attach(
    part: Part, role: str, file: Path, column: str | None, hints: Hints, stack: ExitStack
) -> None:
    with naming(file.name):
        other = _read_role(file, column, role, hints, part.rows, stack)
        rows, how = None, ""
        if role in ("labels", "predictions", "groups"):
            if matched := join(part.ids, other.ids):
                rows, how = matched[0], f", matched by {matched[1]!r}"
            else:
                how = ", by order"
                part.ids = {k: v for k, v in other.ids.items() if len(v) == part.rows} | part.ids
        for each in {role} | ({"split"} & other.arrays.keys()) - part.arrays.keys():
            values = other.arrays[each]
            values = values if rows is None else np.asarray(as_array(values[:]))[rows]
            part.fill(each, _loaded(each, values), other.sources[each] + how, other.keys[each])
        if "class_names" in other.arrays and "class_names" not in part.arrays:
            part.fill("class_names", other.arrays["class_names"], other.sources["class_names"])


def _read_role(
    file: Path, column: str | None, role: str, hints: Hints, rows: int, stack: ExitStack
) -> Part:
    if ending(file) in TABLES:
        from pmg_dask.importing.lists import read_list

        return read_list(file, column, role, hints, rows)
    part = Part()
    if ending(file) == ".json":
        content = json.loads(file.read_bytes())
        if column and (not isinstance(content, dict) or column not in content):
            raise InputError(f"it has no key {column!r}")
        content = content[column] if column else content
        if role in ("labels", "predictions", "groups") and isinstance(content, dict):  # by id
            part.ids, content = {"id": np.array(list(content))}, list(content.values())
        part.fill(role, content, file.name)
        return part
    arrays = open_arrays(file, hints, stack)
    kind = "class_names" if role == "prediction_names" else role
    if (key := ALONE if ALONE in arrays else choose(kind, arrays, column)) is None:
        option = role.replace("_", "-")
        raise OptionError(f"which of {listed(arrays)} is it? Say with --{option} {file.name}:KEY")
    part.fill(role, arrays[key](), f"key {key!r} of {file.name}" if key else file.name, key)
    part.ids = {
        name: np.asarray(as_array(arrays[name]()[:]))
        for name in arrays
        if is_identifier(name) and name != key
    }
    return part


def _read_member(file: Path, role: str, hints: Hints, stack: ExitStack) -> Any:
    """One file of a folder of arrays."""
    with naming(file.name):
        return _read_role(file, None, role, hints, 0, stack).arrays[role]


def _loaded(role: str, value: Any) -> Any:
    """What is small is read now. Logits may be large."""
    if not hasattr(value, "shape"):
        return value
    if role in ("predictions", "logits") and len(value.shape) == 2 and min(value.shape) > 1:
        return (
            value
            if isinstance(value, Stream | Spool)
            else Rows(tuple(value.shape), value.__getitem__)
        )
    return as_array(value[:] if value.shape else value[()])


def _tidy(part: Part, hints: Hints, either_way: bool) -> None:
    """Load what is small, shape the rest, and drop what was only named like something wanted."""
    for role in part.arrays.keys() - {"embeddings"}:
        part.arrays[role] = _loaded(role, part.arrays[role])
    _put_samples_first(part, hints, either_way)
    names, accuracy = part.arrays.get("class_names"), part.arrays.get("accuracy")
    is_overall = isinstance(accuracy, np.ndarray) and accuracy.size == 1
    mistaken = {
        "class_names": isinstance(names, np.ndarray) and names.dtype.kind in "fiu",
        "accuracy": is_overall or "predictions" in part.arrays,
        "logits": len(getattr(part.arrays.get("logits"), "shape", ())) not in (1, 2),
        "groups": getattr(part.arrays.get("groups"), "size", 0) != part.rows,
    }
    for role, is_mistaken in mistaken.items():
        if is_mistaken and not getattr(hints, role, None):
            part.drop(role)
    part.ids = {name: ids for name, ids in part.ids.items() if len(ids) == part.rows}


def _put_samples_first(part: Part, hints: Hints, either_way: bool) -> None:
    """`either_way` is for MATLAB, whose matrices have samples in columns as often as in rows."""
    x = part.arrays["embeddings"]
    if not x.shape:
        raise OptionError("the embeddings are a single value: name others with --embeddings")
    lengths = [n for n in getattr(part.arrays.get("labels"), "shape", ()) if n != 1]
    turned = len(x.shape) == 2 and x.shape[0] != x.shape[1] and lengths == [x.shape[1]]
    if turned and not hints.transpose and not either_way:
        raise OptionError(
            f"the embeddings have shape {tuple(x.shape)} and there are {x.shape[1]} labels: if "
            "their columns are samples, pass --transpose"
        )
    hints = replace(hints, transpose=hints.transpose or turned)
    if not isinstance(x, Shaped):
        part.arrays["embeddings"] = as_matrix(x, hints)
    if hints.transpose:
        part.sources["embeddings"] += ", transposed"
    for role in ("predictions", "logits") if hints.transpose or either_way else ():
        scores = part.arrays.get(role)
        if isinstance(scores, Rows) and scores.shape[0] != part.rows == scores.shape[1]:
            part.arrays[role] = as_array(scores[:]).T
