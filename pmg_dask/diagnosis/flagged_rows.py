"""The table of rows that a person should look at, which every check of rows adds to."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from pmg_dask.measures.outcome import Outcome
from pmg_dask.measures.run_view import RunView
from pmg_dask.measures.steps import Table

MOST_LISTED = 1000
"""The rows of one kind that are named for a class."""

ROWS = Table(
    "rows",
    {
        "row": "int64",
        "kind": "string",
        "id": None,
        "other_row": "Int64",
        "other_id": None,
        "other_label": "string",
    },
)
"""Rows are named by their numbers in the user's data, and by any ids."""


class Flagged(NamedTuple):
    """The rows of one kind."""

    kind: str
    rows: np.ndarray  # positions in the run, the clearest first
    other_rows: np.ndarray | None = None  # what each repeats, in the run `among`
    other_classes: np.ndarray | None = None  # what each seems to be
    among: RunView | None = None  # by default, the same run


def listed(run: RunView, findings: Iterable[Flagged]) -> list[Outcome]:
    """An outcome for each class, with its entries of `ROWS`."""
    entries: dict[int, list[tuple[Any, ...]]] = {c: [] for c in run.classes}
    for flagged in findings:
        classes = run.labels[flagged.rows]
        order = np.argsort(classes, kind="stable")
        rank_in_class = np.arange(len(order)) - np.searchsorted(classes[order], classes[order])
        kept = order[(rank_in_class < MOST_LISTED) & np.isin(classes[order], run.classes)]
        for c, entry in zip(classes[kept].tolist(), _entries(run, flagged, kept), strict=True):
            entries[c].append(entry)
    return [Outcome(data={ROWS.name: entries[c]}) for c in run.classes]


def _entries(run: RunView, flagged: Flagged, kept: np.ndarray) -> Iterable[tuple[Any, ...]]:
    among, nothing = flagged.among or run, [None] * len(kept)

    def at(values: np.ndarray | None, rows: np.ndarray | None) -> list[Any]:
        return nothing if values is None or rows is None else values[rows[kept]].tolist()

    other_classes = flagged.other_classes
    if flagged.other_rows is not None:
        other_classes = among.labels[flagged.other_rows]
    return zip(
        at(run.given_rows, flagged.rows),
        [flagged.kind] * len(kept),
        at(run.extras().get("ids"), flagged.rows),
        at(among.given_rows, flagged.other_rows),
        at(among.extras().get("ids"), flagged.other_rows),
        at(np.array(among.names, object), other_classes),
        strict=True,
    )
