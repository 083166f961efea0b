"""How long a measure of the user's own may take over one cell before it is taken to hang."""

from __future__ import annotations

import math
from collections.abc import Sequence

from pmg_dask.plan.cost import AnyWork

_LEAST_SECONDS = 60.0
_TIMES_SLOWER = 30


class Patience:
    """Without a `timeout`, the cells that have finished set the limit, once there are any.

    A hang is the exception. A measure that is slow on many cells is left to finish one of them.
    """

    def __init__(self, measure: str, timeout: float | None) -> None:
        self._measure, self._timeout = measure, timeout
        self._slowest = 0.0  # seconds of a batch
        self._most_points = self._finished = self._stopped = 0

    def learn(self, works: Sequence[AnyWork], seconds: float) -> None:
        self._finished += len(works)
        self._slowest = max(self._slowest, seconds)
        self._most_points = max(self._most_points, *(work.points for work in works))

    def limit(self, works: Sequence[AnyWork]) -> float:
        """In seconds. Several cells together were expected to take about two."""
        if len(works) > 1:
            return min(max(_LEAST_SECONDS / 2, 3 * self._slowest), self._timeout or math.inf)
        if self._timeout or not self._most_points:
            return self._timeout or math.inf
        growth = max(1.0, works[0].points / self._most_points) ** 3
        return max(_LEAST_SECONDS, _TIMES_SLOWER * self._slowest * growth)

    def is_overdue(self, works: Sequence[AnyWork], seconds: float) -> bool:
        """If it is, the caller stops it."""
        is_exception = self._timeout or self._stopped < 3 + self._finished // 3
        if seconds <= self.limit(works) or not is_exception:
            return False
        self._stopped += 1
        return True

    def is_long(self, seconds: float) -> bool:
        return not self._timeout and seconds > _LEAST_SECONDS

    def notice(self, works: Sequence[AnyWork], seconds: float) -> str:
        """What to tell the user of a cell that takes unusually long."""
        if len(works) > 1 or seconds < max(_LEAST_SECONDS / 3, 3 * self._slowest):
            return ""
        return f"{self._measure} is still running on {works[0].name}"

    def reason(self, seconds: float) -> str:
        stopped = f"it was stopped after {seconds:,.0f} s"
        if self._timeout:
            return f"{stopped}, which is the measure_timeout"
        return f"{stopped}, far longer than any other class took: measure_timeout allows more"
