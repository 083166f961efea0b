"""What remedies are fitted to: a training run's rows, its held-out rows, and its diagnosis."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pandas as pd

from pmg_dask._base.arrays import to_host
from pmg_dask._base.axes import describe
from pmg_dask._base.splits import is_training, to_fit
from pmg_dask.diagnosis.flagged_rows import ROWS
from pmg_dask.diagnosis.remedies.data import Data, Findings, Rows
from pmg_dask.diagnosis.risk import HALF_RISKS
from pmg_dask.errors import InputError
from pmg_dask.measures.scores import ScoreKind, Scores
from pmg_dask.plan.knn_tiles import READ_VALUES, spans
from pmg_dask.results.tally import Tally
from pmg_dask.store.runs import Run
from pmg_dask.store.sources import Source

MOST_ROWS = 100_000
"""Of a split. Past that, the largest classes are sampled, though never to under `_LEAST_ROWS`."""

_LEAST_ROWS = 50


class Diagnosed(NamedTuple):
    """What a sweep found in a training run."""

    risks: dict[str, list[float]]  # by class: from all the rows, and from each half
    wrong_labels: list[int]  # rows, by their numbers in the user's data


def diagnosed_in(tally: Tally, run: Run) -> Diagnosed | None:
    """None unless the tally has measured every class of the run."""
    numbers = [i for i, each in enumerate(tally.runs) if each == run]
    labels = {i: cell.label for i, cell in enumerate(tally.cells) if cell.run in numbers}
    risks = {labels[i]: [tally.figures[x][i] for x in ("risk", *HALF_RISKS)] for i in labels}
    if len(labels) < len(run.labels) or not np.isfinite(list(risks.values())).any():
        return None
    is_own = pd.DataFrame({"is_own": [cell.run in numbers for cell in tally.cells]})
    rows = tally.entries[ROWS.name].frame(is_own)
    return Diagnosed(risks, rows["row"][rows["is_own"] & (rows["kind"] == "wrong label")].tolist())


def held_out_run(training: Run, runs: Sequence[Run]) -> Run | None:
    """Of the same network. A validation split comes first, which keeps the test split unused."""
    axes = [axis for axis in training.axes if axis not in ("split", "layer")]
    same = [
        run
        for run in runs
        if run.has_logits
        and run.axes.keys() - {"layer"} == {*axes, "split"}
        and not is_training(run.axes.get("split", ""))
        and all(run.axes[axis] == training.axes[axis] for axis in axes)
    ]
    layer = training.axes.get("layer")
    return min(
        same, key=lambda x: (to_fit(x.axes["split"]), x.axes.get("layer") != layer), default=None
    )


def check_logits(run: Run) -> None:
    if not run.has_logits:
        raise InputError(
            f"{describe(run.axes)} has no logits to improve on: import it again with its "
            "logits, or with head_weight and head_bias beside its predictions"
        )


def data_of(source: Source, training: Run, held_out: Run | None, diagnosed: Diagnosed) -> Data:
    rows, kind = _rows_of(source, training)
    other, other_kind = _rows_of(source, held_out) if held_out else (None, kind)
    if other and other.scores.outputs != rows.scores.outputs:
        raise InputError("the held-out logits have other columns than the training logits")
    if other_kind is not kind:
        raise InputError(f"the training scores are {kind}, and the held-out ones {other_kind}")
    risks = np.transpose([diagnosed.risks.get(x, [np.nan] * 3) for x in rows.scores.outputs])
    given_rows = source.array(training, "rows")
    assert given_rows is not None
    is_wrong = np.isin(given_rows[rows.positions], diagnosed.wrong_labels)
    return Data(rows, other, kind, Findings(risks, is_wrong))


def _rows_of(source: Source, run: Run) -> tuple[Rows, ScoreKind]:
    check_logits(run)
    extras, sizes = source.extras(run), np.array(run.sizes)
    scores = Scores.of(extras, run.labels, run.sizes)
    assert scores
    kept = np.minimum(sizes, _most_of_a_class(sizes))
    within = [np.arange(k) * size // k for k, size in zip(kept, sizes, strict=True)]
    positions = np.concatenate(within) + np.repeat(run.starts[:-1], kept)
    order = np.argsort(scores.own[positions], kind="stable")
    positions, names = positions[order], None
    if "groups" in extras:
        names = np.array([*extras["group_names"].tolist(), ""])[extras["groups"][positions]]
    rows = Rows(
        split=run.axes["split"],
        scores=scores.of_rows(positions),
        top_logits=extras["top_logits"][positions],
        weights=np.repeat(sizes / kept, kept)[order],
        positions=positions,
        group_names=names,
        read=partial(_read, source, run, within, order),
    )
    return rows, ScoreKind.of(extras)


def _most_of_a_class(sizes: np.ndarray) -> int:
    """Smaller classes are kept whole, and the others share the room that is left."""
    ordered = np.sort(sizes)
    room = MOST_ROWS - (np.cumsum(ordered) - ordered)
    return max(_LEAST_ROWS, int((room // np.arange(len(sizes), 0, -1)).max()))


def _read(source: Source, run: Run, within: list[np.ndarray], order: np.ndarray) -> np.ndarray:
    """A few classes at a time, so that only the sample is ever held whole."""
    parts = []
    for span in spans(run, READ_VALUES, range(len(run.sizes))):
        clouds = zip(span, source.clouds(run, span), strict=True)
        parts += [to_host(cloud)[within[c]] for c, cloud in clouds]
    return np.concatenate(parts)[order]
