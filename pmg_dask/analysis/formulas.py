"""Correlations and their uncertainty.

These restate `scipy.stats`, which takes half a second to import and cannot share one set of
permutations among measures. The tests hold them to it.
"""

import math
from collections.abc import Sequence

import numpy as np

LEAST = 4
"""Fisher's interval needs this many points."""

_NORMAL_975 = 1.959963984540054


def is_constant(x: np.ndarray) -> bool:
    return bool(np.ptp(x) <= 1e-12 * np.abs(x).max())


def _unit(x: np.ndarray) -> np.ndarray:
    x = x - x.mean()
    x /= np.abs(x).max()
    return x / math.sqrt(x @ x)


def pearson(x: np.ndarray, y: np.ndarray) -> float:
    return max(-1.0, min(1.0, float(_unit(x) @ _unit(y))))


def pearson_where_known(x: np.ndarray, y: np.ndarray) -> float:
    """Of the points at which both are finite, or NaN if those give none."""
    known = np.isfinite(x + y)
    x, y = x[known], y[known]
    return math.nan if len(x) < LEAST or is_constant(x) or is_constant(y) else pearson(x, y)


def ranks(values: np.ndarray) -> np.ndarray:
    """From ½ up, with ties sharing their mean."""
    # Averages over seeds that are equal in theory may differ in their last bits.
    tied = np.round(values / np.abs(values).max(), 12)
    _, where, counts = np.unique(tied, return_inverse=True, return_counts=True)
    return (np.cumsum(counts) - counts / 2)[where]


def spearman(x: np.ndarray, y: np.ndarray) -> float:
    return pearson(ranks(x), ranks(y))


def without_each(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Pearson's r with each point left out in turn; NaN where the rest is constant."""
    x, y, share = _unit(x), _unit(y), len(x) / (len(x) - 1)
    spreads = (1 - share * x**2) * (1 - share * y**2)
    return (x @ y - share * x * y) / np.sqrt(np.where(spreads > 1e-12, spreads, np.nan))


def leave_one_out_r2(y: np.ndarray, given: Sequence[np.ndarray]) -> float:
    """The R² of a linear fit on `given`, each point being predicted from all the others."""
    if is_constant(y):
        return math.nan
    design = _design(len(y), given)
    inverse = np.linalg.pinv(design)
    leverages = np.einsum("ij,ji->i", design, inverse)
    errors = (y - design @ (inverse @ y)) / np.maximum(1 - leverages, 1e-9)
    return float(1 - errors @ errors / (len(y) * y.var()))


def _design(n: int, given: Sequence[np.ndarray]) -> np.ndarray:
    return np.column_stack([np.ones(n), *(_unit(each) for each in given if not is_constant(each))])


def partial(x: np.ndarray, y: np.ndarray, given: Sequence[np.ndarray]) -> float:
    """The correlation of what is left of x and y after a linear fit on `given`."""
    if is_constant(x) or is_constant(y):
        return math.nan
    both, design = np.column_stack([_unit(x), _unit(y)]), _design(len(x), given)
    rest = both - design @ np.linalg.lstsq(design, both)[0]
    return pearson(*rest.T) if np.linalg.norm(rest, axis=0).min() > 1e-9 else math.nan


def interval(r: float, n: int) -> tuple[float, float]:
    """Fisher's 95% interval."""
    if abs(r) == 1:
        return r, r
    half = _NORMAL_975 / math.sqrt(n - 3)
    return math.tanh(math.atanh(r) - half), math.tanh(math.atanh(r) + half)


def fisher_p(r: float, n: int) -> float:
    """The two-sided p-value that goes with Fisher's interval."""
    return 0 if abs(r) == 1 else math.erfc(abs(math.atanh(r)) * math.sqrt((n - 3) / 2))


def holm(p_values: Sequence[float]) -> np.ndarray:
    order = np.argsort(p_values)
    scaled = np.array(p_values, float)[order] * np.arange(len(order), 0, -1)
    return np.maximum.accumulate(scaled).clip(0, 1)[np.argsort(order)]


class Shuffles:
    """Seeded permutations, drawn once for each number of classes in a row."""

    def __init__(self, count: int, seed: int) -> None:
        self.count, self._seed = count, seed
        self._orders = np.empty((0, 0), np.uint8)

    def p_values(self, xs: Sequence[np.ndarray], y: np.ndarray) -> np.ndarray:
        """For each of `xs`, how often shuffling `y` gives an |r| as large as the observed one."""
        n = len(y)
        if self._orders.shape[1] != n:
            self._orders = np.tile(np.arange(n, dtype=np.min_scalar_type(n)), (self.count, 1))
            np.random.default_rng(self._seed).permuted(self._orders, axis=1, out=self._orders)
        x, y = np.column_stack([_unit(each) for each in xs]), _unit(y)
        observed = np.abs(y @ x) - 1e-12
        extreme = np.ones(len(xs))
        step = max(1, 2**16 // n)
        for start in range(0, self.count, step):
            extreme += (np.abs(y.take(self._orders[start : start + step]) @ x) >= observed).sum(0)
        return extreme / (self.count + 1)
