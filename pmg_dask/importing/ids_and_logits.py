"""What a store keeps of each row beside its embedding: its id, and its highest logits."""

from typing import Any

import numpy as np

from pmg_dask._base.arrays import as_array, to_host
from pmg_dask._base.spool import blocks
from pmg_dask.errors import InputError
from pmg_dask.store.classes import Classes

TOP = 16
"""The logits kept of each row, beside its own class's. All of 10,000 would be 40 kB a row."""

_MOST_REPEATS = 4096  # a sampler pads each process by less than a batch


def extras_of(n: int, classes: Classes, ids: Any, logits: Any) -> dict[str, np.ndarray]:
    """Arrays by name, in the order of the stored rows. docs/formats.md describes them."""
    extras = {}
    if ids is not None:
        if (ids := as_ids(ids)).shape != (n,):
            raise InputError(f"there are {n} rows of embeddings but ids of shape {ids.shape}")
        extras["ids"] = ids[classes.rows]
    shape: tuple[int, ...] = getattr(logits, "shape", ())
    if len(shape) == 2 and shape[0] == n and shape[1] > 1:
        extras |= _highest(logits, classes)
    return extras


def as_ids(ids: Any) -> np.ndarray:
    """Whole numbers, or text."""
    ids = to_host(as_array(ids))
    if ids.dtype.kind in "iu":
        return ids
    texts = [
        x.decode("utf-8", "backslashreplace") if isinstance(x, bytes) else str(x)
        for x in ids.ravel().tolist()
    ]
    return np.array(texts, np.dtypes.StringDType()).reshape(ids.shape)


def _highest(logits: Any, classes: Classes) -> dict[str, np.ndarray]:
    """Nothing, unless the columns are known classes and their largest are the predictions."""
    n, width = logits.shape
    names = [(classes.outputs or {}).get(i, str(i)) for i in range(width)]
    column_of = {name: i for i, name in enumerate(names)}
    columns = np.array([column_of.get(name, -1) for name in classes.names])
    if (columns[: len(classes.sizes)] < 0).any():
        return {}
    own = np.zeros(n, int)
    own[classes.rows] = columns[classes.labels]
    k = min(TOP, width)
    top, values = np.empty((n, k), np.int32), np.empty((n, k), np.float32)
    own_values, totals = np.empty((2, n), np.float32)
    are_probabilities = None
    for start, block in blocks(logits):
        block, rows = to_host(as_array(block)).astype(np.float32), slice(start, start + len(block))
        if are_probabilities is None:
            are_probabilities = block.min() >= 0 and np.allclose(block.sum(axis=1), 1, atol=0.01)
        if are_probabilities:
            block = np.log(np.maximum(block, np.finfo(np.float32).tiny))
        highest = np.argpartition(-block, k - 1, axis=1)[:, :k]
        order = np.argsort(-np.take_along_axis(block, highest, 1), axis=1, kind="stable")
        top[rows] = np.take_along_axis(highest, order, 1)
        values[rows] = np.take_along_axis(block, top[rows], 1)
        own_values[rows] = block[np.arange(len(block)), own[rows]]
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
    return kept | {"column_names": as_ids(np.array(names, object))}


def repeated_rows(embeddings: Any, ids: np.ndarray, keep: np.ndarray) -> np.ndarray:
    """The kept rows that repeat an earlier one, as a distributed sampler's padding does.

    Ids may be of patients, or start again in each shard, so the embeddings must agree too.
    """
    rows = np.flatnonzero(keep)
    _, firsts, codes = np.unique(ids[rows], return_index=True, return_inverse=True)
    originals = rows[firsts[codes]]
    later, earlier = rows[originals != rows], originals[originals != rows]
    if not 0 < len(later) <= _MOST_REPEATS:
        return later[:0]
    wanted = np.union1d(later, earlier)
    pieces = []
    for start, block in blocks(embeddings):
        here = wanted[(wanted >= start) & (wanted < start + len(block))] - start
        pieces.append(to_host(as_array(block))[here].astype(np.float64))
    x = np.concatenate(pieces)
    a, b = x[np.searchsorted(wanted, later)], x[np.searchsorted(wanted, earlier)]
    centre = x.mean(axis=0) if len(later) > 1 else 0
    spread = np.linalg.norm(x - centre, axis=1).mean()
    return later[np.linalg.norm(a - b, axis=1) <= 0.01 * spread]
