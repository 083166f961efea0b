"""CSV and its relatives: finding the table in the text, and streaming it."""

from __future__ import annotations

import csv
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.csv

from pmg_dask.errors import InputError
from pmg_dask.importing.roles import NAMES, Hints, candidates

_LINES = 60
_NUMBER = re.compile(r"\s*[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\s*")


@dataclass(frozen=True)
class Layout:
    delimiter: str
    decimal: str
    skip: int  # lines before the data
    names: list[str]  # distinct; a column without a name is called as pandas would call it
    sample: list[list[str]]


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def layout_of(file: Path, hints: Hints) -> Layout:
    with file.open(encoding=hints.encoding) as text:
        lines = list(itertools.islice(text, _LINES))
    if not "".join(lines).strip():
        raise InputError("the file is empty")
    delimiter, rows, width = _split(lines)
    full = [i for i, row in enumerate(rows) if len(row) == width and 2 * _filled(row) >= width]
    if not full:
        raise InputError("no table was found in its first lines")
    header = _header(rows, full, hints)
    skip = full[0] if header is None else header + 1
    cells = list(map(str, range(width))) if header is None else rows[header]
    cells = [cell.removeprefix("#").strip() for cell in cells] + [""] * (width - len(cells))
    names = [cell or f"Unnamed: {i}" for i, cell in enumerate(cells)]
    if (repeated := Counter(names).most_common(1)[0])[1] > 1:
        raise InputError(f"{repeated[1]} columns are named {repeated[0]!r}")
    sample = [row for row in rows[skip:] if len(row) == len(names) and _filled(row)]
    marks = Counter(
        mark for row in sample for c in row if is_number(c) for mark in ".," if mark in c
    )
    return Layout(delimiter, "," if marks[","] > marks["."] else ".", skip, names, sample)


def _header(rows: list[list[str]], full: list[int], hints: Hints) -> int | None:
    """Which of the `full` rows names the columns, if any does. Titles may come before it."""

    def roles(i: int) -> int:
        asked = (hints.labels or "").lower() in {cell.strip().lower() for cell in rows[i] if cell}
        return asked + sum(bool(candidates(role, rows[i])) for role in NAMES)

    numeric = next((i for i in full if 2 * sum(map(is_number, rows[i])) >= len(rows[i])), None)
    above = [i for i in full if numeric is None or i < numeric]
    if above and roles(best := max(above, key=roles)):
        return best
    if numeric is None:
        return None
    # pandas numbers the columns that have no names.
    numbers = [cell.strip() for cell in rows[numeric] if is_number(cell)]
    if len(numbers) > 1 and numbers == list(map(str, range(len(numbers)))):
        return numeric
    return above[-1] if above else None


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _split(lines: list[str]) -> tuple[str, list[list[str]], int]:
    """The first delimiter that gives most lines the same number of cells, above one.

    Commas come after semicolons, which is when they may be decimal marks.
    """
    for delimiter in "\t;|, ":
        rows = [next(csv.reader([line], delimiter=delimiter), []) for line in lines]
        widths = [len(row) for row in rows if _filled(row)]
        width = Counter(reversed(widths)).most_common(1)[0][0] if widths else 0
        if width > 1 and (delimiter != " " or sum(map(is_number, rows[-1])) > 1):
            return delimiter, rows, width
    return "\t", [[line.strip()] for line in lines], 1


def batches(
    file: Path, layout: Layout, numbers: Collection[str], texts: Collection[str], hints: Hints
) -> Iterator[pa.RecordBatch]:
    """The wanted columns, without the rows that are blank."""
    ragged = []

    def on_ragged(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.strip(layout.delimiter + " \t"):
            return "skip"
        ragged.append(f"{row.actual_columns} cells, not {row.expected_columns}: {row.text[:40]!r}")
        return "error"

    encoding = "utf8" if hints.encoding == "utf-8-sig" else hints.encoding  # Arrow skips the BOM
    types = dict.fromkeys(numbers, pa.float64()) | dict.fromkeys(texts, pa.string())
    try:
        reader = pyarrow.csv.open_csv(
            file,
            pyarrow.csv.ReadOptions(
                use_threads=False,  # with threads, errors lose their row numbers
                block_size=2**22,
                skip_rows=layout.skip,
                column_names=layout.names,
                encoding=encoding,
            ),
            pyarrow.csv.ParseOptions(
                delimiter=layout.delimiter, newlines_in_values=True, invalid_row_handler=on_ragged
            ),
            pyarrow.csv.ConvertOptions(
                column_types=types,
                include_columns=list(types),
                null_values=["", " "],
                strings_can_be_null=True,
                decimal_point=layout.decimal,
            ),
        )
        for batch in reader:
            if all(column.null_count for column in batch.columns):
                batch = batch.filter(batch.to_pandas().notna().any(axis=1).to_numpy())
            yield batch
    except pa.ArrowInvalid as error:
        message = str(error)
        line = f"line {match[1]}" if (match := re.search(r"Row #(\d+)", message)) else "a line"
        if ragged:
            raise InputError(f"{line} has {ragged[0]}") from error
        if "invalid UTF8" in message:
            raise UnicodeError from error
        if match := re.search(r"column #(\d+).*invalid value ('.*')", message):
            column = layout.names[int(match[1])]
            raise InputError(f"{line} has {match[2]} in column {column!r}, not a number") from error
        if "Empty CSV" not in message:
            raise
