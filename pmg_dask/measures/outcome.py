"""What a step gives for one cloud."""

import math
import traceback
from collections.abc import Mapping, Sequence
from typing import Any, Literal, NamedTuple

from pmg_dask.errors import explain


class Outcome(NamedTuple):
    """Plain values that can be saved. Results folders keep the fields in this order."""

    values: Mapping[str, float] = {}
    reasons: Mapping[str, str] = {}  # why a value is missing, by its name
    data: Mapping[str, Any] = {}  # whatever else is kept, such as a diagram's bytes
    status: Literal["done", "undefined", "failed"] = "done"
    reason: str = ""  # why the status is not "done"
    duplicates: float | None = None  # points that were merged with another, if any were looked for

    @classmethod
    def undefined(cls, reason: str) -> Outcome:
        """The cloud has no such measure, and trying again would not help."""
        return cls(status="undefined", reason=reason)

    @classmethod
    def failed(cls, cause: Exception | str) -> Outcome:
        """Something went wrong, and the next sweep tries again."""
        if isinstance(cause, str):
            return cls(status="failed", reason=cause)
        data = {"traceback": "".join(traceback.format_exception(cause))}
        return cls(data=data, status="failed", reason=explain(cause))

    def why_not(self, name: str) -> str:
        """The reason why there is no value of this name."""
        return self.reason or self.reasons.get(name, "the step gave no such value")


class Unfinished(NamedTuple):
    """The input of a step's second stage, which runs on a CPU worker. It is never saved."""

    payload: Any
    duplicates: float | None = None


def average(draws: Sequence[Outcome], names: Sequence[str]) -> Outcome:
    """Average each named value over those draws of a class that have it."""
    for draw in draws:
        if draw.status == "failed":
            return draw._replace(values={}, reasons=dict.fromkeys(names, draw.reason))
    done = [draw for draw in draws if draw.status == "done"]
    values, reasons = {}, {}
    for name in names:
        numbers = [draw.values[name] for draw in done if name in draw.values]
        if not numbers:
            reasons[name] = (done or draws)[0].why_not(name)
        elif math.isfinite(total := sum(numbers)):
            values[name] = total / len(numbers)
        else:
            reasons[name] = "the value is not finite"
    return Outcome(values, reasons, status="done" if done else "undefined")
