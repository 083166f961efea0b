"""The balanced head, with new rows for small classes (after FUR, of Ma et al.).

A new row is a real one plus Gaussian noise along the axes of the most similar large class.
"""

import numpy as np

from pmg_dask.diagnosis import probe
from pmg_dask.diagnosis.remedies.candidates.balanced_head import balanced_head, refit
from pmg_dask.diagnosis.remedies.candidates.base import Candidate
from pmg_dask.diagnosis.remedies.candidates.spreads import class_spreads
from pmg_dask.diagnosis.remedies.data import Data
from pmg_dask.diagnosis.remedies.terms import Term


def _terms(data: Data) -> list[Term]:
    """A class with under half the mean number of rows is filled up to the mean."""
    x, labels, count = data.features.x, data.training.labels, len(data.outputs)
    sizes, rng = np.bincount(labels, minlength=count), np.random.default_rng(0)
    usual = int(sizes[sizes > 0].mean())
    if not len(small := np.flatnonzero((sizes > 0) & (sizes < usual / 2))):
        return [data.shared(balanced_head)]
    means, large = probe.class_means(x, labels, count), np.flatnonzero(sizes >= usual)
    rows, classes = [x], [labels]
    for c in small:
        similar = large[np.linalg.norm(means[large] - means[c], axis=1).argmin()]
        (spread,) = class_spreads(x[labels == similar], np.zeros(sizes[similar]), 1)
        noise = rng.normal(size=(usual - sizes[c], len(spread.axes))) * np.sqrt(spread.variances)
        rows.append(rng.choice(x[labels == c], len(noise)) + noise @ spread.axes)
        classes.append(np.full(len(noise), c))
    order = np.argsort(labels := np.concatenate(classes), kind="stable")
    return [refit(data, np.concatenate(rows, dtype=np.float32)[order], labels[order])]


CANDIDATE = Candidate("augmented_head", _terms)
