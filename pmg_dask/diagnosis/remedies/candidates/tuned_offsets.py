"""The model's own logits, with an offset for each class that is fitted to the held-out rows."""

from pmg_dask.diagnosis.remedies.candidates.base import Candidate

CANDIDATE = Candidate("tuned_offsets")
