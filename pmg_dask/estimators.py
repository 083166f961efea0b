"""The estimators of intrinsic dimension, in scikit-learn's form."""

import warnings
from typing import Any, ClassVar, Self

from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from pmg_dask.pipeline.cloud import measure

__all__ = ["GRIDE", "MLE", "TLE", "TwoNN"]


class _Dimension(BaseEstimator):
    """The parameters of a subclass are settings of `measure`."""

    _measure: ClassVar[str]

    def fit(self, X: Any, y: Any = None) -> Self:
        """Set ``dimension_``. If the rows have none, it is NaN, and a warning says why."""
        x = validate_data(self, X, dtype=["float64", "float32", "float16"])
        measured = measure(x, [self._measure], **self.get_params())
        self.dimension_ = measured[self._measure]
        for reason in measured.reasons.values():
            warnings.warn(f"{type(self).__name__} is undefined: {reason}", stacklevel=2)
        return self


class _FromNeighbours(_Dimension):
    def __init__(self, k: int | str = 20, *, normalize: bool = False) -> None:
        self.k, self.normalize = k, normalize


class TLE(_FromNeighbours):
    """The tight local estimator of Amsaleg et al., averaged over the rows.

    Parameters
    ----------
    k : int or 'auto', default 20
        Neighbours, from 2 to 256.
    normalize : bool, default False
        Scale each row to length 1 first.

    Examples
    --------
    >>> import numpy as np
    >>> from pmg_dask.estimators import TLE
    >>> round(TLE().fit(np.random.default_rng(0).random((500, 2))).dimension_)
    2
    """

    _measure = "tle"


class MLE(_FromNeighbours):
    """The maximum-likelihood estimator, averaged over the rows. Its parameters are `TLE`'s."""

    _measure = "mle"


class GRIDE(_FromNeighbours):
    """Denti et al.'s estimator, from neighbours k / 2 and k. Its parameters are `TLE`'s."""

    _measure = "gride"


class TwoNN(_Dimension):
    """Facco et al.'s estimator, from the two nearest neighbours. It takes `TLE`'s `normalize`."""

    _measure = "twonn"

    def __init__(self, *, normalize: bool = False) -> None:
        self.normalize = normalize
