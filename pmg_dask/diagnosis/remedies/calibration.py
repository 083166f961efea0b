"""The weights that turn a candidate's terms into probabilities for the held-out rows.

    logit of class c = Σ weight × term + a × log training share + b × log held-out share + bias[c]

They minimise the log loss. This is stacking, or for one term, temperature scaling with biases.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from pmg_dask.diagnosis.remedies.judging import Judge

_SHORTLIST = 20
_BIAS_DEVIATION = 0.15  # of its normal prior; that of the other parameters is about 3
_LEAST_PROBABILITY = 1e-4  # is added, so that a few rows with wild scores have no say


class Shortlist(NamedTuple):
    """The likeliest classes of each row, so that no later step grows with their whole number."""

    columns: np.ndarray  # (rows, listed)
    terms: np.ndarray  # (terms, rows, listed), less the row's highest
    barred: np.ndarray  # (rows, listed): minus infinity for a class that is ruled out, or else 0

    @classmethod
    def of(cls, terms: Sequence[np.ndarray], barred: np.ndarray) -> Shortlist:
        """From tables of (rows, classes). Any term may propose a class."""
        is_finite = [np.isfinite(term) for term in terms]
        barred = np.where(np.all(is_finite, axis=0), barred, np.float32(-np.inf))
        barred[np.isinf(barred).all(axis=1), 0] = 0  # as `argmax` would choose
        gaps = [np.maximum(term, np.float32(-1e30)) for term in terms]
        gaps = [each - each.max(axis=1, keepdims=True) for each in gaps]
        columns = np.broadcast_to(np.arange(barred.shape[1]), barred.shape)
        if barred.shape[1] > _SHORTLIST:
            support = gaps[0] if len(gaps) == 1 else sum(np.exp(each) for each in gaps)
            columns = np.sort(np.argpartition(support + barred, -_SHORTLIST)[:, -_SHORTLIST:])
        listed = [np.where(ok, each, 0) for ok, each in zip(is_finite, gaps, strict=True)]
        *listed, barred = (np.take_along_axis(x, columns, axis=1) for x in [*listed, barred])
        return cls(columns, np.stack(listed), barred)

    @classmethod
    def joined(cls, parts: Sequence[Shortlist]) -> Shortlist:
        return cls(*(np.concatenate(each, axis=-2) for each in zip(*parts, strict=True)))

    def of_rows(self, keep: np.ndarray) -> Shortlist:
        return Shortlist(*(np.compress(keep, each, axis=-2) for each in self))

    def logits(self, weights: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        weighted = np.tensordot(weights.astype(np.float32), self.terms, 1)
        return weighted + offsets.astype(np.float32)[self.columns] + self.barred

    def highest(self, logits: np.ndarray) -> np.ndarray:
        return self.columns[np.arange(len(logits)), logits.argmax(axis=1)]


def softmax(logits: np.ndarray) -> np.ndarray:
    shares = np.exp(logits - logits.max(axis=1, keepdims=True))
    return shares / (shares @ np.ones(logits.shape[1], logits.dtype))[:, None]


def held_out_log_shares(judge: Judge, training_sizes: np.ndarray) -> np.ndarray:
    """A class with no held-out rows keeps its share of the training rows, beside the others."""
    seen, trained = judge.sizes > 0, training_sizes + 0.5
    return np.log(np.where(seen, judge.sizes / judge.sizes.sum(), trained / trained[seen].sum()))


def calibrate(
    shortlist: Shortlist, judge: Judge, training_sizes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The terms' weights, which are positive, and each class's offset.

    A class that has no rows is left out of the loss, which would otherwise learn never to pick it.
    """
    from scipy.optimize import minimize

    unseen = np.where(judge.sizes > 0, 0, -1e30).astype(np.float32)
    shortlist = shortlist._replace(barred=shortlist.barred + unseen[shortlist.columns])

    count, classes = len(shortlist.terms), judge.classes
    priors = np.array([np.log(training_sizes + 0.5), held_out_log_shares(judge, training_sizes)])
    priors -= priors[:, judge.sizes > 0].mean(axis=1, keepdims=True)
    units = np.array([_usual_gap(term) for term in shortlist.terms])
    row_weights = judge.weights * judge.worth
    row_weights = (row_weights * judge.worth.sum() / row_weights.sum()).astype(np.float32)
    is_own = (shortlist.columns == judge.labels[:, None]).astype(np.float32)
    flat_terms, flat_columns = shortlist.terms.reshape(count, -1), shortlist.columns.ravel()

    # The parameters are scaled to about equal curvature of the loss.
    deviations = np.r_[np.full(count + 2, 3.0), np.full(classes, _BIAS_DEVIATION)]
    rows = np.r_[
        np.full(count + 2, row_weights.sum()), np.bincount(judge.labels, row_weights, classes)
    ]
    scales = 1 / np.sqrt(rows / 5 + deviations**-2.0)
    scales[count + 2 :] *= judge.sizes > 0

    def unpack(scaled: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        weights, of_priors, bias = np.split(scaled * scales, [count, count + 2])
        return weights / units, of_priors @ priors + bias

    def loss_and_gradient(scaled: np.ndarray) -> tuple[float, np.ndarray]:
        shares = softmax(shortlist.logits(*unpack(scaled)))
        own = np.vecdot(shares, is_own)
        loss = -float(row_weights @ np.log(own + _LEAST_PROBABILITY, dtype=np.float64))
        errors = (shares - is_own) * (row_weights * own / (own + _LEAST_PROBABILITY))[:, None]
        by_class = np.bincount(flat_columns, errors.ravel(), classes)
        gradient = np.r_[flat_terms @ errors.ravel() / units, priors @ by_class, by_class]
        standard = scaled * scales / deviations
        return loss + standard @ standard / 2, (gradient + standard / deviations) * scales

    start = np.r_[1 / count / scales[:count], np.zeros(classes + 2)]
    bounds = [(1e-3 / scale, None) for scale in scales[:count]] + [(None, None)] * (classes + 2)
    options = {"maxiter": 30, "ftol": 2e-5}
    with threadpool_limits(1):  # SciPy has a BLAS of its own, whose idle threads fight NumPy's
        fitted = minimize(loss_and_gradient, start, jac=True, bounds=bounds, options=options)
    return unpack(fitted.x)


def _usual_gap(term: np.ndarray) -> float:
    """The median lead of a row's highest score over its next lower one."""
    leads = np.where(term < 0, -term, np.inf).min(axis=1)
    leads = leads[np.isfinite(leads)]
    return float(np.median(leads)) if len(leads) else 1.0
