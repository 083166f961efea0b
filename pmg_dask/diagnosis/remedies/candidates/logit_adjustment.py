"""Offsets against the logarithm of each class's share of the training rows."""

import numpy as np

from pmg_dask.diagnosis.remedies.candidates.base import Candidate, in_logits
from pmg_dask.diagnosis.remedies.data import Data


def _direction(data: Data) -> np.ndarray:
    sizes = data.training.sizes
    return np.tile(in_logits(data, -np.log(np.where(sizes > 0, sizes, np.nan))), (3, 1))


CANDIDATE = Candidate("logit_adjustment", direction=_direction)
