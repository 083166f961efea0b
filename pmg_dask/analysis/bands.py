"""Where class sizes differ: the results by head, middle and tail."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from pmg_dask.analysis import formulas
from pmg_dask.analysis.groups import Group, mean_over_seeds

BANDS = ("head", "middle", "tail")


def band_rows(group: Group, measures: Sequence[str]) -> list[dict[str, Any]]:
    """A row per band and measure. A band is a third of the classes, and equal sizes share one."""
    if not group.unequal:
        return []
    sizes = group.class_sizes
    thirds = (3 * formulas.ranks(-sizes) / len(sizes)).astype(int)
    accuracy = pd.Series(mean_over_seeds(group.accuracy, np.isfinite(group.accuracy)))
    rows = []
    for third in np.unique(thirds):
        classes, band_sizes = group.classes[thirds == third], sizes[thirds == third]
        about = group.axes | {
            "band": BANDS[third],
            "classes": len(classes),
            "least_rows": round(band_sizes.min()),
            "most_rows": round(band_sizes.max()),
            "accuracy": accuracy[classes].mean(),
        }
        for measure in measures:
            pairs = group.pairs(measure).among(classes)
            note = group.no_accuracy or pairs.obstacle()
            r = np.nan if note else pairs.pearson()
            low, high = (np.nan, np.nan) if note else formulas.interval(r, len(pairs.classes))
            statistics = {"pearson_r": r, "ci_low": low, "ci_high": high}
            rows.append(
                about
                | {"measure": measure}
                | statistics
                | {"n_classes": len(pairs.classes), "note": note}
            )
    return rows
