"""One dataset against one model, with no cluster and no files."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from pmg_dask.parallax.adapters.dispatch import as_model, as_points
from pmg_dask.parallax.matching import match
from pmg_dask.parallax.options import Options
from pmg_dask.parallax.oracle import Oracle
from pmg_dask.parallax.queries import Survey, interrogate
from pmg_dask.parallax.result import Result, rejection


def check(
    x: Any,
    accepts: Any,
    *,
    label: Any = None,
    threshold: float | None = None,
    class_names: Any = None,
    device: str | None = None,
    **settings: Any,
) -> Result:
    """Compare the clusters and holes of `x` with those of the region that a model accepts.

    `x` has one sample per row, of any shape. `accepts` is one of:

    - a function from a batch of samples to one True or False each;
    - a fitted scikit-learn outlier detector;
    - a fitted scikit-learn classifier, or a torch module that returns logits. It accepts where it
      predicts `label`, or with a `threshold`, where it gives `label` at least that probability.
      `class_names` names numbered classes. A module runs where it is, or as a copy on `device`.

    Rows that the model rejects are left out, with a warning. `settings` are those of
    docs/parallax.md, such as `cutoff`, `landmarks`, `max_dim` and `path`.
    """
    model = dict(label=label, threshold=threshold, class_names=class_names, device=device)
    found = survey(x, accepts, **model, **settings)
    if len(found.rejected_rows):
        warnings.warn(f"{rejection(found)} See `rejected_rows`.", stacklevel=2)
    return match(found)


def survey(x: Any, accepts: Any, **arguments: Any) -> Survey:
    """The half of `check` that queries the model. `match` finishes it, on any machine."""
    return interrogate(*prepare(x, accepts, **arguments))


def prepare(
    x: Any,
    accepts: Any,
    *,
    label: Any = None,
    threshold: float | None = None,
    class_names: Any = None,
    device: str | None = None,
    **settings: Any,
) -> tuple[np.ndarray, Oracle, Options]:
    options = Options.parse(settings)
    points, shape = as_points(x)
    model = as_model(accepts, x, label, threshold, class_names, device)
    return points, Oracle(model, shape, options.batch_size), options
