"""Intervals that respect both ways in which a study could have come out otherwise.

It could have had other classes, and other seeds. Tables here have shape (seeds, classes), with NaN
for a cell that is missing.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from pmg_dask.analysis import formulas
from pmg_dask.analysis.groups import mean_over_seeds

type Tables = tuple[np.ndarray, np.ndarray]
"""A measure, and the accuracy."""


class Interval(NamedTuple):
    """An estimate, its 95% interval, and the p-value of its being zero."""

    value: float
    low: float
    high: float
    p_value: float


class _Variance(NamedTuple):
    size: float
    freedom: int


def _interval(value: float, parts: Sequence[_Variance], less: float = 0) -> Interval:
    """Student's, with Satterthwaite's degrees of freedom. `less` is what the parts count twice."""
    from scipy.special import stdtr, stdtrit

    if not parts or math.isnan(sum(part.size for part in parts)):
        return Interval(value, math.nan, math.nan, math.nan)
    total = sum(part.size for part in parts)
    if not total:
        return Interval(value, value, value, float(value == 0))
    variance = max(total - less, *(part.size for part in parts))
    freedom = total**2 / sum(part.size**2 / part.freedom for part in parts)
    reach = float(stdtrit(freedom, 0.975)) * math.sqrt(variance)
    p_value = 2 * float(stdtr(freedom, -abs(value) / math.sqrt(variance)))
    return Interval(value, value - reach, value + reach, p_value)


def _of_mean(values: np.ndarray) -> _Variance:
    return _Variance(float(values.var(ddof=1)) / len(values), len(values) - 1)


def _jackknife(without_each: np.ndarray) -> _Variance:
    n = len(without_each)
    return _Variance((n - 1) * float(without_each.var()), n - 1)


def paired_difference(a: np.ndarray, b: np.ndarray, same_seeds: bool) -> Interval:
    """The mean over classes of b − a, each first averaged over its seeds."""
    tables = [b - a] if same_seeds else [-a, b]
    means = [mean_over_seeds(table, np.isfinite(table)) for table in tables]
    differences = np.sum(means, axis=0)
    differences = differences[np.isfinite(differences)]
    if len(differences) < 2:
        return _interval(float(differences.mean()), [])
    parts, twice = [_of_mean(differences)], 0.0
    for table, mean in zip(tables, means, strict=True):
        if (seeds := len(table)) > 1:
            offsets = np.nanmean(table - mean, axis=1)
            parts.append(_of_mean(offsets))
            # Each cell's own noise is in the spread of the classes, and in that of the seeds.
            noise = np.nansum((table - mean - offsets[:, None]) ** 2)
            twice += noise / ((seeds - 1) * (len(differences) - 1) * seeds * len(differences))
    return _interval(float(differences.mean()), parts, twice)


def _means(tables: Tables, without_seed: int | None = None) -> Tables:
    cells = np.isfinite(tables[0] + tables[1])
    if without_seed is not None:
        cells[without_seed] = False
    return mean_over_seeds(tables[0], cells), mean_over_seeds(tables[1], cells)


def difference_of_correlations(
    first: Tables, second: Tables, same_seeds: bool
) -> tuple[float, float, Interval]:
    """Each side's r, and the second's less the first's, by leaving out each class and seed."""
    a, b = _means(first), _means(second)
    r_a, r_b = formulas.pearson_where_known(*a), formulas.pearson_where_known(*b)
    if math.isnan(r_b - r_a):
        return r_a, r_b, _interval(math.nan, [])
    parts = [_jackknife(formulas.without_each(*b) - formulas.without_each(*a))]
    by_seed = []
    for tables in first, second:
        seeds = np.flatnonzero(np.isfinite(tables[0] + tables[1]).any(axis=1)).tolist()
        means = [_means(tables, seed) for seed in seeds if len(seeds) > 1]
        by_seed.append(np.array([formulas.pearson_where_known(*each) for each in means]))
    if same_seeds and len(by_seed[0]) == len(by_seed[1]):
        by_seed = [by_seed[1] - by_seed[0]]
    # As with a mean, leaving out classes already shows the noise of single cells. So the seeds
    # widen the interval only where they show more than that.
    parts += [_jackknife(each) for each in by_seed if len(each) and np.isfinite(each).all()]
    return r_a, r_b, _interval(r_b - r_a, parts, less=math.inf)


def pooled_r(models: Sequence[tuple[np.ndarray, np.ndarray, np.ndarray]]) -> Interval:
    """The mean of the models' r on Fisher's scale. Each model gives its classes, x and y.

    A class is left out of all the models at once, since they find the same classes hard.
    """
    classes = np.unique(np.concatenate([own for own, _, _ in models]))
    whole, without_each = [], []
    for own, x, y in models:
        whole.append(r := formulas.pearson(x, y))
        without_each.append(np.full(len(classes), r))
        without_each[-1][np.searchsorted(classes, own)] = formulas.without_each(x, y)
    z, z_without = (
        np.arctanh(np.clip(each, -1 + 1e-12, 1 - 1e-12)).mean(axis=0)
        for each in (whole, without_each)
    )
    value, low, high, p_value = _interval(float(z), [_jackknife(z_without)])
    return Interval(math.tanh(value), math.tanh(low), math.tanh(high), p_value)
