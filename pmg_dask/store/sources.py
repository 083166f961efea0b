"""Where a run's rows come from: a store, or arrays in memory."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from pmg_dask._base.arrays import Array, namespace
from pmg_dask.store.classes import Classes
from pmg_dask.store.runs import Run


class Source(Protocol):
    """Gives a run's arrays, with their rows sorted by class."""

    def clouds(self, run: Run, classes: Sequence[int]) -> list[Array]:
        """The embeddings of the classes at these positions."""

    def array(self, run: Run, name: str) -> np.ndarray | None:
        """`rows` or `predictions`, if the run has it."""

    def extras(self, run: Run) -> Mapping[str, np.ndarray]:
        """Any ids, groups and logits. docs/formats.md describes them."""

    def class_names(self, run: Run) -> list[str]:
        """Those that label a row, then any that are only predicted."""


class Arrays(NamedTuple):
    """One run, with its embeddings in the user's order."""

    embeddings: Array
    classes: Classes
    extras: Mapping[str, np.ndarray]


class InMemory:
    """The source of runs that are in no store."""

    def __init__(self, runs: Sequence[Run], arrays: Sequence[Arrays]) -> None:
        self._arrays = {_place(run): each for run, each in zip(runs, arrays, strict=True)}
        self._members = {place: each.classes.members() for place, each in self._arrays.items()}

    def clouds(self, run: Run, classes: Sequence[int]) -> list[Array]:
        x, members = self._arrays[_place(run)].embeddings, self._members[_place(run)]
        return [x[namespace(x).asarray(members[position])] for position in classes]

    def array(self, run: Run, name: str) -> np.ndarray | None:
        classes = self._arrays[_place(run)].classes
        return classes.rows if name == "rows" else classes.predictions

    def extras(self, run: Run) -> Mapping[str, np.ndarray]:
        return self._arrays[_place(run)].extras

    def class_names(self, run: Run) -> list[str]:
        return self._arrays[_place(run)].classes.names


class OneCloud(NamedTuple):
    """The source of a run that is one class, and has nothing but its embeddings."""

    embeddings: Array

    def clouds(self, run: Run, classes: Sequence[int]) -> list[Array]:
        return [self.embeddings]

    def array(self, run: Run, name: str) -> np.ndarray | None:
        return None

    def extras(self, run: Run) -> Mapping[str, np.ndarray]:
        return {}

    def class_names(self, run: Run) -> list[str]:
        return run.labels


def _place(run: Run) -> tuple[tuple[str, str], ...]:
    return tuple(run.axes.items())
