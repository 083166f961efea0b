"""A linear probe: multinomial logistic regression on the embeddings, scored out of fold.

With more than `_RIVALS` classes, a row is fitted against only the classes that are nearest its
own, and the rest count together. So a step of the fit takes no longer with thousands of classes.
"""

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from pmg_dask._base.arrays import Array, namespace

FOLDS = 3
MOST_AXES = 256

PENALTY = 0.0045
"""The fit minimises the mean cross-entropy + PENALTY / classes × |weights|² / 2.

It does not weaken with more rows. So a network that has pulled its training rows apart still shows
which classes it has pulled apart least.
"""

STEPS = 8
"""Of L-BFGS. More take longer, and forecast no better."""

_RIVALS = 32
_LONGEST = 10  # times a usual row
_SAMPLE = 4096  # rows that the axes of wide embeddings are found from
_BLOCK_VALUES = 2**20


class Space(NamedTuple):
    """The linear map from embeddings to the probe's features."""

    mean: np.ndarray
    matrix: np.ndarray  # (width, axes)

    def project(self, embeddings: Array) -> Array:
        xp = namespace(embeddings)
        centred = embeddings.astype(np.float64) - xp.asarray(self.mean)
        return (centred @ xp.asarray(self.matrix)).astype(np.float32)


class Features(NamedTuple):
    """Embeddings in the form that the probe takes."""

    x: np.ndarray  # float32, on their leading principal axes, with a mean squared length up to 1
    turns: np.ndarray  # each row's place in an order that follows from its content alone
    space: Space

    @classmethod
    def of(cls, embeddings: np.ndarray, is_tame: np.ndarray) -> Features:
        """Each feature is standardised first, since a table's columns have units of their own.

        Wild rows have no say in that, and are drawn in.
        """
        n, p = embeddings.shape
        count = math.ceil(n * p / _BLOCK_VALUES)
        parts, shares = np.array_split(embeddings, count), is_tame / max(1, is_tame.sum())
        weighted = list(zip(parts, np.array_split(shares, count), strict=True))
        mean = np.sum([weights @ part for part, weights in weighted], axis=0)
        spread = np.sqrt(p * sum(weights @ (part - mean) ** 2 for part, weights in weighted))
        spread[spread <= 1e-12 * np.abs(mean)] = np.inf  # it is constant

        def standard(rows: np.ndarray) -> np.ndarray:
            rows = (rows - mean) / spread
            lengths = np.sqrt(np.einsum("ij,ij->i", rows, rows))
            return (rows / np.maximum(lengths / _LONGEST, 1)[:, None]).astype(np.float32)

        rng = np.random.default_rng(0)
        line = rng.standard_normal(p) / spread
        order = np.argsort(np.concatenate([part @ line for part in parts]), kind="stable")
        if p > MOST_AXES:  # two steps of subspace iteration
            sample = standard(embeddings[order[:: math.ceil(n / _SAMPLE)]])
            axes = rng.standard_normal((p, min(MOST_AXES, len(sample))), np.float32)
            for _ in range(2):
                axes = np.linalg.qr(sample.T @ (sample @ axes))[0]
        x = np.concatenate([standard(z) @ axes if p > MOST_AXES else standard(z) for z in parts])
        principal = np.linalg.eigh((x.T @ x).astype(np.float64))[1]
        matrix = (axes @ principal if p > MOST_AXES else principal) / spread[:, None]
        return cls(x @ principal.astype(np.float32), np.argsort(order), Space(mean, matrix))


def folds_of(
    turns: np.ndarray, labels: np.ndarray, groups: np.ndarray, count: int = FOLDS
) -> np.ndarray:
    """Whole groups are dealt to the folds in turn, class by class."""
    order = np.lexsort((turns, labels))
    _, firsts, group_of = np.unique(groups[order], return_index=True, return_inverse=True)
    folds = np.empty(len(order), int)
    folds[order] = np.argsort(np.argsort(firsts))[group_of] % count
    return folds


def out_of_fold(
    x: np.ndarray, labels: np.ndarray, folds: np.ndarray, count: int
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Blocks of rows, with their log-probabilities of each class from a fit to the other folds.

    The rows are sorted by class.
    """
    for fold in np.unique(folds):
        others, own = folds != fold, np.flatnonzero(folds == fold)
        weights, bias = fit(x[others], labels[others], count, PENALTY, STEPS)
        for rows in np.array_split(own, math.ceil(len(own) * count / _BLOCK_VALUES)):
            logits = x[rows] @ weights.T + bias
            logits -= logits.max(axis=1, keepdims=True)
            yield rows, logits - np.log(np.exp(logits).sum(axis=1, keepdims=True))


def class_means(x: np.ndarray, labels: np.ndarray, count: int) -> np.ndarray:
    """Zeros for a class that has no rows."""
    return _adder(labels, count) @ x / np.maximum(np.bincount(labels, None, count), 1)[:, None]


def _adder(classes: np.ndarray, count: int) -> np.ndarray:
    """The sparse matrix that sums the rows of each class."""
    from scipy.sparse import csc_array

    n = len(classes)
    return csc_array((np.ones(n, np.float32), classes, np.arange(n + 1)), shape=(count, n))


def fit(
    x: np.ndarray,
    labels: np.ndarray,
    count: int,
    penalty: float,
    steps: int,
    row_weights: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """The weights and biases, for rows that are sorted by class and have a mean weight of 1.

    Arrays of three axes are (blocks, classes or features, rows).
    """
    from scipy.optimize import minimize

    n, p = x.shape
    sizes = np.bincount(labels, minlength=count)
    log_prior = np.log((np.bincount(labels, row_weights, count) + 0.5) / (n + count / 2)).astype(
        np.float32
    )
    if not n:
        return np.zeros((count, p), np.float32), log_prior
    # Axes are scaled to about equal curvature of the loss, at which L-BFGS needs the fewest steps.
    scales = 1 / np.sqrt((x * x).mean(axis=0) + 7 * penalty)
    block_class, rows, is_row = _blocks_of_one_class(sizes)
    shares = (is_row if row_weights is None else is_row * row_weights[rows]).astype(np.float32)
    rivals = _nearest_classes(class_means(x, labels, count).astype(np.float32))[block_class]
    far_share = 1 - np.exp(log_prior)[rivals].sum(axis=1) if count > _RIVALS else 0
    far_logit = np.log(np.maximum(far_share, 1e-30), dtype=np.float32).reshape(-1, 1)
    inputs, adder = x[rows], _adder(rivals.ravel(), count)

    def unpack(flat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        table = flat.reshape(count, p + 1).astype(np.float32)
        return table[:, :p] * scales, table[:, p] - table[:, p].mean() + log_prior

    def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
        weights, bias = unpack(flat)
        logits = weights[rivals] @ inputs.swapaxes(1, 2) + bias[rivals, None]
        highest = np.maximum(logits.max(axis=1), far_logit)
        losses = highest - logits[:, 0]
        errors = np.exp(logits - highest[:, None], out=logits)
        totals = errors.sum(axis=1) + np.exp(far_logit - highest)
        loss = (shares * (losses + np.log(totals))).sum(dtype=np.float64)
        errors *= (shares / totals)[:, None]
        errors[:, 0] -= shares
        decay = np.float32(penalty * n / count)
        of_weights = adder @ (errors @ inputs).reshape(-1, p) + decay * weights
        of_bias = adder @ errors.sum(axis=2).ravel()
        gradient = np.column_stack([of_weights * scales, of_bias - of_bias.mean()])
        return loss + decay * (weights**2).sum(dtype=np.float64) / 2, gradient.ravel()

    start = np.zeros(count * (p + 1))
    options = {"maxiter": steps, "maxcor": 6, "ftol": 1e-6}
    with threadpool_limits(1):  # SciPy has a BLAS of its own, whose idle threads fight NumPy's
        fitted = minimize(loss_and_gradient, start, jac=True, method="L-BFGS-B", options=options)
    return unpack(fitted.x)


def _blocks_of_one_class(sizes: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Blocks of one height: the class of each, its rows, and which of those are not padding."""
    usual = max(1, math.ceil(np.quantile(sizes, 0.75)))
    height = math.ceil(usual / math.ceil(usual / 256))
    counts, ends = -(-sizes // height), np.cumsum(sizes)
    classes = np.repeat(np.arange(len(sizes)), counts)
    within = np.arange(len(classes)) - np.repeat(np.cumsum(counts) - counts, counts)
    rows = ((ends - sizes)[classes] + height * within)[:, None] + np.arange(height)
    is_row = rows < ends[classes, None]
    return classes, np.where(is_row, rows, 0), is_row


def _nearest_classes(means: np.ndarray) -> np.ndarray:
    """For each class: itself, and then the others whose means have the most alike direction."""
    count, nearest = len(means), []
    directions = means / np.maximum(np.linalg.norm(means, axis=1, keepdims=True), 1e-20)
    for own in np.array_split(np.arange(count), math.ceil(count**2 / _BLOCK_VALUES)):
        unlikeness = -directions[own] @ directions.T
        unlikeness[np.arange(len(own)), own] = np.inf
        others = min(_RIVALS, count) - 1
        nearest.append(np.column_stack([own, np.argpartition(unlikeness, others - 1)[:, :others]]))
    return np.concatenate(nearest)
