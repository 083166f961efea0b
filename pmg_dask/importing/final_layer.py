"""Logits from a linear classifier whose weights were saved beside the embeddings."""

import re
from collections.abc import Iterator, Sequence

import numpy as np

from pmg_dask._base.arrays import as_array
from pmg_dask._base.spool import Stream, blocks
from pmg_dask.importing.containers import Arrays
from pmg_dask.importing.parts import Part
from pmg_dask.importing.roles import plain

_LAYER = "(head|fc|classifier|linear)_"
_WEIGHT, _BIAS = f"{_LAYER}(weights?|w)|coef", f"{_LAYER}(bias(es)?|b)|intercept"


def read_head(arrays: Arrays, names: Sequence[str]) -> dict[str, np.ndarray]:
    """The weights and then any bias, by their keys. Nothing, unless it is plain which they are."""
    weights, biases = (
        [name for name in names if re.fullmatch(pattern, plain(name))]
        for pattern in (_WEIGHT, _BIAS)
    )
    if len(weights) != 1 or len(biases) > 1:
        return {}
    head = {name: arrays[name]() for name in weights + biases}
    if [len(each.shape) for each in head.values()] not in ([2], [2, 1]):
        return {}
    return {name: np.asarray(as_array(each[:]), np.float32) for name, each in head.items()}


def logits_of_head(part: Part) -> Stream | None:
    """Computed as they are read. Whether they are the model's shows against its predictions."""
    if not part.head or "logits" in part.arrays:
        return None
    x, predictions = part.arrays["embeddings"], part.arrays.get("predictions")
    weight, *bias = part.head.values()
    weight = weight if weight.shape[1] == x.shape[1] else weight.T
    fits = weight.shape[1] == x.shape[1] and all(len(each) == len(weight) for each in bias)
    if not fits or len(getattr(predictions, "shape", ())) != 1:
        return None

    def read() -> Iterator[np.ndarray]:
        step = max(1, 2**22 // len(weight))
        for _, block in blocks(x):
            for start in range(0, len(block), step):
                rows = np.asarray(as_array(block[start : start + step]), np.float32)
                with np.errstate(all="ignore"):  # the embeddings are checked later
                    logits = rows @ weight.T + sum(bias)
                yield logits

    return Stream((x.shape[0], len(weight)), read)
