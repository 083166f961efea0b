"""From whatever scores a model gave, to the logits that a store keeps of each row."""

from typing import Any

import numpy as np

from pmg_dask._base.arrays import as_array, to_host
from pmg_dask._base.spool import blocks
from pmg_dask.measures.scores import ScoreKind
from pmg_dask.store.classes import Classes

TOP = 16
"""The logits kept of each row, beside its own class's. All of 10,000 would be 40 kB a row."""

_NO_LABELS = {"", "nan", "None", "-100"}


def with_a_column_each(scores: Any, labels: Any) -> Any:
    """A binary model's single score, which is for the second class, as two columns.

    Anything else stays as it is, apart from lists, which become arrays.
    """
    if scores is None:
        return None
    scores = scores if hasattr(scores, "shape") else np.asarray(scores)
    if len(scores.shape) not in (1, 2) or tuple(scores.shape[1:]) not in ((), (1,)):
        return scores
    single = to_host(as_array(scores[:])).ravel()
    if single.dtype.kind != "f" or np.isnan(single).any() or (single == single.round()).all():
        return scores
    names = set(map(str, to_host(as_array(labels)).ravel().tolist())) - _NO_LABELS
    if len(names - {"-1"}) > 2:
        return scores
    if single.min() < 0 or single.max() > 1:
        return ScoreKind.LOGITS.in_two_columns(single)
    is_confidence = single.min() >= 0.5  # in whichever class was predicted
    return scores if is_confidence else ScoreKind.PROBABILITIES.in_two_columns(single)


def highest_logits(scores: Any, classes: Classes) -> dict[str, np.ndarray]:
    """Nothing, unless the columns are known classes and their largest are the predictions."""
    n, width = scores.shape
    names = [(classes.outputs or {}).get(i, str(i)) for i in range(width)]
    column_of = {name: i for i, name in enumerate(names)}
    columns = np.array([column_of.get(name, -1) for name in classes.names])
    if (columns[: len(classes.sizes)] < 0).any():
        return {}
    own = np.zeros(n, int)
    own[classes.rows] = columns[classes.labels]
    k, kind = min(TOP, width), _kind_of(scores)
    top, values = np.empty((n, k), np.int32), np.empty((n, k), np.float32)
    own_values, totals = np.empty((2, n), np.float32)
    for start, block in blocks(scores):
        block, rows = kind.as_logits(_floats(block)), slice(start, start + len(block))
        highest = np.argpartition(-block, k - 1, axis=1)[:, :k]
        order = np.argsort(-np.take_along_axis(block, highest, 1), axis=1, kind="stable")
        top[rows] = np.take_along_axis(highest, order, 1)
        values[rows] = np.take_along_axis(block, top[rows], 1)
        own_values[rows] = block[np.arange(len(block)), own[rows]]
        with np.errstate(invalid="ignore"):  # where the highest is infinite
            totals[rows] = values[rows, 0] + np.log(np.exp(block - values[rows, :1]).sum(axis=1))
    if classes.predictions is not None:
        agree = top[classes.rows, 0] == columns[classes.predictions]
        if agree.mean() < 0.95:
            return {}
    arrays = {
        "top_columns": top,
        "top_logits": values,
        "own_logit": own_values,
        "log_sum_exp": totals,
    }
    kept = {name: x[classes.rows] for name, x in arrays.items()}
    if kind is ScoreKind.SIGMOIDS:
        kept["were_sigmoids"] = np.ones(1, np.uint8)
    return kept | {"column_names": np.array(names, np.dtypes.StringDType())}


def _kind_of(scores: Any) -> ScoreKind:
    """Scores from 0 to 1 are probabilities if rows sum to 1, and else sigmoids if they come near 0.

    A cosine head on non-negative features stays well above that, and gives logits like any other.
    """
    sum_to_one, lowest, highest = True, 1.0, 0.0
    for _, block in blocks(scores):
        block = _floats(block)
        lowest, highest = min(lowest, block.min()), max(highest, block.max())
        if lowest < 0 or highest > 1:
            return ScoreKind.LOGITS
        sum_to_one = sum_to_one and np.allclose(block.sum(axis=1), 1, atol=0.02)
    if sum_to_one:
        return ScoreKind.PROBABILITIES
    return ScoreKind.SIGMOIDS if lowest < 0.05 and highest > 0.5 else ScoreKind.LOGITS


def _floats(block: Any) -> np.ndarray:
    return to_host(as_array(block)).astype(np.float32)
