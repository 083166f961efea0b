"""One correlation for all the models of a study."""

from typing import Any

import pandas as pd
import xarray as xr

from pmg_dask.analysis.final_runs import leads
from pmg_dask.analysis.groups import Group, groups, measure_names, with_selected_axes
from pmg_dask.analysis.resampling import pooled_r

_COLUMNS = ["measure", "pearson_r", "ci_low", "ci_high", "p_value", "n_models", "n_classes"]


def pooled_correlations(dataset: xr.Dataset) -> pd.DataFrame:
    """Pool each measure's correlation with accuracy over the models of each dataset.

    Models find the same classes hard, so they are no replications. The interval therefore comes
    from resampling classes. Each model counts once, at its last layer and epoch, and one whose
    layers have no known order is left out.

    Parameters
    ----------
    dataset : xarray.Dataset
        Results from `analyze`, `sweep` or `open_results`.

    Returns
    -------
    pandas.DataFrame
        A row for each measure that has an r in any model: ``pearson_r``, its 95% interval
        ``ci_low`` to ``ci_high``, ``p_value``, ``n_models`` and ``n_classes``.

    Examples
    --------
    >>> import numpy as np
    >>> import pmg_dask as pmg
    >>> labels = np.arange(1200) % 20
    >>> x = np.random.default_rng(0).normal(size=(1200, 24)) * (np.arange(24) < 3 + labels[:, None])
    >>> results = pmg.analyze(x, labels, accuracy=np.linspace(0.9, 0.5, 20), measures="tle")
    >>> bool(pmg.pooled_correlations(results).ci_high.item() < 0)
    True
    """
    everyone = groups(dataset := with_selected_axes(dataset))
    by_dataset: dict[Any, list[Group]] = {}
    for group in (everyone[each.groups[0]] for each in leads(everyone) if not each.unordered):
        by_dataset.setdefault(group.axes.get("dataset"), []).append(group)
    rows = []
    for name, models in by_dataset.items():
        for measure in measure_names(dataset):
            pairs = [group.pairs(measure) for group in models if group.covers(measure)]
            if pairs := [each for each in pairs if not each.obstacle()]:
                classes = len({c for each in pairs for c in each.classes.tolist()})
                rows.append([name, measure, *pooled_r(pairs), len(pairs), classes])
    frame = pd.DataFrame(rows, columns=["dataset", *_COLUMNS])
    return frame if "dataset" in dataset.dims else frame[_COLUMNS]
