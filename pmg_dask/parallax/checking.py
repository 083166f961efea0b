"""One dataset against one model, with no cluster and no files."""

import warnings
from typing import Any

import numpy as np

from pmg_dask._base.devices import on_own_device
from pmg_dask._base.reference import described
from pmg_dask.parallax.adapters.dispatch import as_points, as_region
from pmg_dask.parallax.matching import match
from pmg_dask.parallax.options import Options
from pmg_dask.parallax.oracle import Oracle
from pmg_dask.parallax.queries import Survey, interrogate
from pmg_dask.parallax.result import Result, rejection


@described(Options)
@on_own_device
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
    """Compare the clusters and holes of some data with those of the region that a model accepts.

    Rows that the model rejects are left out, with a warning.

    Parameters
    ----------
    x : array_like
        One sample per row, of any shape.
    accepts : callable, scikit-learn estimator or torch.nn.Module
        The model: a function from a batch of samples to one True or False each, a fitted outlier
        detector or classifier, or a module that returns logits.
    label : int or str, optional
        For a classifier, the class whose region is checked.
    threshold : float, optional
        A classifier accepts a point where it gives `label` at least this probability. If unset,
        it accepts where it predicts `label`.
    class_names : list of str, optional
        The names of a classifier's numbered classes.
    device : str, optional
        Run a copy of a module there. If unset, it runs where it is.
    {settings}

    Returns
    -------
    Result
        Its ``verdict`` and ``conclusion``, each of the data's ``features`` with its status, the
        scales ``lambda_lo``, ``lambda_sup`` and ``lambda_hi``, and the diagrams. Scales are radii.

    Examples
    --------
    >>> import numpy as np
    >>> from pmg_dask.parallax import check
    >>> angles = np.arange(60) * 2 * np.pi / 60
    >>> x = np.column_stack([np.cos(angles), np.sin(angles)])
    >>> def ring(points):
    ...     return np.linalg.norm(points, axis=1) >= 0.8
    >>> check(x, ring).conclusion
    "The model keeps the data's loop."
    """
    model = dict(label=label, threshold=threshold, class_names=class_names, device=device)
    answers = survey(x, accepts, **model, **settings)
    if len(answers.rejected_rows):
        warnings.warn(f"{rejection(answers)} See `rejected_rows`.", stacklevel=3)
    return match(answers)


@on_own_device
def survey(x: Any, accepts: Any, **arguments: Any) -> Survey:
    """Query a model: the first half of `check`. `match` finishes it, on any machine.

    Parameters
    ----------
    x : array_like
        One sample per row, of any shape.
    accepts : callable, scikit-learn estimator or torch.nn.Module
        The model: a function from a batch of samples to one True or False each, a fitted outlier
        detector or classifier, or a module that returns logits.
    **arguments
        The keywords of `check`.

    Returns
    -------
    Survey
        All that the model said. It pickles to 12 bytes an edge.

    Examples
    --------
    >>> import numpy as np
    >>> from pmg_dask.parallax import survey
    >>> angles = np.arange(60) * 2 * np.pi / 60
    >>> x = np.column_stack([np.cos(angles), np.sin(angles)])
    >>> def ring(points):
    ...     return np.linalg.norm(points, axis=1) >= 0.8
    >>> survey(x, ring).n_samples
    60
    """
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
    region = as_region(accepts, x, label, threshold, class_names, device)
    return points, Oracle(region, shape, options.batch_size), options
