"""Small text files that go with a run: its labels, predictions, class names or accuracies."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from pmg_dask.errors import InputError
from pmg_dask.importing import delimited
from pmg_dask.importing.roles import Hints, candidates, choose, listed, plain
from pmg_dask.importing.tables import typed


def read_list(file: Path, role: str, hints: Hints) -> Any:
    """A value to a line, a column of a table, or for two of the roles a table by class."""
    layout = delimited.layout_of(file, hints)
    name = choose(role, layout.names, None)
    in_columns = len(layout.names) > 1
    if in_columns and role == "accuracy":
        if not name:
            raise InputError("an accuracy table needs a header with the columns label and accuracy")
        key = choose("labels", layout.names, None) or next(n for n in layout.names if n != name)
        classes, values = _columns(file, layout, [key, name], hints)
        if len(set(classes)) < len(classes):
            raise InputError("a class has several rows: give each run a table of its own")
        return dict(zip(typed(classes).tolist(), map(_share, values), strict=True))
    if in_columns and role == "class_names" and file.suffix.lower() != ".txt":
        columns = [typed(each).tolist() for each in _columns(file, layout, layout.names, hints)]
        if len(columns) != 2:
            raise InputError(f"class names take a number and a name, not {listed(layout.names)}")
        return dict(zip(*columns, strict=True))
    if in_columns and name:
        (values,) = _columns(file, layout, [name], hints)
        if "" in values:
            raise InputError(f"column {name!r} is empty in data row {values.index('') + 1}")
        return typed(values)
    lines = [line.strip() for line in file.read_text(hints.encoding).splitlines() if line.strip()]
    headed = bool(candidates(role, lines[:1]))
    if role == "class_names":  # a header taken for a name would shift all the others
        headed = headed or plain(lines[0]) in ("name", "names", "class", "label", "labels")
    lines = lines[1:] if headed else lines
    return list(map(_share, lines)) if role == "accuracy" else typed(lines)


def _columns(
    file: Path, layout: delimited.Layout, names: list[str], hints: Hints
) -> list[list[str]]:
    batches = list(delimited.batches(file, layout, [], names, hints))
    if not any(map(len, batches)):
        raise InputError("the table has no rows")
    return [[cell or "" for batch in batches for cell in batch[name].to_pylist()] for name in names]


def _share(text: str) -> float:
    number = text.strip().removesuffix("%") or "nan"
    if not delimited.is_number(number) and number.lower() != "nan":
        raise InputError(f"{text!r} is not an accuracy")
    return float(number.replace(",", ".")) / (100 if "%" in text else 1)
