"""A run, with what screening found in it."""

from typing import NamedTuple

import numpy as np

from pmg_dask.measures.outcome import Outcome
from pmg_dask.measures.screening import KINDS, rows_of_kind
from pmg_dask.store.runs import Run


class Screened(NamedTuple):
    run: Run
    outcomes: tuple[Outcome, ...]  # of screening each class

    def odd_rows(self, kind: str) -> np.ndarray:
        """Positions in the run."""
        pairs = zip(self.run.starts, self.outcomes, strict=False)
        parts = [start + rows_of_kind(each, kind).astype(int) for start, each in pairs]
        return np.concatenate([np.empty(0, int), *parts])

    def usable(self) -> np.ndarray:
        """Whether each row is of no odd kind."""
        usable = np.ones(sum(self.run.sizes), bool)
        for kind in KINDS:
            usable[self.odd_rows(kind)] = False
        return usable

    def odd(self) -> list[bytes] | None:
        """All the odd rows, for a key."""
        odd = [each.data.get(kind, b"") for each in self.outcomes for kind in KINDS]
        return odd if any(odd) else None
