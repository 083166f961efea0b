"""What a candidate is."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from pmg_dask.diagnosis.remedies.data import Data
from pmg_dask.diagnosis.remedies.terms import Head, Term


def own_head(data: Data) -> list[Term]:
    return [Head()]


@dataclass(frozen=True)
class Candidate:
    """It gives terms. Their weights, and the offsets, are then fitted to the held-out rows."""

    name: str
    terms: Callable[[Data], list[Term]] = own_head
    direction: Callable[[Data], np.ndarray] | None = None
    """For the model's own head: the offsets are a multiple of this, so they need no held-out rows.

    It is (3, classes): as all the training rows give it, as the even ones do, and the odd ones.
    """

    @property
    def is_offsets(self) -> bool:
        return self.terms is own_head


def in_logits(data: Data, values: np.ndarray) -> np.ndarray:
    """With mean 0, and the standard deviation of the training margin. NaN becomes 0."""
    known = np.isfinite(values)
    direction = np.zeros(len(values))
    if known.any() and np.ptp(values[known]) > 1e-9:
        direction[known] = (values[known] - values[known].mean()) / values[known].std()
    return data.training.scores.scale * direction
