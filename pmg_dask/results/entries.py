"""Gathering the entries that steps give for each cell into the columns of a table."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from pmg_dask.measures.steps import Table

if TYPE_CHECKING:
    import pandas as pd

REASONS = Table("reasons", {"measure": "string", "reason": "string"})
"""Why a measure has no value."""


class Entries:
    """Those of one table. They may arrive in any order of cells and steps."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self.cells: list[int] = []
        self._steps: list[int] = []
        self._columns: list[list[Any]] = [[] for _ in table.columns]

    def add(self, cell: int, entries: Iterable[Sequence[Any]], step: int = 0) -> None:
        """An entry may leave out its last columns."""
        for entry in entries:
            self.cells.append(cell)
            self._steps.append(step)
            blanks = [None] * (len(self._columns) - len(entry))
            for column, value in zip(self._columns, [*entry, *blanks], strict=True):
                column.append(sys.intern(value) if type(value) is str else value)

    def frame(self, places: pd.DataFrame) -> pd.DataFrame:
        """By cell, and then by step. `places` has each cell's axes, which begin its entries."""
        import pandas as pd  # measuring one cloud needs none

        frame = places.iloc[self.cells].reset_index(drop=True)
        for (name, dtype), values in zip(self._table.columns.items(), self._columns, strict=True):
            frame[name] = pd.Series(values, dtype=dtype or object)
        return frame.iloc[np.lexsort(np.array([self._steps, self.cells]))]
