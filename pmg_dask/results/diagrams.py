"""A sweep's saved persistence diagrams, as one table."""

import numpy as np
import pandas as pd

from pmg_dask._base.files import Location
from pmg_dask.measures.builtin import DIAGRAM, bars_of
from pmg_dask.results.dataset import coordinates
from pmg_dask.results.folder import ResultsFolder


def open_diagrams(out: Location) -> pd.DataFrame:
    """Read the H1 persistence diagrams that a sweep saved.

    Parameters
    ----------
    out : path or URL
        The folder that `sweep` or ``pmg run`` wrote to.

    Returns
    -------
    pandas.DataFrame
        A row for each bar: its cell's axes, its draw, its birth and death, and the diameter.

    Examples
    --------
    >>> import numpy as np
    >>> import pmg_dask as pmg
    >>> rng = np.random.default_rng(0)
    >>> x, labels = rng.normal(size=(300, 16)), np.arange(300) % 6
    >>> predictions = np.where(rng.random(300) < labels / 10, 0, labels)
    >>> _ = pmg.add_run("store.zarr", x, labels, predictions)
    >>> _ = pmg.sweep("store.zarr", "results", measures="holes", progress=False)
    >>> list(pmg.open_diagrams("results"))
    ['model', 'seed', 'label', 'draw', 'birth', 'death', 'diameter']
    """
    return diagrams_table(ResultsFolder(out))


def diagrams_table(folder: ResultsFolder, longest: int | None = None) -> pd.DataFrame:
    """Every bar, or the `longest` of each cell's first draw."""
    plan = folder.plan()
    saved = folder.outcomes(plan, DIAGRAM.name) if DIAGRAM.name in plan.recipe.steps else ()
    entries = [
        (row, number, bars_of(outcome)[:longest].copy(), outcome.values["diameter"])
        for row, draws in saved
        for number, outcome in enumerate(draws[: 1 if longest else None])
        if outcome.status == "done"
    ]
    entries.sort(key=lambda entry: entry[:2])
    rows, numbers, bars, diameters = zip(*entries, strict=True) if entries else [()] * 4
    counts = np.array([len(each) for each in bars], int)
    of_bar = np.repeat(np.array(rows, int), counts)
    births, deaths = np.concatenate([np.empty((0, 2)), *bars]).T
    axes = {
        axis: pd.Categorical.from_codes(at[of_bar], values)
        for axis, (values, at) in coordinates(plan).items()
    }
    return pd.DataFrame(
        axes
        | {"draw": np.repeat(numbers, counts), "birth": births, "death": deaths}
        | {"diameter": np.repeat(diameters, counts)}
    )
