"""The balanced head, without the rows whose labels are likely wrong."""

from pmg_dask.diagnosis.remedies.candidates.balanced_head import balanced_head, refit
from pmg_dask.diagnosis.remedies.candidates.base import Candidate
from pmg_dask.diagnosis.remedies.data import Data
from pmg_dask.diagnosis.remedies.terms import Term


def _terms(data: Data) -> list[Term]:
    if (keep := ~data.findings.is_wrong_label).all():
        return [data.shared(balanced_head)]
    return [refit(data, data.features.x[keep], data.training.labels[keep])]


CANDIDATE = Candidate("clean_head", _terms)
