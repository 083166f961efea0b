"""What a measure adds to simpler ones, which are held fixed as controls."""

import math
from collections.abc import Iterable, Sequence

import numpy as np
import xarray as xr

from pmg_dask._base.validation import split_names, unknown
from pmg_dask.analysis import formulas
from pmg_dask.analysis.groups import LOG_SIZE, Group, Pairs
from pmg_dask.measures import builtin

BASELINES = (*builtin.BASELINES, LOG_SIZE)

type Names = str | Iterable[str] | None


def chosen_variables(dataset: xr.Dataset, kind: str, names: str | Iterable[str]) -> list[str]:
    """The names that a user gave, each of which must be a numeric variable of the results."""
    known = [str(name) for name, array in dataset.items() if array.dtype.kind in "fiu"]
    known = [name for name in [*known, LOG_SIZE] if name != "accuracy"]
    chosen = list(dict.fromkeys(split_names(names) if isinstance(names, str) else names))
    for name in chosen:
        if name not in known:
            raise unknown(kind, name, known)
    return chosen


def chosen_controls(dataset: xr.Dataset, controls: Names) -> list[str]:
    return list(BASELINES) if controls is None else chosen_variables(dataset, "control", controls)


def usable_controls(group: Group, controls: Sequence[str]) -> list[str]:
    """A control that most classes lack would leave too few classes to say anything of."""
    return [name for name in controls if group.covers(name) and not group.pairs(name).obstacle()]


def partial_correlation(
    group: Group, measure: str, controls: Sequence[str]
) -> tuple[float, float, float]:
    """r with the controls held fixed, and its 95% interval. They are NaN if there is none."""
    pairs, *others = _shared(group, [measure, *controls])
    left = len(pairs.classes) - len(controls)
    if not controls or left < formulas.LEAST:
        return math.nan, math.nan, math.nan
    r = formulas.partial(pairs.values, pairs.accuracies, [each.values for each in others])
    return r, *formulas.interval(r, left)


def explained_variance(
    group: Group, measures: Sequence[str], controls: Sequence[str]
) -> tuple[float, float]:
    """The cross-validated R² of accuracy from the controls, and what the measures add to it.

    With fewer than two classes for each coefficient, both would be noise, and are NaN.
    """
    if not measures or not controls:
        return math.nan, math.nan
    everything = _shared(group, [*controls, *measures])
    accuracy, values = everything[0].accuracies, [each.values for each in everything]
    if len(accuracy) < 2 * (len(values) + 1):
        return math.nan, math.nan
    simple = formulas.leave_one_out_r2(accuracy, values[: len(controls)])
    return simple, formulas.leave_one_out_r2(accuracy, values) - simple


def _shared(group: Group, names: Sequence[str]) -> list[Pairs]:
    """The pairs of several measures, among the classes that have them all."""
    pairs = [group.pairs(name) for name in names]
    uses = np.bincount(np.concatenate([each.classes for each in pairs]))
    return [each.among(np.flatnonzero(uses == len(pairs))) for each in pairs]
