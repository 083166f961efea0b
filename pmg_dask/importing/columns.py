"""Tables of any format, as named columns that stream in batches."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute
import pyarrow.json
import pyarrow.parquet

from pmg_dask.errors import InputError, OptionError
from pmg_dask.importing import delimited
from pmg_dask.importing.faults import NoRowsError
from pmg_dask.importing.roles import TEXT, Hints, choose, ending, is_split, plain

_BATCH_ROWS = 4096
_LISTS = pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType
_BRACKETED = re.compile(r"\s*(\w+\()?[\[({][\[\s]*[-+]?\.?\d.*[\])}]\s*", re.DOTALL)


@dataclass(frozen=True)
class Columns:
    """A table's columns by their kind. The rest hold a number each."""

    names: list[str]
    words: list[str]
    vectors: list[str]
    splits: list[str]  # those of the words that begin with a split's name, such as "train"
    # Takes the columns that must be numbers, and any others.
    batches: Callable[[Collection[str], Collection[str]], Iterator[pa.RecordBatch]]
    # For a table whose columns can be read apart: its number of rows, and its first row.
    rows: int | None = None
    first_row: pa.RecordBatch | None = None
    class_names: dict[str, list[str]] = field(default_factory=dict)  # by column

    def split_among(self, names: Collection[str]) -> str | None:
        """The column that says which rows were trained on, by its name or else by its values."""
        if named := choose("split", names, None):
            return named
        for name in self.splits:  # CIFAR-100 has a class called train, so every value must fit
            if name in names and all(map(is_split, set(self.read([name])[name].tolist()) - {""})):
                return name
        return None

    def shape_of_row(self, names: list[str]) -> tuple[int, ...]:
        """Of the matrix that these columns make."""
        if names[0] not in self.vectors or self.first_row is None:
            return (len(names),)
        return vectors_of(self.first_row[names[0]], names[0]).shape[1:]

    def read(self, names: list[str]) -> dict[str, np.ndarray]:
        """Whole columns of single values."""
        batches = list(self.batches([], names))
        if not sum(map(len, batches)):
            raise NoRowsError
        return {name: values_of([batch[name] for batch in batches]) for name in names}


def open_table(file: Path, hints: Hints, stack: ExitStack, column: str | None = None) -> Columns:
    """`column` is one that the user has named."""
    if ending(file) in TEXT:
        return _text_table(file, hints, column)
    if ending(file) == ".arrow":  # as Hugging Face's save_to_disk writes them
        whole = pa.ipc.open_stream(stack.enter_context(pa.memory_map(str(file)))).read_all()
        first = next(iter(whole.slice(0, 1).to_batches()), None)
        return _typed_table(whole.schema, lambda _: whole.to_batches(), first, len(whole))
    if ending(file) in (".jsonl", ".ndjson"):
        options = pyarrow.json.ReadOptions(use_threads=False, block_size=2**24)
        records = partial(pyarrow.json.open_json, str(file), options)
        first = records().read_next_batch().slice(0, 1)
        return _typed_table(first.schema, lambda _: records(), first, None)
    opened = stack.enter_context(pyarrow.parquet.ParquetFile(file, buffer_size=2**20))
    read = partial(opened.iter_batches, _BATCH_ROWS, None)
    first = next(opened.iter_batches(1), None)
    return _typed_table(opened.schema_arrow, read, first, opened.metadata.num_rows)


def _text_table(file: Path, hints: Hints, column: str | None) -> Columns:
    layout = delimited.layout_of(file, hints, column)
    samples = dict(zip(layout.names, zip(*layout.sample, strict=True), strict=False))
    vectors = [name for name, cells in samples.items() if _are_vectors(cells)]
    words = [name for name, cells in samples.items() if name not in vectors and _are_words(cells)]
    splits = [name for name in words if is_split(samples[name][0])]
    batches = partial(delimited.batches, file, layout, hints=hints)
    return Columns(layout.names, words, vectors, splits, batches)


def _are_words(cells: Iterable[str]) -> bool:
    return not any(delimited.is_number(cell) or plain(cell) in ("nan", "inf") for cell in cells)


def _are_vectors(cells: Iterable[Any]) -> bool:
    """Numbers in brackets, or three or more with nothing but separators between them."""
    texts = [cell for cell in cells if isinstance(cell, str) and cell]
    bare = re.compile(r"[-+.\deE]+([,;\s]+[-+.\deE]+){2,}")
    return bool(texts) and all(_BRACKETED.fullmatch(x) or bare.fullmatch(x.strip()) for x in texts)


def _typed_table(
    schema: pa.Schema,
    read: Callable[[list[str]], Iterable[pa.RecordBatch]],
    first_row: pa.RecordBatch | None,
    rows: int | None,
) -> Columns:
    def batches(numbers: Collection[str], others: Collection[str]) -> Iterator[pa.RecordBatch]:
        wanted = [*numbers, *others]
        for batch in read(wanted):
            for start in range(0, len(batch), _BATCH_ROWS):
                yield batch.select(wanted).slice(start, _BATCH_ROWS)

    kinds = {each.name: each.type for each in schema}
    vectors = [name for name, kind in kinds.items() if _is_list_of_numbers(kind)]
    words = [name for name, kind in kinds.items() if name not in vectors and not _is_number(kind)]
    firsts = {name: first_row[name][0].as_py() for name in words} if first_row else {}
    # A table that was a CSV once has its vectors as text.
    vectors += [name for name, value in firsts.items() if _are_vectors([value])]
    splits = [name for name, value in firsts.items() if is_split(value)]
    features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {})
    class_names = {
        name: feature["names"]
        for name, feature in (features.get("features") or {}).items()
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel"
    }
    # A pandas index that has a name is no feature either.
    index = (schema.pandas_metadata or {}).get("index_columns", [])
    words = [name for name in kinds if name not in vectors and (name in words or name in index)]
    return Columns(list(kinds), words, vectors, splits, batches, rows, first_row, class_names)


def _is_number(kind: pa.DataType) -> bool:
    return bool(
        pa.types.is_floating(kind) or pa.types.is_integer(kind) or pa.types.is_boolean(kind)
    )


def _is_list(kind: pa.DataType) -> bool:
    return type(kind) in _LISTS


def _is_list_of_numbers(kind: pa.DataType) -> bool:
    kind = getattr(kind, "storage_type", kind)
    return _is_list(kind) and (_is_number(kind.value_type) or _is_list_of_numbers(kind.value_type))


def vectors_of(column: pa.Array, name: str) -> np.ndarray:
    """A row for each cell, from lists, lists of lists, or lists that were printed as text."""
    column = getattr(column, "storage", column)
    if column.null_count:
        raise InputError(f"column {name!r} has an empty cell")
    if not _is_list(column.type):
        column = _parsed(column, name)
    shape = [len(column)]
    while _is_list(column.type):
        lengths = pyarrow.compute.list_value_length(column).to_numpy(zero_copy_only=False)
        if np.ptp(lengths) or not lengths[0]:
            raise InputError(f"the lists in column {name!r} differ in length, or are empty")
        shape.append(int(lengths[0]))
        column = column.flatten()
    return column.to_numpy(zero_copy_only=False).reshape(shape)


def _parsed(column: pa.Array, name: str) -> pa.Array:
    text = pyarrow.compute
    if text.any(text.match_substring(column, "...")).as_py():
        raise InputError(
            f"the vectors in column {name!r} were cut short with '...' when they were printed: "
            "save them again as lists, or as Parquet"
        )
    # Such as "tensor([[1., 2.]], device='cuda:0')".
    column = text.replace_substring_regex(column, r"^\s*\w+\(|,\s*[a-z_]+=.*$", "")
    for mark in "[](){},;":
        column = text.replace_substring(column, mark, " ")
    pieces = text.ascii_split_whitespace(text.ascii_trim_whitespace(column))
    try:
        return pieces.cast(pa.list_(pa.float64()))
    except pa.ArrowInvalid as error:
        raise OptionError(
            f"column {name!r} is no list of numbers ({error}): --ignore it"
        ) from error


def values_of(chunks: list[pa.Array]) -> np.ndarray:
    """A column of labels or the like. An empty cell becomes empty text, or NaN among numbers."""
    column = pa.chunked_array(chunks)
    if pa.types.is_dictionary(column.type):
        column = column.cast(column.type.value_type)
    if _is_number(column.type):
        return np.asarray(column.to_numpy())
    if pa.types.is_nested(column.type):
        raise InputError(f"a column of single values was wanted, and not one of {column.type}")
    return typed(column.cast(pa.large_string()).fill_null("").to_numpy())


def typed(values: Any) -> np.ndarray:
    """Text that only spells whole numbers, as `7` and `7.0` do and `007` does not, becomes them.

    Among such numbers, `NA` and the like become empty, and the numbers then stay text.
    """
    distinct, codes = np.unique(np.strings.strip(np.asarray(values, str)), return_inverse=True)
    has_value = ~np.isin(distinct, ["", "NA", "N/A", "<NA>", "nan", "NaN", "None", "null", "NULL"])
    filled = distinct[has_value]
    whole = re.compile(r"(0|-?[1-9]\d{0,17})([.,]0+)?|-?\d\.\d{6,}e\+\d\d")  # the last is savetxt's
    if len(filled) and all(map(whole.fullmatch, filled)):
        numbers = [Decimal(each.replace(",", ".")) for each in filled]
        if len(set(numbers)) == len(numbers) and all(each == int(each) for each in numbers):
            plainly = np.array(list(map(int, numbers)))
            if has_value.all():
                return plainly[codes]
            distinct = np.zeros(len(distinct), "U20")
            distinct[has_value] = plainly
    return distinct[codes]
