"""Small tables that go with a run: its labels, predictions, class names or accuracies."""

import csv
import re
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import numpy as np

from pmg_dask._base.console import listed
from pmg_dask.errors import InputError, OptionError
from pmg_dask.importing import delimited
from pmg_dask.importing.columns import Columns, open_table, typed, vectors_of
from pmg_dask.importing.parts import Part
from pmg_dask.importing.roles import (
    TEXT,
    Hints,
    candidates,
    choose,
    ending,
    is_identifier,
    is_index,
    plain,
)

_NAME_COLUMN = re.compile(r"((class|label|category)_?)?names?")


def read_list(file: Path, column: str | None, role: str, hints: Hints, rows: int) -> Part:
    """One role from a file with a value to a line, or from a table. The run has so many `rows`."""
    part = Part()
    is_text, names_classes = ending(file) in TEXT, role in ("class_names", "prediction_names")
    with ExitStack() as stack:
        table = (
            None
            if names_classes and ending(file) == ".txt"
            else open_table(file, hints, stack, column)
        )
        if table is None or (is_text and len(table.names) == 1):
            part.fill(role, _lines(file, role, hints, rows), file.name)
        elif role == "accuracy":
            _read_accuracies(part, table, column, hints.model, file)
        elif names_classes:
            part.fill(role, _names(table, column, file), file.name)
        else:
            _read_column(part, table, column, role, file, hints)
    return part


def _lines(file: Path, role: str, hints: Hints, rows: int) -> Any:
    with delimited.open_text(file, hints) as text:
        lines = [line.strip() for line in text if line.strip()]
    quoted = re.compile('"([^"]|"")*"')
    lines = [next(csv.reader([line]))[0] if quoted.fullmatch(line) else line for line in lines]
    if not lines:
        raise InputError("the file is empty")
    headed = bool(candidates("class_names" if role.endswith("_names") else role, lines[:1]))
    if role in ("labels", "predictions", "groups"):
        if rows:  # pandas heads a column that has no name with 0
            headed = len(lines) == rows + 1 and (lines[0] == "0" or lines[0] not in lines[1:])
    elif role != "accuracy":  # a header taken for a name would shift all the others
        headed = headed or plain(lines[0]) in ("name", "names", "class", "label", "labels")
    lines = lines[1:] if headed else lines
    if role == "accuracy":
        return list(map(_share, lines))
    numbered = [re.fullmatch(r"(\d+)[\s:,]+(\S.*)", line) for line in lines]
    if role.endswith("_names") and all(numbered):
        names = {int(match[1]): match[2] for match in numbered if match}
        if sorted(names) in (list(range(len(lines))), list(range(1, len(lines) + 1))):
            return names
    return typed(lines)


def _read_column(
    part: Part, table: Columns, column: str | None, role: str, file: Path, hints: Hints
) -> None:
    """A value for each row, and the ids by which to find its row."""
    ids = [name for name in table.names if is_identifier(name) and name != column]
    others = [name for name in table.names if name not in ids]
    name = _asked(table, column) or choose(role, others, None)
    if name is None and len(others) == 1 and all(map(is_index, ids)):  # a pandas Series
        name = others[0]
    if name is None:
        raise _which(table, file, role)
    split = table.split_among([n for n in others if n != name and not hints.ignores(n)])
    small = [*ids, split] if split else ids
    if name in table.vectors:
        values = np.concatenate([vectors_of(x[name], name) for x in table.batches([], [name])])
        columns = table.read(small) | {name: values} if small else {name: values}
    else:
        columns = table.read([name, *small])
    part.fill(role, columns.pop(name), f"column {name!r} of {file.name}", name)
    if split:
        part.fill("split", columns.pop(split), f"column {split!r} of {file.name}", split)
    part.ids = columns
    if role == "labels" and name in table.class_names:
        part.fill("class_names", table.class_names[name], f"the metadata of {file.name}")


def _names(table: Columns, column: str | None, file: Path) -> Any:
    """Names by number, or in order if the table has no numbers."""
    columns = table.read(table.names)
    numbers = [name for name, values in columns.items() if values.dtype.kind in "iu"]
    if len(numbers) > 1:  # the table's own index is not the classes'
        numbers = [name for name in numbers if not is_index(name)]
    texts = [name for name in table.names if columns[name].dtype.kind not in "iu"]
    named = [name for name in texts if _NAME_COLUMN.fullmatch(plain(name))]
    chosen = [_asked(table, column)] if column else named or texts
    if len(numbers) > 1 or len(chosen) != 1:
        raise _which(table, file, "class_names")
    names = columns[str(chosen[0])].tolist()
    return dict(zip(columns[numbers[0]].tolist(), names, strict=True)) if numbers else names


def _read_accuracies(
    part: Part, table: Columns, column: str | None, model: str, file: Path
) -> None:
    """The classes are in a column that is named so, else in one of words, else in the index."""
    named = [name for name in table.names if _NAME_COLUMN.fullmatch(plain(name))]
    indexes = list(filter(is_index, table.names))
    keys = candidates("labels", table.names) + named or table.words or indexes or table.names[:1]
    others = [name for name in table.names if name not in keys and not is_index(name)]
    of_model = [name for name in others if plain(name) == plain(model)]
    name = _asked(table, column) or (of_model[0] if of_model else choose("accuracy", others, None))
    if name is None:
        raise _which(table, file, "accuracy")
    columns = table.read([*keys, name])
    shares = [_share(str(value)) for value in columns[name]]
    accuracies: dict[Any, float] = {}
    for key in keys:  # with both numbers and names, either may be what the run has
        if len(set(classes := columns[key].tolist())) < len(classes):
            raise InputError("a class has several rows: give each run a table of its own")
        accuracies |= dict(zip(classes, shares, strict=True))
    part.fill("accuracy", accuracies, f"column {name!r} of {file.name}, by {keys[0]!r}")


def _asked(table: Columns, column: str | None) -> str | None:
    if column is not None and column not in table.names:
        raise InputError(f"it has no column {column!r}, only {listed(table.names)}")
    return column


def _which(table: Columns, file: Path, role: str) -> OptionError:
    option = "--" + role.replace("_", "-")
    return OptionError(
        f"which of the columns {listed(table.names)} holds the {role.replace('_', ' ')}? "
        f"Say with {option} {file.name}:COLUMN"
    )


def _share(text: str) -> float:
    number = text.strip().removesuffix("%") or "nan"
    if not delimited.is_number(number) and number.lower() != "nan":
        raise InputError(f"{text!r} is not an accuracy")
    return float(number.replace(",", ".")) / (100 if "%" in text else 1)
