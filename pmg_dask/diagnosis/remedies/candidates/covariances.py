"""A mixture of the model's head, the balanced head, and a Gaussian for each class.

It keeps no rows. The Gaussians come twice: with the pooled covariance, which is linear discriminant
analysis, and with each class's own, shrunk towards that as far as the class has few rows.
"""

from dataclasses import dataclass

import numpy as np

from pmg_dask._base.arrays import namespace, squared_norms, to_host
from pmg_dask.diagnosis import probe
from pmg_dask.diagnosis.remedies.candidates.balanced_head import balanced_head
from pmg_dask.diagnosis.remedies.candidates.base import Candidate
from pmg_dask.diagnosis.remedies.candidates.spreads import class_spreads
from pmg_dask.diagnosis.remedies.data import Data
from pmg_dask.diagnosis.remedies.terms import Batch, Term, TopOfHead
from pmg_dask.measures.scores import were_zeros

_MOST_VALUES = 2**21  # in all the classes' axes, unless that leaves them fewer than 8 each
_LEAST_SHRINKAGE = 0.05


@dataclass(frozen=True)
class Gaussians(Term):
    """In whitened features, a class has its own variance on some axes, and one on all the rest."""

    whitening: np.ndarray
    means: np.ndarray
    axes: np.ndarray  # (classes, axes, features), each times √(1 / rest − 1 / its variance)
    rest: np.ndarray
    log_volumes: np.ndarray

    def scores(self, batch: Batch) -> list[np.ndarray]:
        xp, (classes, rank, width) = namespace(batch.features), self.axes.shape
        z = batch.features @ xp.asarray(self.whitening)
        pooled = to_host(z @ xp.asarray(self.means).T) - squared_norms(self.means) / 2
        squared = (to_host(squared_norms(z))[:, None] - 2 * pooled) / self.rest
        axes = xp.asarray(self.axes.reshape(-1, width))
        centres = xp.asarray(np.vecdot(self.axes, self.means[:, None]).ravel())
        height = max(1, 2**22 // len(axes))
        for top in range(0, len(z), height):
            along = z[top : top + height] @ axes.T
            along -= centres
            squared[top : top + height] -= to_host(squared_norms(along.reshape(-1, classes, rank)))
        own = -squared / 2 - self.log_volumes
        # Real classes have longer tails than a Gaussian's.
        return [pooled, -np.log1p(own.max(axis=1, keepdims=True) - own)]


def gaussians(data: Data) -> Gaussians:
    x, labels, count = data.features.x, data.training.labels, len(data.outputs)
    n, p = x.shape
    residuals = x - probe.class_means(x, labels, count).astype(np.float32)[labels]
    variances, axes = np.linalg.eigh((residuals.T @ residuals / n).astype(np.float64))
    ridge = (0.003 + p / n) * variances.mean() + 1e-9
    whitening = (axes / np.sqrt(np.abs(variances) + ridge)).astype(np.float32)

    rank = min(p, max(8, _MOST_VALUES // (count * p)))
    means, axes = np.zeros((count, p), np.float32), np.zeros((count, rank, p), np.float32)
    rest, log_volumes = np.zeros((2, count), np.float32)
    for c, spread in enumerate(class_spreads(x @ whitening, labels, count)):
        shrinkage = max(p / (p + spread.rows), _LEAST_SHRINKAGE)
        variances = (1 - shrinkage) * np.pad(
            spread.variances, (0, p - len(spread.axes))
        ) + shrinkage
        kept = min(rank, len(spread.axes), p - 1)
        means[c], rest[c] = spread.mean, variances[kept:].mean()
        variances[kept:] = rest[c]
        lengths = np.sqrt(np.maximum(1 / rest[c] - 1 / variances[:kept], 0))
        axes[c, :kept] = spread.axes[:kept] * lengths[:, None]
        log_volumes[c] = np.log(variances).sum() / 2
    return Gaussians(whitening, means, axes, rest, log_volumes)


def _top_of_head(data: Data) -> TopOfHead:
    """Its floor is just under the lowest logits that the model usually shows."""
    logits = data.training.top_logits
    with np.errstate(invalid="ignore", over="ignore"):
        gaps = (logits[:, :1] - logits)[~were_zeros(logits)]
    gaps = gaps[(gaps > 0) & (gaps < 1e8)]  # larger ones are masks
    depth = 1.1 * np.quantile(gaps, 0.99) if len(gaps) else 1
    return TopOfHead(np.array(logits.shape[1]), np.array(depth, np.float32))


def mixture_terms(data: Data) -> list[Term]:
    return [data.shared(each) for each in (_top_of_head, balanced_head, gaussians)]


CANDIDATE = Candidate("covariances", mixture_terms)
