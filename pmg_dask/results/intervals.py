"""A standard error and a 95% interval for each class's value of each measure."""

from collections.abc import Sequence

import numpy as np
import xarray as xr

from pmg_dask.results.dataset import on_axes
from pmg_dask.results.tally import Tally


def with_intervals(dataset: xr.Dataset, tally: Tally, halves: Sequence[Tally]) -> xr.Dataset:
    """Add `tle_se`, `tle_low` and `tle_high`, and likewise for the other measures."""
    sizes = np.array([cell.n_samples for cell in tally.cells])
    columns, meanings = {}, {}
    for name in tally.plan.recipe.meanings:
        values = tally.values[name]
        with np.errstate(all="ignore"):  # where a value is undefined
            if halves and name in halves[0].values:
                errors, freedom = _from_halves(tally, name, halves)
            else:
                errors = tally.figures[f"{name}_se"]
                freedom = tally.figures["n_asked"] - 1 if name == "purity" else sizes - 1
            low, high = _ends(name, values, errors, freedom)
        for ending, meaning, column in [
            ("se", "Standard error of", errors),
            ("low", "Lower end of the 95% interval of", low),
            ("high", "Upper end of the 95% interval of", high),
        ]:
            columns[f"{name}_{ending}"] = np.where(np.isnan(values), np.nan, column)
            meanings[f"{name}_{ending}"] = f"{meaning} {name}"
    return dataset.assign(on_axes(tally.plan, columns, meanings))


def _from_halves(tally: Tally, name: str, halves: Sequence[Tally]) -> tuple[np.ndarray, np.ndarray]:
    """Standard errors, and how many splits each rests on.

    Two halves are independent samples, so half their squared difference is the variance at half
    the size. Twice the points halve that, relative to the value, which itself may grow with them:
    a count of holes does. So the errors are scaled by any such growth, over each run's classes.
    """
    values = np.array([half.values[name] for half in halves])
    squares = (values[::2] - values[1::2]) ** 2
    splits = np.isfinite(squares).sum(axis=0)
    errors = np.sqrt(np.nansum(squares, axis=0) / (4 * splits))
    known = (splits > 1) & np.isfinite(tally.values[name])
    runs = np.array([cell.run for cell in tally.cells])
    of_halves = np.nansum(np.abs(values), axis=0) / np.isfinite(values).sum(axis=0)
    whole, half = (
        np.bincount(runs, np.where(known, x, 0)) for x in (np.abs(tally.values[name]), of_halves)
    )
    growth = np.maximum(np.where(half > 0, whole / half, 1), 1)
    if (
        name == "participation_ratio"
    ):  # it is 1 / (1 / D + 1 / (freedom + 1)), and the noise is in 1 / D
        growth **= 2
    return np.where(known, errors * growth[runs], np.nan), splits


def _ends(
    name: str, values: np.ndarray, errors: np.ndarray, freedom: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A few rows hold most of a class's loss, and of its impurity, so those reach further up."""
    from scipy.special import stdtrit

    if name == "loss":  # in effect, it rests on only so many rows
        freedom = np.fmin(freedom, 1 + (values / errors) ** 2 / 2)
    reach = stdtrit(freedom, 0.975) * errors
    if name == "loss":
        factor = np.exp(np.where(values > 0, reach / values, 0))
        return values / factor, values * factor
    if name == "purity":  # Wilson's interval, with as many rows as give this error
        variance = values * (1 - values)
        weight = np.where(variance > 0, reach**2 / variance, 1 / (freedom + 1))
        middle = (values + weight / 2) / (1 + weight)
        half = np.sqrt(weight * variance + weight**2 / 4) / (1 + weight)
        return middle - half, middle + half
    return values - reach, values + reach
