"""What a user asks of a remedy, with classes by name. It is checked before any work is done."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Literal

import numpy as np

from pmg_dask._base.validation import unknown
from pmg_dask.diagnosis.remedies.candidates import named
from pmg_dask.diagnosis.remedies.candidates.base import Candidate
from pmg_dask.diagnosis.remedies.objectives import METRICS, Floor, Objective
from pmg_dask.errors import InputError

type Costs = Mapping[tuple[Any, Any], float] | np.ndarray


@dataclass(frozen=True)
class Request:
    objective: str
    budget: float  # in points
    candidates: Sequence[Candidate]
    costs: Costs | None
    floors: Sequence[tuple[Literal["precision", "recall"], str, float]]
    training_only: bool  # held-out rows only judge

    @classmethod
    def of(
        cls,
        objective: str | None,
        budget: float,
        candidates: str | Iterable[str],
        costs: Any = None,
        min_precision: Mapping[Any, float] | None = None,
        min_recall: Mapping[Any, float] | None = None,
        training_only: bool = False,
    ) -> Request:
        if not _is_within(budget, 100):
            raise InputError(f"budget must be from 0 to 100 points of accuracy, not {budget!r}")
        floors: list[tuple[Literal["precision", "recall"], str, float]] = []
        floors += [("precision", str(c), least) for c, least in (min_precision or {}).items()]
        floors += [("recall", str(c), least) for c, least in (min_recall or {}).items()]
        for measure, label, least in floors:
            if not _is_within(least, 1):
                raise InputError(f"the {measure} of {label!r} must be from 0 to 1, not {least!r}")
        if objective is not None and objective not in METRICS:
            raise unknown("objective", objective, METRICS)
        if costs is not None and (objective or floors):
            raise InputError("costs are an objective of their own: give no other, and no floor")
        if isinstance(costs, Mapping) and not all(
            np.shape(pair) == (2,) and isinstance(cost, Real) for pair, cost in costs.items()
        ):
            raise InputError("costs must give numbers for pairs of a true and a predicted class")
        if not (chosen := named(candidates)):
            raise InputError("name at least one candidate")
        usual = "cost" if costs is not None else "accuracy" if floors else "worst"
        return cls(objective or usual, float(budget), chosen, costs, floors, training_only)

    def objective_for(self, outputs: list[str]) -> Objective:
        """`outputs` has the class of each column of the logits."""
        columns = {label: i for i, label in enumerate(outputs)}

        def column(label: Any) -> int:
            if str(label) not in columns:
                raise unknown("class", str(label), outputs)
            return columns[str(label)]

        floors = [Floor(measure, column(c), float(least)) for measure, c, least in self.floors]
        costs, shape = self.costs, (len(outputs), len(outputs))
        if isinstance(costs, Mapping):
            given, costs = costs, 1 - np.eye(len(outputs), dtype=np.float32)
            for (true, predicted), cost in given.items():
                costs[column(true), column(predicted)] = cost
        if costs is not None:
            costs = np.asarray(costs, np.float32)
            if costs.shape != shape or not np.isfinite(costs).all():
                raise InputError(f"costs must be finite numbers, in a dict or of shape {shape}")
        return Objective(self.objective, self.budget / 100, costs, floors)


def _is_within(value: Any, most: float) -> bool:
    return isinstance(value, int | float | np.number) and bool(0 <= value <= most)
