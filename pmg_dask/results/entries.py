"""Gathering the entries that steps give for each cell into the columns of a table."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pmg_dask._base.cell_tables import CELL_ID
from pmg_dask.measures.steps import Table

REASONS = Table("reasons", {"measure": "string", "reason": "string"})
"""Why a measure has no value."""


class Entries:
    """Those of one table. They may arrive in any order of cells and steps."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._cells: list[int] = []
        self._steps: list[int] = []
        self._columns: list[list[Any]] = [[] for _ in table.columns]

    def add(self, cell: int, entries: Iterable[Sequence[Any]], step: int = 0) -> None:
        for entry in entries:
            self._cells.append(cell)
            self._steps.append(step)
            for column, value in zip(self._columns, entry, strict=True):
                column.append(sys.intern(value) if type(value) is str else value)

    def frame(self, cell_ids: np.ndarray) -> pd.DataFrame:
        """By cell, and then by step."""
        cells = np.array(self._cells, int)
        columns: dict[str, Any] = {CELL_ID: cell_ids[cells]}
        for (name, dtype), values in zip(self._table.columns.items(), self._columns, strict=True):
            columns[name] = pd.Series(values, dtype=dtype or object)
        return pd.DataFrame(columns).iloc[np.lexsort((np.array(self._steps), cells))]
