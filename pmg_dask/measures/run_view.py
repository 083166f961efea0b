"""What a step that sees a whole run is given."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import Flag, auto
from functools import cached_property
from typing import Any

import numpy as np

from pmg_dask.measures.knn_graph import KnnGraph
from pmg_dask.measures.scores import Scores


class Reads(Flag):
    """What a step needs of a run, beside its labels, predictions, scores and ids."""

    NOTHING = 0
    ROWS = auto()  # which are odd or in groups, and the embeddings. A graph implies this.
    KNN = auto()  # the graph within the run
    KNN_IN_TRAINING = auto()  # that from a held-out run to its model's training split


@dataclass(frozen=True)
class RunView:
    """A run, whose rows are sorted by class. A class or a row is known by its position."""

    names: Sequence[str]  # those that label a row, then any that are only predicted
    sizes: np.ndarray
    classes: Sequence[int]  # those that need an outcome
    is_held_out: bool  # whether its split's name says that the model was not trained on it
    odd: Mapping[str, np.ndarray]  # the rows that screening found, by kind
    usable: np.ndarray  # whether each row is none of those
    originals: np.ndarray  # for each row, the first of its near-duplicates, which may be itself
    groups: np.ndarray  # rows with the same number are not independent: the user's, or else those
    spacings: np.ndarray  # for each class, the usual distance between its groups of near-duplicates
    given_rows: np.ndarray  # where each stood in the user's data
    predictions: np.ndarray | None  # positions in `names`
    extras: Callable[[], Mapping[str, np.ndarray]]  # reads any ids, groups and logits, once
    scores: Callable[[], Scores | None]
    cloud: Callable[[int], np.ndarray]  # reads a class's usable rows, normalised if that is set
    embeddings: Callable[[np.ndarray], np.ndarray]  # reads the rows at ascending positions, alike
    graphs: Mapping[Reads, KnnGraph] = field(default_factory=dict)
    training: RunView | None = None  # with `Reads.KNN_IN_TRAINING`, if there is such a split
    _shared: dict[object, Any] = field(default_factory=dict)

    def shared[T](self, function: Callable[[RunView], T]) -> T:
        """What a function gives for this run, computed once for all the steps that ask."""
        if function not in self._shared:
            self._shared[function] = function(self)
        return self._shared[function]

    @property
    def knn(self) -> KnnGraph:
        if Reads.KNN not in self.graphs:
            raise ValueError("a step that reads the kNN graph needs reads=Reads.KNN")
        return self.graphs[Reads.KNN]

    @property
    def knn_in_training(self) -> KnnGraph | None:
        return self.graphs.get(Reads.KNN_IN_TRAINING)

    @cached_property
    def labels(self) -> np.ndarray:
        return np.repeat(np.arange(len(self.sizes)), self.sizes)

    @cached_property
    def clusters(self) -> tuple[np.ndarray, np.ndarray]:
        """The groups, cut where they span classes: each row's number, and each number's class."""
        pairs, numbers = np.unique(self.groups * len(self.sizes) + self.labels, return_inverse=True)
        return numbers, pairs % len(self.sizes)

    @cached_property
    def _starts(self) -> list[int]:
        return np.cumsum([0, *self.sizes]).tolist()

    def rows_of(self, position: int) -> slice:
        return slice(self._starts[position], self._starts[position + 1])
