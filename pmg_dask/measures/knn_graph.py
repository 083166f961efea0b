"""The kNN graph of a run: what a search finds, and what the steps that read it are given."""

from typing import NamedTuple, Self

import msgpack
import numpy as np

from pmg_dask.measures.settings import Settings

_VERSION = 2
_PARAMETERS = "purity_k", "neighbour_rows", "random_seed", "normalize"


def graph_key(settings: Settings) -> str:
    """Names the search. It is a part of the key of every step that reads the graph."""
    values = [f"{name}={getattr(settings, name)}" for name in _PARAMETERS]
    return " ".join(["knn", f"v{_VERSION}", *values])


class KnnGraph(NamedTuple):
    """The `purity_k` + 1 nearest neighbours of some of a run's rows, or fewer in a tiny run.

    Within a run, no row of a query's own group is its neighbour, and a duplicate or a wild row is
    nobody's. Otherwise a class that was oversampled or augmented would look pure.
    """

    queries: np.ndarray  # positions in the run, in order
    neighbours: np.ndarray  # (queries, k) positions in the run that was searched, nearest first
    distances: np.ndarray

    def among(self, kept: np.ndarray) -> KnnGraph:
        """`kept` says of each of the run's rows whether it is wanted as a query."""
        return KnnGraph(*(each[kept[self.queries]] for each in self))

    def part(self, rows: slice) -> slice:
        """Which of the queries lie among these positions."""
        return slice(*np.searchsorted(self.queries, [rows.start, rows.stop]))

    def to_bytes(self) -> bytes:
        return msgpack.packb(
            {
                "queries": self.queries.astype("<u4").tobytes(),
                "neighbours": self.neighbours.astype("<u4").tobytes(),
                "distances": self.distances.astype("<f8").tobytes(),
            }
        )

    @classmethod
    def from_bytes(cls, data: bytes) -> Self:
        arrays = msgpack.unpackb(data)
        queries = np.frombuffer(arrays["queries"], "<u4").astype(int)
        neighbours = np.frombuffer(arrays["neighbours"], "<u4").astype(int)
        distances = np.frombuffer(arrays["distances"], "<f8")
        shape = len(queries), len(neighbours) // len(queries)
        return cls(queries, neighbours.reshape(shape), distances.reshape(shape))
