"""The step that a study begins with: which rows of a class are odd, and which repeat others."""

import numpy as np

from pmg_dask.geometry.odd_rows import odd_rows
from pmg_dask.measures.outcome import Outcome
from pmg_dask.measures.sampling import normalized
from pmg_dask.measures.settings import Settings
from pmg_dask.measures.steps import CloudInfo, Cost, PerCloud, Sees

KINDS = "copies", "wild"


def _screen(x: np.ndarray, info: CloudInfo, settings: Settings) -> Outcome:
    cloud, rows = normalized(x) if settings.normalize else (x, np.arange(len(x)))
    found = odd_rows(cloud)
    copies, wild = rows[found.copies], rows[found.wild]
    if len(rows) < len(x):  # rows of zeros, which have no direction
        wild = np.union1d(wild, np.setdiff1d(np.arange(len(x)), rows))
    odd = dict(zip(KINDS, (copies, wild), strict=True))
    later = np.flatnonzero(found.groups != np.arange(len(rows)))
    lists = odd | {"repeats": rows[later], "originals": rows[found.groups[later]]}
    data = {kind: each.astype("<u4").tobytes() for kind, each in lists.items()}
    return Outcome(
        values={kind: len(each) for kind, each in odd.items()},
        data=data | {"spacing": found.spacing},
    )


def rows_of_kind(outcome: Outcome, kind: str) -> np.ndarray:
    """Positions within the class.

    Beside the `KINDS`, there are all the `repeats` of an earlier row, near-duplicates included,
    and for each of those the first row of its group, among the `originals`.
    """
    return np.frombuffer(outcome.data.get(kind, b""), "<u4")


def rows_left_out(outcome: Outcome) -> bytes:
    """The positions of the odd rows of every kind, as "<u4"."""
    return b"".join(outcome.data.get(kind, b"") for kind in KINDS)


SCREENING = PerCloud(
    name="screening",
    version=2,
    measures={"copies": "Rows that repeat another, or nearly", "wild": "Rows far from the rest"},
    parameters=("normalize",),
    sees=Sees.STORED,
    least_points=1,
    function=_screen,
    cost=lambda n, p: Cost(2e-4 + n * (1e-6 + 5e-9 * p) + 2e-10 * n**2, n * (24 * p + 1500)),
)
