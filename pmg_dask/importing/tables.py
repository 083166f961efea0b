"""Tables with a row per sample: CSV, TSV and Parquet."""

from __future__ import annotations

import fnmatch
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute
import pyarrow.parquet

from pmg_dask._base.spool import Spool
from pmg_dask.errors import InputError
from pmg_dask.importing import delimited
from pmg_dask.importing.containers import Arrays
from pmg_dask.importing.roles import Hints, candidates, choose, listed, plain

_IDENTIFIER = re.compile(
    r"unnamed_\d+(_\d+)?|(index_)?level_\d+|(row|sample|image|img)?_?(id|idx|index)|row|"
    r"(file|image|img)?_?(path|name)|file"
)


def text_table(file: Path, hints: Hints, stack: ExitStack) -> Arrays:
    layout = delimited.layout_of(file, hints)
    columns = zip(layout.names, zip(*layout.sample, strict=True), strict=False)
    words = [name for name, cells in columns if _is_text(cells)]
    return _read(
        layout.names, words, [], partial(delimited.batches, file, layout, hints=hints), hints
    )


def _is_text(cells: Iterable[str]) -> bool:
    return not any(delimited.is_number(cell) or plain(cell) in ("nan", "inf") for cell in cells)


def parquet(file: Path, hints: Hints, stack: ExitStack) -> Arrays:
    opened = stack.enter_context(pyarrow.parquet.ParquetFile(file, buffer_size=2**20))
    schema = opened.schema_arrow
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    names = [n for n in schema.names if n not in index or candidates("labels", [n])]
    kinds = {name: schema.field(name).type for name in names}
    lists = [name for name, kind in kinds.items() if "list" in str(kind).partition("<")[0]]
    numeric = pa.types.is_floating, pa.types.is_integer, pa.types.is_boolean
    words = [n for n in names if n not in lists and not any(f(kinds[n]) for f in numeric)]

    def batches(numbers: Collection[str], others: Collection[str]) -> Iterator[pa.RecordBatch]:
        yield from opened.iter_batches(4096, columns=[*numbers, *others])

    return _read(names, words, lists, batches, hints)


def _read(
    names: list[str],
    words: list[str],
    lists: list[str],
    batches: Callable[[Collection[str], Collection[str]], Iterator[pa.RecordBatch]],
    hints: Hints,
) -> Arrays:
    """Read the table in one pass. `words` are its columns of text, and `lists` those of vectors."""
    single, matrices = _assign(names, words, lists, hints)
    parts: dict[str, list[np.ndarray]] = {role: [] for role in single}
    spools: dict[str, Spool] = {}
    done = 0
    for batch in batches([name for each in matrices.values() for name in each], single.values()):
        if not len(batch):
            continue
        for name, column in zip(batch.schema.names, batch.columns, strict=True):
            if column.null_count:
                row = done + 1 + pyarrow.compute.index(column.is_null(), True).as_py()
                raise InputError(f"column {name!r} is empty in data row {row}")
        for role, name in single.items():
            parts[role].append(batch[name].to_numpy(zero_copy_only=False))
        for role, columns in matrices.items():
            block = _matrix(batch, columns, columns[0] in lists, done)
            if role not in spools:
                spools[role] = Spool(block, hints.scratch)
            if block.shape[1] != spools[role].shape[1]:
                raise InputError(f"the lists in column {columns[0]!r} differ in length")
            spools[role].append(block)
        done += len(batch)
    if not done:
        raise InputError("the table has no rows")
    chosen = spools | {role: typed(np.concatenate(each)) for role, each in parts.items()}
    return {role: partial(chosen.get, role) for role in chosen}


def _assign(
    names: list[str], words: list[str], lists: list[str], hints: Hints
) -> tuple[dict[str, str], dict[str, list[str]]]:
    """The column of each role that has one, and the columns of each that has several."""
    for name in hints.ignore:
        if not fnmatch.filter(names, name):
            raise InputError(f"--ignore {name} is not among the columns {listed(names)}")
    rest = [n for n in names if not any(fnmatch.fnmatchcase(n, each) for each in hints.ignore)]
    single, matrices = {}, {}
    for role in "labels", "predictions":
        asked = getattr(hints, role)
        outside = asked is not None and asked not in rest and Path(asked).is_file()
        if column := choose(role, rest, None if outside else asked):
            rest.remove(column)
            if column in lists:
                matrices[role] = [column]
            else:
                single[role] = column
    families: dict[str, list[str]] = {}  # f0, f1, … are one, and so are logit_0, logit_1, …
    for name in rest:
        if not _IDENTIFIER.fullmatch(plain(name)) and name not in lists:
            numbered = re.fullmatch(r"(.*?)_?\d+", plain(name))
            families.setdefault(numbered[1] if numbered else "?", []).append(name)
    for stem in candidates("predictions", families):
        scores = families.pop(stem)
        if "predictions" not in single:
            matrices.setdefault("predictions", sorted(scores, key=lambda n: (len(n), n)))
    vectors = [name for name in rest if name in lists]
    return single, matrices | {"embeddings": _features(rest, words, vectors, families, hints)}


def _features(
    names: list[str],
    words: list[str],
    vectors: list[str],
    families: dict[str, list[str]],
    hints: Hints,
) -> list[str]:
    if hints.embeddings:
        chosen = [name for name in names if fnmatch.fnmatch(name.lower(), hints.embeddings.lower())]
        if not chosen or (len(chosen) > 1 and set(chosen) & set(vectors)):
            raise InputError(f"--embeddings {hints.embeddings} must pick among {listed(names)}")
        return chosen
    if len(vectors) > 1 and not candidates("embeddings", vectors):
        raise InputError(f"{listed(vectors)} could each be the embeddings: use --embeddings")
    if vectors:
        return [choose("embeddings", vectors, None) or vectors[0]]
    kept = {name for family in families.values() for name in family}
    # A column of words is no feature, unless it is numbered like one, and then it is at fault.
    kept -= {name for name in words if name in families.get("?", ())}
    chosen = [name for name in names if name in kept]
    if not chosen:
        raise InputError("the table has no columns of features")
    main = max(families.values(), key=lambda family: len(kept.intersection(family)))
    numbered = main is not families.get("?") and len(main) > 1
    if odd := [name for name in chosen if numbered and name not in main]:
        raise InputError(
            f"{listed(odd)} may not belong with the features: leave columns out with --ignore, "
            "or pick the features with a pattern, as in --embeddings 'f*'"
        )
    return chosen


def _matrix(batch: pa.RecordBatch, columns: list[str], is_list: bool, done: int) -> np.ndarray:
    if is_list:
        column = batch[columns[0]]
        if np.ptp(pyarrow.compute.list_value_length(column).to_numpy()):
            raise InputError(f"the lists in column {columns[0]!r} differ in length")
        return column.flatten().to_numpy(zero_copy_only=False).reshape(len(batch), -1)
    block = np.array([batch[name].to_numpy(zero_copy_only=False) for name in columns]).T
    if block.dtype.kind == "f" and not np.isfinite(block).all():
        row, at = np.argwhere(~np.isfinite(block))[0]
        raise InputError(f"column {columns[at]!r} is {block[row, at]} in data row {done + row + 1}")
    return block


def typed(values: Any) -> np.ndarray:
    """Text that only spells whole numbers, as `7` and `7.0` do and `007` does not, becomes them."""
    values = np.asarray(values)
    if values.dtype.kind not in "OU" or not all(isinstance(each, str) for each in values[:1]):
        return values
    distinct, codes = np.unique(np.strings.strip(values.astype(str)), return_inverse=True)
    whole = re.compile(r"(0|-?[1-9]\d{0,17})([.,]0+)?|-?\d\.\d{6,}e\+\d\d")  # the last is savetxt's
    if all(map(whole.fullmatch, distinct)):
        numbers = [Decimal(each.replace(",", ".")) for each in distinct]
        if len(set(numbers)) == len(numbers) and all(each == int(each) for each in numbers):
            return np.array(list(map(int, numbers)))[codes]
    return distinct[codes]
