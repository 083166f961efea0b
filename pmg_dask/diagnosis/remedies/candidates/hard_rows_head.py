"""The balanced head, with more weight on the rows that the model gets wrong or nearly so.

This is the weighting of AFR (Qiu et al., 2023), on the training rows:

    weight = exp(−2 × the model's probability of the row's label)
"""

import numpy as np

from pmg_dask.diagnosis.remedies.candidates.balanced_head import refit
from pmg_dask.diagnosis.remedies.candidates.base import Candidate
from pmg_dask.diagnosis.remedies.data import Data
from pmg_dask.diagnosis.remedies.terms import Term

_TEMPERATURE = 0.75  # in standard deviations of the margin, so that memorised rows still differ


def _terms(data: Data) -> list[Term]:
    own = 1 - data.training.scores.probabilities(_TEMPERATURE).sum(axis=1, dtype=float)
    return [refit(data, data.features.x, data.training.labels, within=np.exp(-2 * own))]


CANDIDATE = Candidate("hard_rows_head", _terms)
