"""A run, with what screening found in it."""

from typing import NamedTuple

import numpy as np

from pmg_dask.measures.outcome import Outcome
from pmg_dask.measures.screening import KINDS, rows_of_kind
from pmg_dask.store.runs import Run
from pmg_dask.store.sources import Source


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

    def originals(self) -> np.ndarray:
        """For each row, the first of its group of near-duplicates, which for most is itself."""
        originals = np.arange(sum(self.run.sizes))
        originals[self.odd_rows("repeats")] = self.odd_rows("originals")
        return originals

    def groups(self, source: Source) -> np.ndarray:
        """A number for each row's group: that which the user gave, or else its near-duplicates'."""
        originals = self.originals()
        if not self.run.has_groups:
            return originals
        given = source.extras(self.run)["groups"]
        return np.where(given < 0, originals, len(originals) + given.astype(int))

    def odd(self) -> list[bytes] | None:
        """All the odd rows, for a key."""
        odd = [each.data.get(kind, b"") for each in self.outcomes for kind in KINDS]
        return odd if any(odd) else None
