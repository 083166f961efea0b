"""The balanced head, with class weights against each class's semantic scale (Ma et al.).

That is the volume of the class's m centred rows Z, of d features:

    scale = ½ log₂ det(I + d / m × ZᵀZ)
"""

import numpy as np

from pmg_dask.diagnosis.remedies.candidates.balanced_head import refit
from pmg_dask.diagnosis.remedies.candidates.base import Candidate
from pmg_dask.diagnosis.remedies.candidates.spreads import class_spreads
from pmg_dask.diagnosis.remedies.data import Data
from pmg_dask.diagnosis.remedies.terms import Term


def _terms(data: Data) -> list[Term]:
    x, labels = data.features.x, data.training.labels
    spreads = class_spreads(x, labels, len(data.outputs))
    scales = np.array([np.log2(1 + x.shape[1] * each.variances).sum() / 2 for each in spreads])
    return [refit(data, x, labels, of_classes=1 / np.maximum(scales, 0.1 * scales.max() + 1e-30))]


CANDIDATE = Candidate("volume_head", _terms)
