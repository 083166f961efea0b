"""A cloud as screening sees it: without all its distances, in time that grows with its size."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

_PROBES = 48  # rows whose distances to all the others give the cloud's scales


@dataclass(frozen=True)
class Points:
    x: np.ndarray  # float64, with the origin among them
    norms: np.ndarray  # squared
    rows: np.ndarray  # where each was given

    def first_rows(self, groups: np.ndarray) -> np.ndarray:
        """That of each point's group. `groups` has the position of one point of it."""
        first_rows = self.rows.copy()
        np.minimum.at(first_rows, groups, self.rows)
        return first_rows[groups]

    def where(self, kept: np.ndarray) -> Points:
        return self if kept.all() else Points(self.x[kept], self.norms[kept], self.rows[kept])

    @cached_property
    def from_probes(self) -> tuple[np.ndarray, np.ndarray]:
        """Some evenly spread points, and the distances from each to every point."""
        n = len(self.x)
        probes = np.arange(min(n, _PROBES)) * n // min(n, _PROBES)
        squared = self.norms[probes, None] + self.norms - 2 * self.x[probes] @ self.x.T
        squared[np.arange(len(probes)), probes] = 0
        return probes, np.sqrt(np.maximum(squared, 0, out=squared), out=squared)

    @cached_property
    def ordered(self) -> np.ndarray:
        """Each probe's distances, shortest first."""
        return np.sort(self.from_probes[1], axis=1)

    def from_centre(self, members: np.ndarray) -> np.ndarray:
        """Each point's distance from the mean of the members."""
        centre = (members / members.sum()) @ self.x
        return np.sqrt(np.maximum(self.norms + centre @ centre - 2 * self.x @ centre, 0))


def middle(values: np.ndarray) -> float:
    """The upper median, at a tenth of the cost of `np.median` on a few values."""
    return float(np.sort(values)[len(values) // 2])
