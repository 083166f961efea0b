"""What a store keeps of each row beside its embedding: its id, its group and its highest logits."""

from typing import Any

import numpy as np

from pmg_dask._base.arrays import as_array, to_host
from pmg_dask._base.spool import blocks
from pmg_dask.errors import InputError
from pmg_dask.importing.scores import highest_logits
from pmg_dask.store.classes import Classes

_MOST_REPEATS = 4096  # a sampler pads each process by less than a batch
_NO_GROUP = ["", "nan", "None", "<NA>"]


def extras_of(
    n: int, classes: Classes, scores: Any, ids: Any = None, groups: Any = None
) -> dict[str, np.ndarray]:
    """Arrays by name, in the order of the stored rows. docs/formats.md describes them."""
    extras = {}
    if ids is not None:
        extras["ids"] = _for_each_row("ids", ids, n)[classes.rows]
    shape: tuple[int, ...] = getattr(scores, "shape", ())
    if len(shape) == 2 and shape[0] == n and shape[1] > 1:
        extras |= highest_logits(scores, classes)
    if groups is not None:
        extras |= _numbered_groups(_for_each_row("groups", groups, n)[classes.rows])
    return extras


def _for_each_row(what: str, given: Any, n: int) -> np.ndarray:
    if (values := as_ids(given)).shape not in ((n,), (n, 1)):
        raise InputError(f"there are {n} rows of embeddings but {what} of shape {values.shape}")
    return values.ravel()


def _numbered_groups(groups: np.ndarray) -> dict[str, np.ndarray]:
    """Each row's position among the groups' names, or -1 if it has none."""
    # A column of whole numbers with gaps has become floats.
    texts = np.array([str(each).removesuffix(".0") for each in groups.tolist()])
    named = ~np.isin(texts, _NO_GROUP)
    names, positions = np.unique(texts[named], return_inverse=True)
    if not len(names):
        return {}
    numbers = np.full(len(texts), -1, np.int32)
    numbers[named] = positions
    return {"groups": numbers, "group_names": as_ids(names)}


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
