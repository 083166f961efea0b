"""The remedies to try, one to a file. List a new one here, after those that are simpler."""

from collections.abc import Iterable

from pmg_dask._base.validation import split_names, unknown
from pmg_dask.diagnosis.remedies.candidates import (
    augmented_head,
    balanced_head,
    clean_head,
    covariances,
    hard_rows_head,
    logit_adjustment,
    neighbours,
    risk_offsets,
    tuned_offsets,
    volume_head,
)
from pmg_dask.diagnosis.remedies.candidates.base import Candidate

_OFFSETS = logit_adjustment, risk_offsets, tuned_offsets
_HEADS = balanced_head, clean_head, hard_rows_head, volume_head, augmented_head

CANDIDATES = {
    module.CANDIDATE.name: module.CANDIDATE
    for module in (*_OFFSETS, *_HEADS, covariances, neighbours)
}

_LISTS = {
    "all": list(CANDIDATES),
    "default": [x.CANDIDATE.name for x in (*_OFFSETS, balanced_head, covariances, neighbours)],
    "offsets": [module.CANDIDATE.name for module in _OFFSETS],
    "heads": [module.CANDIDATE.name for module in _HEADS],
}


def named(names: str | Iterable[str]) -> list[Candidate]:
    """Each name is of a candidate, or of a list of them."""
    wanted = set()
    for name in split_names(names) if isinstance(names, str) else names:
        if name not in _LISTS and name not in CANDIDATES:
            raise unknown("candidate", name, [*_LISTS, *CANDIDATES])
        wanted.update(_LISTS.get(name, [name]))
    return [each for each in CANDIDATES.values() if each.name in wanted]
