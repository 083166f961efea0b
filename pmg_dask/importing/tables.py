"""A table with a row per sample: which column has which role."""

import fnmatch
import re
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute

from pmg_dask._base.axes import natural_order
from pmg_dask._base.console import listed
from pmg_dask._base.spool import Spool, Stream
from pmg_dask.errors import InputError, OptionError
from pmg_dask.importing.columns import Columns, values_of, vectors_of
from pmg_dask.importing.faults import NoRowsError
from pmg_dask.importing.parts import Part
from pmg_dask.importing.roles import Hints, candidates, choose, is_identifier, named_file, plain

_UNNUMBERED = "?"
_OF_A_RUN = "model", "seed", "layer", "epoch"


def read_table(table: Columns, hints: Hints) -> Part:
    """A columnar table's matrices are read when they are needed, and another's in its one pass."""
    single, matrices = _assign(table, hints)
    used = {*single.values(), *(name for each in matrices.values() for name in each)}
    ids = [n for n in _kept(table, hints) if is_identifier(n) and n not in {*used, *table.vectors}]
    part = Part(unused=[name for name in table.names if name not in {*used, *ids}])
    axes = [n for n in _kept(table, hints) if plain(n) in _OF_A_RUN and n in part.unused]
    axes = [name for name in axes if name not in table.vectors]
    small = [*single.values(), *ids, *axes]
    read = _read_in_one_pass if table.rows is None else _read_in_two_passes
    columns, arrays = read(table, small, matrices, hints)
    for name in axes:
        if len(values := np.unique(columns[name])) > 1:
            raise OptionError(
                f"column {name!r} holds {listed(values.tolist())}, so these seem to be several "
                f"runs: save each by itself, or pool them with --ignore {name}"
            )
    for role, name in single.items():
        part.fill(role, columns[name], f"column {name!r}", name)
    for role, names in matrices.items():
        if len(names) == 1:
            part.fill(role, arrays[role], f"column {names[0]!r}", names[0])
        else:
            part.fill(role, arrays[role], f"columns {names[0]!r} to {names[-1]!r}")
    part.ids, part.feature_names = {name: columns[name] for name in ids}, matrices["embeddings"]
    if (label := single.get("labels")) in table.class_names and not hints.class_names:
        part.fill("class_names", table.class_names[str(label)], "the table's metadata")
    if not hints.embeddings and len(part.feature_names) > 1:
        _refuse_counters(arrays["embeddings"][:1000], part.feature_names)
    return part


def _kept(table: Columns, hints: Hints) -> list[str]:
    for name in hints.ignore:
        if not fnmatch.filter(table.names, name) and not named_file(hints.labels):
            raise OptionError(f"--ignore {name} is not among the columns {listed(table.names)}")
    return [name for name in table.names if not hints.ignores(name)]


def _assign(table: Columns, hints: Hints) -> tuple[dict[str, str], dict[str, list[str]]]:
    """The column of each role that has one, and the columns of each that is a matrix."""
    rest = _kept(table, hints)
    single, matrices = {}, {}
    for role in "labels", "predictions", "logits", "groups", "split":
        asked = getattr(hints, role, None)
        asked = None if asked not in rest and named_file(asked) else asked
        if role == "split":
            column = table.split_among(rest)
        else:
            column = choose(role, table.vectors if role == "logits" else rest, asked)
        scalars = {plain(name) for name in rest if name not in table.vectors}
        if not hints.labels and column and plain(column) == "y" and "x" in scalars:
            raise OptionError(
                f"'y' may be a coordinate, like 'x': name the labels among {listed(rest)} "
                "with --labels"
            )
        if role == "labels" and hints.labels and not asked and column and plain(column) == "y":
            continue  # the labels are in another file, so this is a coordinate
        if column and column in rest:
            rest.remove(column)
            if column in table.vectors:
                matrices[role] = [column]
            else:
                single[role] = column
    families: dict[str, list[str]] = {}  # f0, f1, … are one, and so are logit_0, logit_1, …
    for name in rest:
        if not is_identifier(name) and name not in table.vectors:
            numbered = re.fullmatch(r"(.*?)_?\d+", plain(name))
            families.setdefault(numbered[1] if numbered else _UNNUMBERED, []).append(name)
    for stem in candidates("logits", families) + candidates("predictions", families):
        if scores := families.pop(stem, None):
            role = (
                "logits" if "predictions" in single or "predictions" in matrices else "predictions"
            )
            matrices.setdefault(role, natural_order(scores))
    return single, matrices | {"embeddings": _features(table, rest, families, hints)}


def _features(
    table: Columns, names: list[str], families: dict[str, list[str]], hints: Hints
) -> list[str]:
    vectors = [name for name in names if name in table.vectors]
    if hints.embeddings:
        chosen = [name for name in names if fnmatch.fnmatch(name.lower(), hints.embeddings.lower())]
        if not chosen or (len(chosen) > 1 and set(chosen) & set(vectors)):
            raise OptionError(f"--embeddings {hints.embeddings} must pick among {listed(names)}")
        return _in_order(chosen, families, hints)
    # A column of words is no feature, unless it is numbered like one, and then it is at fault.
    words = set(table.words).intersection(families.get(_UNNUMBERED, ()))
    numbers = {name for family in families.values() for name in family} - words
    main = max(families.values(), key=lambda family: len(numbers.intersection(family)), default=[])
    numbered = main is not families.get(_UNNUMBERED) and len(main) > 1
    if named := choose("embeddings", vectors, None):
        vectors = [named]
    if rivals := vectors + ([f"{main[0]}, …"] if numbered and not named else []):
        if len(rivals) > 1:
            raise OptionError(f"{listed(rivals)} could each be the embeddings: use --embeddings")
        if vectors:
            return vectors
    if not (chosen := [name for name in names if name in numbers]):
        raise OptionError(f"none of {listed(table.names)} holds features: see --embeddings")
    if odd := [name for name in chosen if numbered and name not in main]:
        raise OptionError(
            f"{listed(odd)} may not belong with the features: leave columns out with --ignore, "
            "or pick the features with a pattern, as in --embeddings 'f*'"
        )
    return _in_order(chosen, families, hints)


def _in_order(names: list[str], families: dict[str, list[str]], hints: Hints) -> list[str]:
    """Numbered features go by their numbers, so that the order of the columns plays no part."""
    numbered = any(
        set(names) <= set(each) for stem, each in families.items() if stem != _UNNUMBERED
    )
    return natural_order(names) if numbered and hints.order_features else names


def _refuse_counters(rows: np.ndarray, names: list[str]) -> None:
    """Whole numbers that never repeat, among columns of another kind, number the rows."""
    if len(rows) < 10:
        return
    whole = (rows == np.round(rows)).all(axis=0)
    counts = whole & np.diff(np.sort(rows, axis=0), axis=0).all(axis=0)
    if 0 < counts.sum() <= len(names) / 2:
        name = names[counts.argmax()]
        raise OptionError(
            f"column {name!r} numbers the rows, and is no feature: leave it out with --ignore "
            f"{name!r}, or pick the features with --embeddings"
        )


def _read_in_one_pass(
    table: Columns, small: list[str], matrices: dict[str, list[str]], hints: Hints
) -> tuple[dict[str, np.ndarray], dict[str, Spool]]:
    chunks: dict[str, list[pa.Array]] = {name: [] for name in small}
    spools: dict[str, Spool] = {}
    wanted = [name for names in matrices.values() for name in names]
    numbers = [name for name in wanted if name not in table.vectors]
    done = 0
    for batch in filter(len, table.batches(numbers, [*small, *set(wanted) - set(numbers)])):
        for name in small:
            chunks[name].append(batch[name])
        for role, names in matrices.items():
            block = _matrix(batch, names, table, done)
            if role not in spools:
                spools[role] = Spool(block, hints.scratch)
            _check_width(block, spools[role].shape, names)
            spools[role].append(block)
        done += len(batch)
    if not done:
        raise NoRowsError
    return {name: values_of(each) for name, each in chunks.items()}, spools


def _read_in_two_passes(
    table: Columns, small: list[str], matrices: dict[str, list[str]], hints: Hints
) -> tuple[dict[str, np.ndarray], dict[str, Stream]]:
    def blocks(names: list[str], shape: tuple[int, ...]) -> Iterator[np.ndarray]:
        done = 0
        for batch in filter(len, table.batches(names, [])):
            block = _matrix(batch, names, table, done)
            _check_width(block, shape, names)
            done += len(block)
            yield block

    if not (n := table.rows):
        raise NoRowsError
    streams = {}
    for role, names in matrices.items():
        shape = (n, *table.shape_of_row(names))
        streams[role] = Stream(shape, partial(blocks, names, shape))
    return table.read(small) if small else {}, streams


def _check_width(block: np.ndarray, shape: tuple[int, ...], names: list[str]) -> None:
    if block.shape[1:] != shape[1:]:
        raise InputError(f"the lists in column {names[0]!r} differ in length")


def _matrix(batch: pa.RecordBatch, names: list[str], table: Columns, done: int) -> np.ndarray:
    """`done` counts the table's earlier rows."""
    for name in names:
        if batch[name].null_count:
            row = done + 1 + pyarrow.compute.index(batch[name].is_null(), True).as_py()
            raise InputError(f"column {name!r} is empty in data row {row}")
    if names[0] in table.vectors:
        return vectors_of(batch[names[0]], names[0])
    block = np.array([batch[name].to_numpy(zero_copy_only=False) for name in names]).T
    if block.dtype.kind not in "fiub":
        name = next((name for name in names if name in table.words), names[0])
        raise OptionError(f"column {name!r} does not hold numbers: leave it out with --ignore")
    if block.dtype.kind == "f" and not np.isfinite(block).all():
        row, at = np.argwhere(~np.isfinite(block))[0]
        raise InputError(f"column {names[at]!r} is {block[row, at]} in data row {done + row + 1}")
    return block
