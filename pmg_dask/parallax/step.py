"""Parallax as a step of a sweep: queries in a cell's `geometry` task, matching in its `ripser`."""

import math
from functools import partial
from typing import Any

import numpy as np

from pmg_dask._base.reference import described
from pmg_dask.measures.outcome import Outcome, Unfinished
from pmg_dask.measures.settings import Settings
from pmg_dask.measures.steps import CloudInfo, Cost, PerCloud, Sees, Step
from pmg_dask.parallax import budget
from pmg_dask.parallax.adapters.dispatch import check_threshold, is_movable
from pmg_dask.parallax.adapters.loading import ModelReference
from pmg_dask.parallax.checking import survey
from pmg_dask.parallax.matching import match
from pmg_dask.parallax.options import Options
from pmg_dask.parallax.queries import Survey, TooFewPoints
from pmg_dask.parallax.result import COUNTS

STEP_NAME = "parallax"
_VERSION = 2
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
    "n_outliers": "Points that lie far apart, and are too few to be a cluster",
    "covering_radius": "The farthest that an accepted point is from a landmark",
    "rejected_fraction": "Share of the edges that leave the model",
}


@described(Options)
def sweep_step(
    model: str,
    *,
    weights: str | None = None,
    unpickle: bool = False,
    threshold: float | None = None,
    **settings: Any,
) -> Step:
    """Make parallax a measure, to pass among the `measures` of `pmg_dask.sweep`.

    Parameters
    ----------
    model : str
        ``FILE.py:NAME``, ``MODULE:NAME``, a linear head's ``.npz``, or a pickle. A path may hold a
        run's axes and the label in braces. Workers must see the files, and a cell is done again
        when they, or local modules that they import, change.
    weights : str, optional
        A file to pass to the model's factory.
    unpickle : bool, default False
        Trust a pickled model to run code.
    threshold : float, optional
        As for `check`.
    {settings}

    Returns
    -------
    Step
        It gives each cell's scales, and its features counted by status.

    Examples
    --------
    >>> from pathlib import Path
    >>> import numpy as np
    >>> import pmg_dask as pmg
    >>> _ = Path("ring.py").write_text("def accepts(x): return (x**2).sum(axis=1) >= 0.64")
    >>> angles = np.arange(60) * 2 * np.pi / 60
    >>> x = np.column_stack([np.cos(angles), np.sin(angles)])
    >>> pmg.measure(x, [pmg.parallax.sweep_step("ring.py:accepts")])["n_matched"]
    1.0
    """
    reference = ModelReference.parse(
        dict(model=model, weights=weights, unpickle=unpickle)
    ).absolute()
    options = Options.parse(settings)
    check_threshold(threshold)
    parameters = options.model_dump_json(exclude={"batch_size", "memory_gib"})
    return PerCloud(
        name=STEP_NAME,
        version=f"{_VERSION} threshold={threshold} {parameters}",
        measures=_MEASURES,
        uses_gpu=True,
        sees=Sees.STORED,
        function=partial(_query, reference, threshold, options),
        finish=_finish,
        run_key=reference.digest,
        cost=partial(_cost, options),
    )


def _cost(options: Options, rows: int, width: int) -> Cost:
    """Roughly the seconds on one core, for a small model, and the bytes that one class takes."""
    n = options.points(rows)
    queries = math.comb(n, 2) * options.samples * (3e-7 + 3e-9 * width)
    homology = math.comb(n, 3) * (4e-7 if options.max_dim == 2 else 1e-8)
    return Cost(0.02 + queries + homology, budget.working_bytes(rows, width, options))


def _query(
    reference: ModelReference,
    threshold: float | None,
    options: Options,
    x: np.ndarray,
    info: CloudInfo,
    _: Settings,
) -> Outcome | Unfinished:
    loaded = reference.load({**info.axes, "label": info.label})
    arguments = loaded.arguments(info.label) | options.model_dump()
    if is_movable(loaded.model):
        arguments["device"] = "cuda" if info.gpu else "cpu"
    try:
        return Unfinished(survey(x, loaded.model, threshold=threshold, **arguments))
    except TooFewPoints as error:
        return Outcome.undefined(str(error))


def _finish(answers: Survey) -> Outcome:
    result = match(answers)
    values, reasons = result.scalars(), {}
    for name, probe in ("lambda_sup", "edge"), ("lambda_ball", "ray"):
        if math.isinf(values[name]):
            del values[name]
            reasons[name] = f"infinite, as no {probe} leaves the model"
    data = {
        "linear": answers.linear and result.edges_kept == result.edges,
        "details": result.to_dict() | {"pairs": result.leaving(_PAIRS).to_dict("records")},
    }
    return Outcome(values, reasons, data)
