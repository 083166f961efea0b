"""A table of texts, perhaps with their labels and ids."""

import re
from contextlib import ExitStack
from typing import NamedTuple

import numpy as np

from pmg_dask._base.console import listed
from pmg_dask.errors import InputError
from pmg_dask.importing.columns import open_table, values_of
from pmg_dask.importing.faults import NoRowsError, naming
from pmg_dask.importing.roles import (
    TABLES,
    Hints,
    candidates,
    choose,
    ending,
    is_identifier,
    is_index,
    named_file,
    plain,
    split_in_file_name,
    stem,
)

_TEXT = "texts?|sentences?|utterances?|content|documents?|query|review|message"


class Texts(NamedTuple):
    texts: list[str]
    labels: np.ndarray | None
    ids: list[str]  # its own, or else such as "test.csv row 7"
    splits: np.ndarray  # from a column, or else from the file's name, which may give none
    class_names: list[str] | None  # of numbered labels, where the file has them


def read_texts(given: str, labels: str | None = None, encoding: str = "utf-8-sig") -> Texts:
    """`given` is a file, or FILE:COLUMN. `labels` names their column, if its name is unusual."""
    if not (named := named_file(given)):
        raise InputError(f"{given}: no such file")
    file, column = named
    if ending(file) not in TABLES:
        raise InputError(f"{file}: a table of texts ends in one of {', '.join(TABLES)}")
    with naming(str(file)), ExitStack() as stack:
        table = open_table(file, Hints(labels=labels, encoding=encoding), stack, column)
        usual = [name for name in table.names if re.fullmatch(_TEXT, plain(name))]
        if len(matches := [n for n in table.names if n == column] if column else usual) != 1:
            raise InputError(
                f"which of {listed(table.names)} holds the texts? Say it as in {file.name}:COLUMN"
            )
        others = [name for name in table.names if name != matches[0]]
        if labels is None and not candidates("labels", others):
            labels = next((name for name in others if plain(name) in ("intent", "topic")), None)
        roles = {
            "labels": choose("labels", others, labels),
            "ids": next((n for n in others if is_identifier(n) and not is_index(n)), None),
            "splits": choose("split", others, None),
        }
        batches = list(table.batches([], [*matches, *filter(None, roles.values())]))
        if not sum(map(len, batches)):
            raise NoRowsError
        cells = [cell for batch in batches for cell in batch[matches[0]].to_pylist()]
        classes, ids, splits = (
            values_of([b[name] for b in batches]) if name else None for name in roles.values()
        )
    texts = ["" if cell is None else str(cell) for cell in cells]
    names = (
        [f"{file.name} row {i}" for i in range(len(texts))] if ids is None else list(map(str, ids))
    )
    splits = np.full(len(texts), split_in_file_name(stem(file))[1]) if splits is None else splits
    class_names = table.class_names.get(roles["labels"] or "")
    return Texts(texts, classes, names, splits.astype(str), class_names)
