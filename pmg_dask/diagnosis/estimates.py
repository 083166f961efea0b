"""Each class's accuracy from a few held-out labels, helped by the forecast.

The true accuracies follow a beta distribution about a logistic curve in the forecast, and the
counts are binomial. Neither the curve nor the scatter about it is known, and both widen the
intervals.
"""

from typing import NamedTuple

import numpy as np

# The scatter about the curve, as a share of the most that an accuracy can vary. A few labels
# cannot tell a small scatter from none, and no forecast is perfect, so it has a floor.
_SCATTERS = np.geomspace(0.09, 0.8, 24)
# Of the curve's level and slope. Until the labels say otherwise, more risk means less accuracy.
_PRIOR_MEAN, _PRIOR_PRECISION = np.array([0, -0.5]), np.diag([1 / 3**2, 1])


class Estimates(NamedTuple):
    """For each class, with a 95% interval."""

    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray


def estimate(right: np.ndarray, total: np.ndarray, risk: np.ndarray | None) -> Estimates:
    """A class without labels, or without a risk, has what the others imply."""
    from scipy.special import betaincinv, betaln

    design = np.column_stack([np.ones(len(total)), _standardised(risk, total > 0)])
    evidence, means, variances = [], [], []
    for scatter in _SCATTERS:
        curve, precision = _fit(design, right, total, scatter**2)
        slope = curve * (1 - curve)
        unsure = slope**2 * np.einsum("ij,ji->i", design, np.linalg.solve(precision, design.T))
        strength = 1 / scatter**2 - 1  # the labels that the curve is worth
        a, b = curve * strength, (1 - curve) * strength
        likelihood = (betaln(a + right, b + total - right) - betaln(a, b)).sum()
        prior = np.log(scatter / (1 + (scatter / 0.25) ** 2))  # half-Cauchy, on this grid
        evidence.append(likelihood - np.linalg.slogdet(precision)[1] / 2 + prior)
        mean = (a + right) / (strength + total)
        means.append(mean)
        own = mean * (1 - mean) / (strength + total + 1)
        variances.append(own + unsure * (strength / (strength + total)) ** 2)
    weights = np.exp(evidence - np.max(evidence))
    weights /= weights.sum()
    mean = weights @ means
    variance = weights @ (np.array(variances) + (means - mean) ** 2)
    size = np.maximum(mean * (1 - mean) / variance - 1, 0.1)
    low, high = (betaincinv(mean * size, (1 - mean) * size, q) for q in (0.025, 0.975))
    # A class may have no error at all, or nothing else, which no beta's quantile reaches.
    low = np.where((right == 0) & (low < 0.005), 0, low)
    high = np.where((right == total) & (high > 0.995), 1, high)
    return Estimates(mean, np.minimum(low, mean), np.maximum(high, mean))


def _standardised(risk: np.ndarray | None, counted: np.ndarray) -> np.ndarray:
    if risk is None or not (known := np.isfinite(risk) & counted).any():
        return np.zeros(len(counted))
    x = np.arcsin(np.sqrt(np.clip(risk, 0, 1)))
    return np.nan_to_num((x - x[known].mean()) / (x[known].std() or np.inf))


def _fit(
    design: np.ndarray, right: np.ndarray, total: np.ndarray, correlation: float
) -> tuple[np.ndarray, np.ndarray]:
    """The curve's value for each class, and the precision of its coefficients, by Newton's way."""
    worth = total / (1 + np.maximum(total - 1, 0) * correlation)
    share, coefficients = right / np.maximum(total, 1), np.zeros(2)
    for _ in range(50):
        curve = np.clip(1 / (1 + np.exp(-design @ coefficients)), 1e-6, 1 - 1e-6)
        precision = design.T * (worth * curve * (1 - curve)) @ design + _PRIOR_PRECISION
        gradient = design.T @ (worth * (share - curve)) - _PRIOR_PRECISION @ (
            coefficients - _PRIOR_MEAN
        )
        step = np.linalg.solve(precision, gradient)
        coefficients += step / max(1, np.abs(step).max())
        if np.abs(step).max() < 1e-8:
            break
    return curve, precision
