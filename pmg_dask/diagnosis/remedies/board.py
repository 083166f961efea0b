"""The candidates side by side, and the tables that show them."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from pmg_dask.diagnosis.remedies.judging import Change, Judge, Judged
from pmg_dask.diagnosis.remedies.objectives import (
    Counts,
    Metric,
    Objective,
    accuracy,
    balanced,
    worst,
)
from pmg_dask.diagnosis.remedies.trials import Trial

_CURVE = np.linspace(0, 2, 17)


class Board(NamedTuple):
    """Trials on the same rows, of which the first is no change."""

    judge: Judge
    trials: list[Trial]
    results: list[Judged]
    optimism: Mapping[tuple[int, Metric], float] = {}  # by trial and metric

    @classmethod
    def of(cls, judge: Judge, trials: list[Trial]) -> Board:
        return cls(judge, trials, [judge.judge(trial.decisions(1)) for trial in trials])

    def level(self, metric: Metric, counts: Counts) -> float:
        """The model's own figure on all the rows at once, plus the change."""
        before = self.results[0].counts
        return float(metric(before._replace(folds=())) + metric(counts) - metric(before))

    def gain(self, objective: Objective, i: int) -> Change:
        return self.change(objective.value, i)

    def change(self, metric: Metric, i: int) -> Change:
        seen = self.judge.change(metric, self.results[0], self.results[i])
        return Change(*(each - self.optimism.get((i, metric), 0) for each in seen))

    def table(self, objective: Objective, chosen: int) -> pd.DataFrame:
        rows = []
        for i, trial in enumerate(self.trials):
            row: dict[str, object] = {"candidate": trial.name, "chosen": i == chosen}
            for name, metric in objective.metrics.items():
                change = self.change(metric, i)
                row[name] = self.level(metric, self.results[0].counts) + change.value
                row |= dict(
                    zip((f"{name}_{x}" for x in ("change", "low", "high")), change, strict=True)
                )
            size = sum(x.nbytes for x in trial.adjusted.arrays().values() if x.dtype.kind != "U")
            rows.append(row | {"bytes": size if i else 0, "seconds_per_row": trial.seconds})
        return pd.DataFrame(rows)

    def classes(self, labels: list[str], chosen: int) -> pd.DataFrame:
        before, after = self.results[0].counts, self.results[chosen].counts
        classes = {"label": labels, "rows": before.actual.round().astype(int)}
        for when, counts in ("before", before), ("after", after):
            classes[f"recall_{when}"] = np.where(counts.actual > 0, counts.recall, np.nan)
            classes[f"precision_{when}"] = np.where(counts.predicted > 0, counts.precision, np.nan)
        return pd.DataFrame(classes)

    def curve(self, i: int, is_chosen: bool) -> pd.DataFrame:
        """A trial's offsets at other strengths. It is empty unless that is only offsets."""
        trial, rows = self.trials[i], []
        for strength in _CURVE if trial.adjusted.offsets is not None else ():
            counts = self.judge.count(trial.decisions(strength))
            figures = (self.level(metric, counts) for metric in (accuracy, balanced, worst))
            rows.append([strength, *figures, strength == is_chosen])
        return pd.DataFrame(
            rows, columns=["strength", "accuracy", "mean_accuracy", "worst_tenth", "chosen"]
        )
