"""Offsets that rise with each class's risk.

They level off at both ends: a class that is far the weakest is not pushed further for that, and
the strong ones all pay alike.
"""

import numpy as np

from pmg_dask.diagnosis.remedies.candidates.base import Candidate, in_logits
from pmg_dask.diagnosis.remedies.data import Data


def _direction(data: Data) -> np.ndarray:
    from scipy.special import ndtr

    risks, directions = data.findings.risks, []
    for risk in np.where(np.isnan(risks), risks[0], risks):
        z_scores = in_logits(data, risk) / data.training.scores.scale
        chances = ndtr(z_scores - 0.5)  # roughly, of being among the weak
        directions.append(in_logits(data, np.where(np.isnan(risk), np.nan, chances)))
    return np.array(directions)


CANDIDATE = Candidate("risk_offsets", direction=_direction)
