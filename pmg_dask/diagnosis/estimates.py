"""Each class's accuracy from a few held-out labels, helped by the forecast.

The true accuracies follow a beta distribution about a logistic curve in the forecast, and the
counts are binomial. Neither the curve nor the scatter about it is known, and both widen the
intervals. A few classes are exceptions, which may have any accuracy whatever the forecast says.
"""

from typing import NamedTuple

import numpy as np

# The scatter about the curve, as a share of the most that an accuracy can vary. A few labels
# cannot tell a small scatter from none, and no forecast is perfect, so it has a floor.
_SCATTERS = np.geomspace(0.09, 0.8, 24)
# Of the curve's level and slope. Until the labels say otherwise, more risk means less accuracy.
_PRIOR_MEAN, _PRIOR_PRECISION = np.array([0, -0.5]), np.diag([1 / 3**2, 1])
_EXCEPTIONS = 0.02  # the share of classes that is expected to be
_FAR_BELOW = 0.25


class Estimates(NamedTuple):
    """For each class, with a 95% interval."""

    mean: np.ndarray
    low: np.ndarray
    high: np.ndarray
    is_surprise: np.ndarray  # whether its whole interval is far below what its risk implies


class _Fit(NamedTuple):
    """For one scatter. The mean and variance are those of a class that is no exception."""

    evidence: float
    curve: np.ndarray
    is_regular: np.ndarray  # as a probability
    mean: np.ndarray
    variance: np.ndarray


def estimate(right: np.ndarray, total: np.ndarray, risk: np.ndarray | None) -> Estimates:
    """A class without labels, or without a risk, has what the others imply."""
    from scipy.special import betainc

    design = np.column_stack([np.ones(len(total)), _standardised(risk, total > 0)])
    fits = [_with_scatter(design, right, total, scatter) for scatter in _SCATTERS]
    evidence, curves, is_regular, means, variances = map(np.array, zip(*fits, strict=True))
    weights = np.exp(evidence - evidence.max())[:, None] * (is_regular + 1e-100)
    regular = weights.sum(axis=0) / np.exp(evidence - evidence.max()).sum()
    usual = np.average(means, 0, weights)
    variance = np.average(variances + (means - usual) ** 2, 0, weights)
    size = np.maximum(usual * (1 - usual) / variance - 1, 0.1)
    alone = (right + 1) / (total + 2)

    def quantile(share: float) -> np.ndarray:
        """Of the mixture of the two beta distributions, by bisection."""
        x = np.full(len(total), 0.5)
        for step in 0.5 ** np.arange(2, 22):
            below = regular * betainc(usual * size, (1 - usual) * size, x)
            below += (1 - regular) * betainc(right + 1, total - right + 1, x)
            x += np.where(below < share, step, -step)
        return x

    mean, low, high = regular * usual + (1 - regular) * alone, quantile(0.025), quantile(0.975)
    # A class may have no error at all, or nothing else, which no beta's quantile reaches.
    low = np.where((right == 0) & (low < 0.005), 0, low)
    high = np.where((right == total) & (high > 0.995), 1, high)
    is_surprise = high < curves[evidence.argmax()] - _FAR_BELOW
    return Estimates(mean, np.minimum(low, mean), np.maximum(high, mean), is_surprise)


def _with_scatter(design: np.ndarray, right: np.ndarray, total: np.ndarray, scatter: float) -> _Fit:
    from scipy.special import betaln

    strength = 1 / scatter**2 - 1  # the labels that the curve is worth
    worth = total / (1 + np.maximum(total - 1, 0) * scatter**2)
    if_exception = np.log(_EXCEPTIONS) + betaln(1 + right, 1 + total - right)
    is_regular = np.ones(len(total))
    for _ in range(3):  # exceptions must not bend the curve
        curve, precision = _fit(design, right / np.maximum(total, 1e-9), worth * is_regular)
        a, b = curve * strength, (1 - curve) * strength
        if_regular = np.log(1 - _EXCEPTIONS) + betaln(a + right, b + total - right) - betaln(a, b)
        likelihoods = np.logaddexp(if_regular, if_exception)
        is_regular = np.exp(if_regular - likelihoods)
    prior = np.log(scatter / (1 + (scatter / 0.25) ** 2))  # half-Cauchy, on this grid
    evidence = likelihoods.sum() - np.linalg.slogdet(precision)[1] / 2 + prior
    leverage = np.einsum("ij,ji->i", design, np.linalg.solve(precision, design.T))
    of_curve = leverage * (curve * (1 - curve) * strength / (strength + total)) ** 2
    mean = (a + right) / (strength + total)
    return _Fit(
        evidence, curve, is_regular, mean, mean * (1 - mean) / (strength + total + 1) + of_curve
    )


def _standardised(risk: np.ndarray | None, counted: np.ndarray) -> np.ndarray:
    if risk is None or not (known := np.isfinite(risk) & counted).any():
        return np.zeros(len(counted))
    x = np.arcsin(np.sqrt(np.clip(risk, 0, 1)))
    return np.nan_to_num((x - x[known].mean()) / (x[known].std() or np.inf))


def _fit(design: np.ndarray, share: np.ndarray, worth: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The curve's value for each class, and the precision of its coefficients, by Newton's way."""
    coefficients = np.zeros(2)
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
