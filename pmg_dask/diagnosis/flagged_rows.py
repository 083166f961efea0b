"""The table of rows that a person should look at, which every check of rows adds to."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from pmg_dask.measures.outcome import Outcome
from pmg_dask.measures.run_view import RunView
from pmg_dask.measures.steps import Table

MOST_LISTED, LEAST_LISTED = 100_000, 1000
"""The rows of one kind that are named for a run, and those that any class may name."""

COUNTED_AS = {
    "wrong label": "wrong_labels",
    "near-copy": "near_copies",
    "duplicate": "near_copies",
    "outlier": "outliers",
    "wild": "outliers",
    "leak": "leaks",
}
"""The count that each kind adds to. With `_found` after it, that is a variable of the results."""

ROWS = Table(
    "rows",
    {
        "row": "int64",
        "kind": "string",
        "id": None,
        "other_row": "Int64",
        "other_id": None,
        "other_label": "string",
        "probability": "float64",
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
    chances: np.ndarray | None = None  # the probability that each is of this kind


def listed(run: RunView, findings: Iterable[Flagged], kinds: Iterable[str]) -> list[Outcome]:
    """An outcome for each class, with its entries of `ROWS` and its whole counts of these kinds."""
    entries: dict[int, list[tuple[Any, ...]]] = {c: [] for c in run.classes}
    counts = {f"{COUNTED_AS[kind]}_found": np.zeros(len(run.sizes)) for kind in kinds}
    for flagged in findings:
        classes = run.labels[flagged.rows]
        counts[f"{COUNTED_AS[flagged.kind]}_found"] += np.bincount(
            classes, minlength=len(run.sizes)
        )
        order = np.argsort(classes, kind="stable")
        rank_in_class = np.arange(len(order)) - np.searchsorted(classes[order], classes[order])
        fits = rank_in_class < max(LEAST_LISTED, _fair_share(np.bincount(classes)))
        kept = order[fits & np.isin(classes[order], run.classes)]
        for c, entry in zip(classes[kept].tolist(), _entries(run, flagged, kept), strict=True):
            entries[c].append(entry)
    return [
        Outcome({name: float(x[c]) for name, x in counts.items()}, data={ROWS.name: entries[c]})
        for c in run.classes
    ]


def _fair_share(counts: np.ndarray) -> int:
    """The rows that each class may name."""
    return MOST_LISTED if counts.sum() <= MOST_LISTED else MOST_LISTED // int((counts > 0).sum())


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
        nothing if flagged.chances is None else flagged.chances[kept].round(3).tolist(),
        strict=True,
    )
