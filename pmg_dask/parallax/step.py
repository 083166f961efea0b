"""Parallax as a step of a sweep: queries in a cell's `geometry` task, matching in its `ripser`."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from pmg_dask.measures.settings import Settings
from pmg_dask.measures.steps import Raw, Step, Subject
from pmg_dask.parallax import budget
from pmg_dask.parallax.adapters.dispatch import check_threshold, is_movable
from pmg_dask.parallax.adapters.loading import Source
from pmg_dask.parallax.checking import survey
from pmg_dask.parallax.matching import match
from pmg_dask.parallax.options import Options
from pmg_dask.parallax.queries import TooFewPoints
from pmg_dask.parallax.result import COUNTS, overall

if TYPE_CHECKING:
    import pandas as pd
    import xarray as xr

_VERSION = 1
_PAIRS = 20  # that are saved per cell
_MEASURES = {
    "lambda_ball": "Radius of the largest ball that the model accepts about every point, at most",
    "lambda_sup": "Radius of the shortest edge that leaves the model",
    "lambda_lo": "Radius up to which the model's complex and the data's agree",
    "lambda_hi": "Radius after which a feature must die to be matched",
    "n_features": "Long bars of the class's Rips diagram",
    **{name: f"Features with the status '{status}'" for status, name in COUNTS.items()},
    "n_voids": "Voids witnessed",
    "n_points": "Points that were checked: accepted, distinct, and at most the landmarks",
    "n_rejected": "Points of the class that the model rejects",
    "covering_radius": "The farthest that an accepted point is from a landmark",
    "rejected_fraction": "Share of the edges that leave the model",
}


def sweep_step(
    model: str,
    *,
    weights: str | None = None,
    unpickle: bool = False,
    threshold: float | None = None,
    **settings: Any,
) -> Step:
    """Parallax for every class of every run: pass it among the `measures` of `pmg.sweep`.

    `model` and `weights` are as for `pmg parallax`, and workers must see their files. A cell is
    done again when those files change. `settings` are those of `check`.
    """
    source = Source.parse(dict(model=model, weights=weights, unpickle=unpickle)).absolute()
    options = Options.parse(settings)
    check_threshold(threshold)
    parameters = options.model_dump_json(exclude={"batch_size", "memory_gib"})
    return Step(
        "parallax",
        version=f"{_VERSION} threshold={threshold} {parameters}",
        measures=_MEASURES,
        whole=True,
        of_cloud=partial(_query, source, threshold, options),
        finish=_finish,
        run_key=source.digest,
        cost=partial(_cost, options),
    )


def _cost(options: Options, rows: int, width: int) -> tuple[float, int]:
    """Roughly the seconds on one core, for a small model, and the bytes that one class takes."""
    n = options.points(rows)
    queries = math.comb(n, 2) * options.samples * (3e-7 + 3e-9 * width)
    homology = math.comb(n, 3) * (4e-7 if options.max_dim == 2 else 1e-8)
    return 0.02 + queries + homology, budget.working_bytes(rows, width, options)


def _query(
    source: Source,
    threshold: float | None,
    options: Options,
    x: np.ndarray,
    subject: Subject,
    _: Settings,
) -> Raw:
    loaded = source.load({**subject.axes, "label": subject.label})
    arguments = loaded.arguments(subject.label) | options.model_dump()
    if is_movable(loaded.model):
        arguments["device"] = "cuda" if subject.gpu else "cpu"
    try:
        return {"survey": survey(x, loaded.model, threshold=threshold, **arguments)}
    except TooFewPoints as error:
        return {"undefined": str(error)}


def _finish(raw: Raw) -> Raw:
    result = match(raw["survey"])
    values: Raw = result.scalars()
    if math.isinf(result.lambda_sup):
        values["lambda_sup"] = "infinite, as no edge leaves the model"
    if math.isinf(result.lambda_ball):
        values["lambda_ball"] = "infinite, as no ray leaves the model"
    return values | {
        "linear": result.survey.linear and result.edges_kept == result.edges,
        "details": result.to_dict() | {"pairs": result.leaving(_PAIRS).to_dict("records")},
    }


def verdicts(dataset: xr.Dataset) -> pd.DataFrame:
    """For each run of a sweep, how many classes have each verdict."""
    cells = dataset[["n_samples", *COUNTS.values()]].to_dataframe()
    cells = cells[cells["n_samples"] > 0]
    found = [
        overall(status for status, name in COUNTS.items() if cell[name])
        if cell["n_matched"] >= 0
        else "not checked"
        for cell in cells.to_dict("records")
    ]
    runs = [axis for axis in cells.index.names if axis != "label"]
    table = cells.assign(verdict=found).groupby([*runs, "verdict"], sort=False).size()
    return table.unstack(fill_value=0, sort=False).rename_axis(columns=None).reset_index()
