"""CSV and its relatives: finding the table in the text, and streaming it."""

import csv
import itertools
import re
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import fsspec
import pyarrow as pa
import pyarrow.csv

from pmg_dask.errors import InputError, OptionError
from pmg_dask.importing.roles import NAMES, Hints, candidates, is_identifier

_ROWS = 60  # from which the layout is told
_BLOCK_CHARACTERS = 2**22
_LONGEST_CELL_LINES = 10_000
_NUMBER = re.compile(r"\s*[-+]?(\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?\s*")


@dataclass(frozen=True)
class Layout:
    """How a text holds its table."""

    delimiter: str
    decimal: str
    skip: int  # lines before the data
    names: list[str]  # distinct; a column without a name is called as pandas would call it
    sample: list[list[str]]


def is_number(text: str) -> bool:
    return _NUMBER.fullmatch(text) is not None


def open_text(file: Path, hints: Hints) -> AbstractContextManager[IO[str]]:
    """A compressed file is unpacked as it is read."""
    local = fsspec.filesystem("file")
    return local.open(str(file), "rt", compression="infer", encoding=hints.encoding)


def layout_of(file: Path, hints: Hints, column: str | None = None) -> Layout:
    """`column` is one that the user has named, which shows where the header is."""
    with open_text(file, hints) as text:
        lines = text.readlines(_BLOCK_CHARACTERS)
        lines += itertools.islice(text, max(0, _ROWS - len(lines)))
    if not any(map(str.strip, lines)):
        raise InputError("the file is empty")
    delimiter, rows, starts, width = _split(lines)
    full = [i for i, row in enumerate(rows) if len(row) == width and 2 * _filled(row) >= width]
    if not full:
        raise InputError("no table was found in its first lines")
    header = _header(rows, full, (column or hints.labels or "").lower())
    cells = list(map(str, range(width))) if header is None else rows[header]
    if header is None and full[0] and _is_short_header(rows[full[0] - 1], width):
        header = full[0] - 1
        cells = ["", *rows[header]]
    first = full[0] if header is None else header + 1
    cells = [cell.removeprefix("#").strip() for cell in cells]
    names = [cell or f"Unnamed: {i}" for i, cell in enumerate(cells)]
    if (repeated := Counter(names).most_common(1)[0])[1] > 1:
        raise InputError(f"{repeated[1]} columns are named {repeated[0]!r}: rename them")
    sample = [row for row in rows[first:] if len(row) == len(names) and _filled(row)]
    marks = Counter(
        mark for row in sample for c in row if is_number(c) for mark in ".," if mark in c
    )
    return Layout(delimiter, "," if marks[","] > marks["."] else ".", starts[first], names, sample)


def _header(rows: list[list[str]], full: list[int], asked: str) -> int | None:
    """Which of the `full` rows names the columns, if any does. Titles may come before it."""

    def roles(i: int) -> int:
        named = asked in {cell.strip().lower() for cell in rows[i] if cell and not is_number(cell)}
        known = sum(bool(candidates(role, rows[i])) for role in NAMES)
        return named + known + any(map(is_identifier, rows[i]))

    numeric = next((i for i in full if 2 * sum(map(is_number, rows[i])) >= len(rows[i])), None)
    above = [i for i in full if numeric is None or i < numeric]
    if above and roles(best := max(above, key=roles)):
        return best
    if numeric is None:
        return None
    # pandas numbers the columns that have no names, and leaves the index's blank.
    numbers = [cell.strip() for cell in rows[numeric] if is_number(cell)]
    counted = sorted(numbers) == sorted(map(str, range(len(numbers))))
    if len(numbers) == 2:  # 0 and 1 are common as data, so something else must speak for them
        fractions = any("." in cell for cell in rows[full[-1]] if is_number(cell))
        convincing = fractions or roles(numeric) > 0
    else:
        convincing = len(numbers) > 2
    if counted and (convincing or not rows[numeric][0]):
        return numeric
    return above[-1] if above else None


def _is_short_header(row: Sequence[str], width: int) -> bool:
    """R gives the column of row names no cell in the header."""
    return width > 2 and _filled(row) == len(row) == width - 1 and not any(map(is_number, row))


def _filled(row: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in row)


def _split(lines: list[str]) -> tuple[str, list[list[str]], list[int], int]:
    """The first delimiter that gives most rows the same number of cells, above one.

    Returns it, the rows, the line at which each row and the next begin, and that number. Commas
    come after semicolons, which is when they may be decimal marks.
    """
    csv.field_size_limit(max(csv.field_size_limit(), _BLOCK_CHARACTERS))  # a cell may be a vector
    for delimiter in "\t;|, \0":
        reader = csv.reader(
            map(_single_spaces, lines) if delimiter == " " else lines, delimiter=delimiter
        )
        rows, starts = [], [0]
        for row in itertools.islice(reader, _ROWS):
            rows.append(row)
            starts.append(reader.line_num)
        filled = [row for row in rows if _filled(row)]
        width = Counter(map(len, reversed(filled))).most_common(1)[0][0] if filled else 0
        if width > 1 and (delimiter != " " or sum(map(is_number, filled[-1])) > 1):
            return delimiter, rows, starts, width
    return "\t", rows, starts, 1


def _single_spaces(line: str) -> str:
    return " ".join(line.split()) + "\n"


def batches(
    file: Path, layout: Layout, numbers: Collection[str], texts: Collection[str], hints: Hints
) -> Iterator[pa.RecordBatch]:
    """The wanted columns, without the rows that are blank.

    Arrow gets whole blocks in memory of its own, and no file or callback of Python's: its threads
    would let go of those while Python exits, which aborts the process.
    """
    types = dict.fromkeys(numbers, pa.float64()) | dict.fromkeys(texts, pa.string())
    parsing = pyarrow.csv.ParseOptions(delimiter=layout.delimiter, newlines_in_values=True)
    converting = pyarrow.csv.ConvertOptions(
        column_types=types,
        include_columns=list(types),
        null_values=["", " "],
        strings_can_be_null=True,
        decimal_point=layout.decimal,
    )
    for line_numbers, data in _blocks(file, layout, hints):
        block = pa.BufferOutputStream()
        block.write(data)
        # With threads, errors lose their row numbers.
        reading = pyarrow.csv.ReadOptions(
            use_threads=False, block_size=len(data) + 1, column_names=layout.names
        )
        try:
            table = pyarrow.csv.read_csv(block.getvalue(), reading, parsing, converting)
        except pa.ArrowInvalid as error:
            raise _fault(str(error), line_numbers, layout) from error
        yield from table.to_batches()


def _blocks(file: Path, layout: Layout, hints: Hints) -> Iterator[tuple[list[int], bytes]]:
    """Whole rows as UTF-8, with the number of each line that is not blank."""
    with open_text(file, hints) as text:
        done = len(list(itertools.islice(text, layout.skip)))
        while lines := text.readlines(_BLOCK_CHARACTERS):
            quotes = sum(line.count('"') for line in lines)
            for line in itertools.islice(text, _LONGEST_CELL_LINES if quotes % 2 else 0):
                lines.append(line)  # the block ended inside a quoted cell
                if line.count('"') % 2:
                    break
            kept = [i for i, line in enumerate(lines) if line.strip(f"{layout.delimiter} \t\n")]
            chosen = (lines[i] for i in kept)
            if kept:
                joined = "".join(map(_single_spaces, chosen) if layout.delimiter == " " else chosen)
                yield [done + i + 1 for i in kept], joined.encode()
            done += len(lines)


def _fault(message: str, line_numbers: list[int], layout: Layout) -> InputError:
    """Arrow's complaint in the file's own terms. Arrow gives its details only as text."""
    row = re.search(r"Row #(\d+)", message)
    line = f"line {line_numbers[min(int(row[1]), len(line_numbers)) - 1]}" if row else "a line"
    if cells := re.search(r"Expected (\d+) columns, got (\d+): (.*)", message):
        return InputError(f"{line} has {cells[2]} cells, not {cells[1]}: {cells[3][:40]!r}")
    if value := re.search(r"column #(\d+).*invalid value ('.*')", message):
        column = layout.names[int(value[1])]
        return OptionError(
            f"{line} has {value[2]} in column {column!r}, not a number: mend it, or --ignore it"
        )
    return InputError(f"{line} cannot be read: {message}")
