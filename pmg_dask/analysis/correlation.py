"""Correlating each measure with accuracy, across classes."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from pmg_dask._base.grid import spread
from pmg_dask.analysis import formulas
from pmg_dask.analysis.controls import (
    Names,
    chosen_controls,
    chosen_variables,
    partial_correlation,
    usable_controls,
)
from pmg_dask.analysis.groups import LOG_SIZE, Group, Pairs, group_axes, groups, measure_names

PERMUTATIONS = 9_999

_NO_STATISTICS: dict[str, Any] = {
    **dict.fromkeys(["pearson_r", "ci_low", "ci_high", "p_value"], np.nan),
    **dict.fromkeys(["n_classes", "n_left_out"], 0),
    **dict.fromkeys(["p_holm", "spearman_rho", "seed_r_low", "seed_r_high"], np.nan),
    **dict.fromkeys(["partial_r", "partial_ci_low", "partial_ci_high"], np.nan),
    **dict.fromkeys(["accuracy_from", "note"], ""),
    "controls": (),
    "decided_by": "",
    **dict.fromkeys(["r_without", "null_r", "reliability"], np.nan),
}


def correlate(
    dataset: xr.Dataset,
    *,
    measures: Names = None,
    controls: Names = None,
    permutations: int = PERMUTATIONS,
    random_seed: int = 0,
) -> xr.Dataset:
    """Correlate each measure with accuracy across classes, after averaging both over seeds.

    Parameters
    ----------
    dataset : xarray.Dataset
        Results from `analyze`, `sweep` or `open_results`.
    measures : str or list of str, optional
        The variables to correlate, which may be ones that you added. If unset, the measures.
    controls : str or list of str, optional
        The variables that ``partial_r`` holds fixed. If unset, all the baselines.
    permutations : int, default 9999
        Shuffles for each p-value. With 0 there are no p-values.
    random_seed : int, default 0
        The seed of the shuffles.

    Returns
    -------
    xarray.Dataset
        Over ``measure``, ``model`` and any other axes: ``pearson_r`` with its 95% interval
        ``ci_low`` to ``ci_high``, ``p_value``, ``p_holm``, ``spearman_rho``, ``partial_r`` and
        ``n_classes``, among others. Where there is no r, ``note`` says why. Results with
        ``intervals=True`` give each measure's ``reliability``. Where class sizes differ,
        ``log_class_size`` is among the measures.

    Examples
    --------
    >>> import numpy as np
    >>> import pmg_dask as pmg
    >>> rng = np.random.default_rng(0)
    >>> x, labels = rng.normal(size=(300, 16)), np.arange(300) % 6
    >>> predictions = np.where(rng.random(300) < labels / 10, 0, labels)
    >>> results = pmg.analyze(x, labels, predictions, measures="tle")
    >>> pmg.correlate(results).n_classes.item()
    6
    """
    correlations = Correlations(dataset, measures, controls, permutations, random_seed)
    coords = {axis: dataset[axis].values for axis in correlations.axes}
    coords["measure"] = np.array(correlations.measures, object)
    table = for_users(correlations.table())
    index = {axis: pd.Index(values).get_indexer(table[axis]) for axis, values in coords.items()}
    columns = {
        name: table[name].to_numpy(type(blank) if isinstance(blank, int | float) else object)
        for name, blank in _NO_STATISTICS.items()
    }
    return spread(coords, index, columns)


def for_users(table: pd.DataFrame) -> pd.DataFrame:
    """Statistics without their groups' numbers, and with the controls as text."""
    return table.drop(columns="number").assign(controls=table["controls"].map(" ".join))


class Correlations:
    """A Dataset's groups, and each one's statistics, which are worked out when first asked for."""

    def __init__(
        self,
        dataset: xr.Dataset,
        measures: Names = None,
        controls: Names = None,
        permutations: int = PERMUTATIONS,
        random_seed: int = 0,
    ) -> None:
        asked = [] if measures is None else chosen_variables(dataset, "measure", measures)
        self.controls, self.permutations = chosen_controls(dataset, controls), permutations
        self.groups = groups(dataset, also=[*asked, *self.controls])
        sizes = [LOG_SIZE] if any(group.unequal for group in self.groups) else []
        self.measures = asked or measure_names(dataset) + sizes
        self.axes = group_axes(dataset)
        self.labels = list(map(str, dataset["label"].values.ravel()))
        self._shuffles = formulas.Shuffles(permutations, random_seed)
        self._known: dict[int, dict[str, dict[str, Any]]] = {}

    def table(self) -> pd.DataFrame:
        """A row per group and measure. `number` is the group's position."""
        rows = [
            group.axes | {"number": number, "measure": measure} | row
            for number, group in enumerate(self.groups)
            for measure, row in self.of(number).items()
        ]
        return pd.DataFrame(rows, columns=[*self.axes, "number", "measure", *_NO_STATISTICS])

    def of(self, number: int) -> dict[str, dict[str, Any]]:
        """One group's statistics, by measure."""
        if number not in self._known:
            group = self.groups[number]
            controls = usable_controls(group, self.controls)
            rows = {
                name: _NO_STATISTICS | self._row(group, name, controls) for name in self.measures
            }
            if self.permutations:
                self._test(group, {name: row for name, row in rows.items() if not row["note"]})
            self._known[number] = rows
        return self._known[number]

    def _row(self, group: Group, measure: str, controls: list[str]) -> dict[str, Any]:
        row: dict[str, Any] = {"accuracy_from": group.accuracy_from}
        if measure not in group.values:
            note = group.no_accuracy or "the classes are of about one size"
            return row | {"n_left_out": len(group.classes), "note": note}
        pairs = group.pairs(measure)
        n = len(pairs.classes)
        row |= {"n_classes": n, "n_left_out": len(group.classes) - n}
        row["reliability"] = group.reliability(measure)
        if note := group.no_accuracy or pairs.obstacle():
            return row | {"note": note}
        row["pearson_r"] = r = pairs.pearson()
        row["ci_low"], row["ci_high"] = formulas.interval(r, n)
        row["spearman_rho"] = formulas.spearman(pairs.values, pairs.accuracies)
        by_seed = [each.pearson() for each in group.pairs_by_seed(measure) if not each.obstacle()]
        if len(by_seed) > 1:
            row["seed_r_low"], row["seed_r_high"] = min(by_seed), max(by_seed)
        others = [name for name in controls if name != measure]
        partial = partial_correlation(group, measure, others)
        row["partial_r"], row["partial_ci_low"], row["partial_ci_high"] = partial
        row["controls"] = tuple(others)
        if usable_controls(group, [null := f"null_{measure}"]):
            row["null_r"] = group.pairs(null).pearson()
        return row | self._deciding_class(pairs, r)

    def _deciding_class(self, pairs: Pairs, r: float) -> dict[str, Any]:
        """The class that moves r most, if it moves it more than one class ordinarily can."""
        without = formulas.without_each(pairs.values, pairs.accuracies)
        changes = np.abs(np.nan_to_num(without) - r)
        most = int(changes.argmax())
        if changes[most] <= max(0.05, 5 / len(changes)) and not np.isnan(without[most]):
            return {}
        return {"decided_by": self.labels[pairs.classes[most]], "r_without": without[most]}

    def _test(self, group: Group, rows: dict[str, dict[str, Any]]) -> None:
        """Fill in the p-values. Measures with the same accuracies share their shuffles."""
        alike: dict[bytes, list[str]] = {}
        for name in rows:
            alike.setdefault(group.pairs(name).accuracies.tobytes(), []).append(name)
        for names in alike.values():
            values = [group.pairs(name).values for name in names]
            p_values = self._shuffles.p_values(values, group.pairs(names[0]).accuracies)
            for name, p in zip(names, p_values, strict=True):
                rows[name]["p_value"] = p
        corrected = formulas.holm([row["p_value"] for row in rows.values()])
        for row, p in zip(rows.values(), corrected, strict=True):
            row["p_holm"] = p
