"""Each class's change in accuracy between two runs, with intervals that hold for all at once.

Where both were tested on the same rows, the interval is Agresti and Min's (2005) for paired
proportions, and otherwise Agresti and Caffo's (2000). Bonferroni's correction covers the classes.
"""

import numpy as np
import pandas as pd
import xarray as xr

from pmg_dask._base.cell_tables import carried_table, table_names
from pmg_dask.analysis.comparison import Comparison
from pmg_dask.analysis.groups import Group, cells_of
from pmg_dask.diagnosis.answers import ANSWERS


def accuracy_changes(dataset: xr.Dataset, pair: Comparison) -> pd.DataFrame:
    """`Comparison.by_class`, with intervals and p-values where rows were counted."""
    from scipy.special import ndtr, ndtri

    changes = pair.by_class("accuracy")
    if "same_rows" in dataset and not all(
        _of_cells(dataset, x, "same_rows").any() for x in pair.judged
    ):
        return changes.assign(ci_low=np.nan, ci_high=np.nan, p_value=np.nan)
    at, a, b = changes.index, changes["a"].to_numpy(), changes["b"].to_numpy()
    sizes = [_of_cells(dataset, each, "n_samples")[at] for each in pair.judged]
    n_a, n_b = (
        np.fmin(n, _of_cells(dataset, each, "n_effective")[at]) if "n_effective" in dataset else n
        for each, n in zip(pair.judged, sizes, strict=True)
    )
    shrunk_a, shrunk_b = (a * n_a + 1) / (n_a + 2), (b * n_b + 1) / (n_b + 2)
    centres = shrunk_b - shrunk_a
    variances = shrunk_a * (1 - shrunk_a) / (n_a + 2) + shrunk_b * (1 - shrunk_b) / (n_b + 2)

    n, squares = np.minimum(n_a, n_b), _mean_squared_changes(dataset, pair)[at]
    is_paired = np.isfinite(squares)
    centres = np.where(is_paired, (b - a) * n / (n + 2), centres)
    variances = np.where(is_paired, ((squares * n + 1) / (n + 2) - centres**2) / (n + 2), variances)
    for seeds in pair.values("accuracy"):
        by_seed = pd.DataFrame(seeds[:, at])
        variances += (by_seed.var() / by_seed.count()).fillna(0).to_numpy()

    errors, count = np.sqrt(variances), max(1, len(changes))
    reach = -ndtri(0.025 / count) * errors
    return changes.assign(
        ci_low=np.minimum(centres - reach, b - a).clip(-1),
        ci_high=np.maximum(centres + reach, b - a).clip(max=1),
        p_value=np.minimum(1, 2 * count * ndtr(-np.abs(centres) / errors)),
    )


def _of_cells(dataset: xr.Dataset, group: Group, name: str) -> np.ndarray:
    """A variable's largest value over the seeds, for each label."""
    return np.fmax.reduce(cells_of(dataset, group, name).astype(float))


def _mean_squared_changes(dataset: xr.Dataset, pair: Comparison) -> np.ndarray:
    """For each label: over its rows, of the share of seeds that are right. NaN if the rows differ.

    Rows without ids are paired by their order. If they are really other rows, the pairs are
    independent, and the interval is still right.
    """
    squares = np.full(len(pair.labels), np.nan)
    if ANSWERS.name not in table_names(dataset) or len(set(pair.splits)) > 1:
        return squares
    answers = carried_table(dataset, ANSWERS.name)
    sides = []
    for side, group in enumerate(pair.judged):
        is_own = np.all([answers[axis] == value for axis, value in group.axes.items()], axis=0)
        sides.append(answers[is_own].assign(side=side))
    sizes = np.vstack([cells_of(dataset, each, "n_samples") for each in pair.judged])
    positions = pd.Index(pair.labels)
    for label, entries in pd.concat(sides).groupby("label"):
        c = positions.get_loc(label)
        n, *other_sizes = {int(size) for size in sizes[:, c] if size > 0}
        if not other_sizes and entries["rows"].nunique() == 1 and entries["side"].nunique() == 2:
            right = np.array(
                [np.unpackbits(np.frombuffer(x, "u1"), count=n) for x in entries["right"]]
            )
            is_second = entries["side"].to_numpy(bool)
            squares[c] = np.mean((right[is_second].mean(0) - right[~is_second].mean(0)) ** 2)
    return squares
