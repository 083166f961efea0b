"""What a step that sees a whole run is given."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np


class Found(NamedTuple):
    """The nearest neighbours of some of a run's rows, nearest first."""

    asked: np.ndarray  # positions in the run, in order
    rows: np.ndarray  # (asked, k) positions in the run that was searched
    distances: np.ndarray

    def among(self, kept: np.ndarray) -> Found:
        """`kept` says of each of the run's rows whether it is wanted."""
        return Found(*(each[kept[self.asked]] for each in self))

    def part(self, start: int, stop: int) -> slice:
        """Which of the asked rows lie between two positions."""
        return slice(*np.searchsorted(self.asked, [start, stop]))


@dataclass(frozen=True)
class RunView:
    """A run, whose rows are sorted by class. A class or a row is known by its position."""

    names: Sequence[str]  # those that label a row, then any that are only predicted
    sizes: np.ndarray
    classes: Sequence[int]  # those that need an outcome
    odd: Mapping[str, np.ndarray]  # the rows that screening found, by kind
    given_rows: np.ndarray  # where each stood in the user's data
    predictions: np.ndarray | None  # positions in `names`
    extras: Callable[[], Mapping[str, np.ndarray]]  # reads any ids and logits, once
    cloud: Callable[[int], np.ndarray]  # reads a class's usable rows, normalised if that is set
    found: Found | None = None  # within the run, if the step searches
    training: RunView | None = None  # the same model's training split, if this one is held out
    in_training: Found | None = None

    @cached_property
    def labels(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def usable(self) -> np.ndarray:
        """Whether each row is neither a copy nor wild."""
        usable = np.ones(len(self.labels), bool)
        for rows in self.odd.values():
            usable[rows] = False
        return usable

    @cached_property
    def _starts(self) -> list[int]:
        return np.cumsum([0, *self.sizes]).tolist()

    def rows_of(self, position: int) -> slice:
        return slice(self._starts[position], self._starts[position + 1])
