"""The eigenvalues of a cloud's covariance, and what they say of its dimension."""

import math

import numpy as np

_EXPLAINED = 0.9


def smaller_product(x: np.ndarray) -> np.ndarray:
    """ZᵀZ or ZZᵀ for the centred cloud Z. Their eigenvalues are the same, apart from zeros."""
    z = x.astype(np.float64)
    z -= z.mean(axis=0)
    return z @ z.T if len(z) < z.shape[1] else z.T @ z


def variances(x: np.ndarray) -> np.ndarray:
    """Along the principal axes, largest first: as many as the points or the features."""
    return np.linalg.eigvalsh(smaller_product(x))[::-1].clip(0) / max(1, len(x) - 1)


def eigenvalues(x: np.ndarray) -> np.ndarray:
    """The covariance's, largest first, without those that are zero but for rounding."""
    values = variances(x)
    return values[values > 1e-12 * values[0]]


def summaries(values: np.ndarray) -> dict[str, float]:
    """A power law is fitted only to three eigenvalues or more."""
    shares = values / values.sum()
    summary = {
        "effective_rank": math.exp(-shares @ np.log(shares)),
        "pca_dimension": float(np.searchsorted(np.cumsum(shares), _EXPLAINED - 1e-12) + 1),
        "top_variance_share": float(shares[0]),
    }
    if len(values) >= 3:
        # The smallest eigenvalues of a sample are far too small, so the lower half is left out.
        head = np.log(values[: max(3, len(values) // 2)])
        summary["spectrum_decay"] = -float(np.polyfit(np.log(np.arange(len(head)) + 1), head, 1)[0])
    return summary
