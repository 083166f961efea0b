"""Intrinsic dimension from the ratio of two neighbours' distances. Both are NaN if none differs."""

import math

import numpy as np


def twonn(log_ratios: np.ndarray) -> float:
    """Facco et al. (2017), from the logarithm of each point's second distance over its first.

    It is the slope through the origin of −log(1 − F) on those, without the largest tenth.
    """
    n = len(log_ratios)
    x = np.sort(log_ratios)[: int(0.9 * n)]
    y = -np.log(1 - np.arange(1, len(x) + 1) / n)
    return float(x @ y / (x @ x)) if x.any() else math.nan


def gride(log_ratios: np.ndarray, inner: int) -> float:
    """Denti et al. (2022), from the distance to neighbour 2 × `inner` over that to `inner`.

    It is where the likelihood's slope, which falls with the dimension, is zero.
    """
    logs = log_ratios[log_ratios > 0]  # a tie has no likelihood
    if 2 * len(logs) < len(log_ratios):
        return math.nan
    low, high = 1e-3, 1e7
    for _ in range(45):
        d = math.sqrt(low * high)
        terms = (inner - 1) * logs / -np.expm1(-d * logs) - (2 * inner - 1) * logs
        low, high = (d, high) if len(logs) / d + terms.sum() > 0 else (low, d)
    return math.sqrt(low * high)
