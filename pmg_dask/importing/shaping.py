"""Turning feature maps, tokens and transposed matrices into a row per sample."""

import math
from typing import Any

import numpy as np

from pmg_dask._base.arrays import as_array
from pmg_dask._base.spool import Rows, Spool, Stream
from pmg_dask.errors import OptionError
from pmg_dask.importing.roles import Hints, PoolingRule


class Shaped(Rows):
    """Embeddings that are already pooled and turned."""


def as_matrix(x: Any, hints: Hints) -> Any:
    shape = tuple(x.shape)
    if hints.transpose:
        if len(shape) != 2:
            raise OptionError(f"--transpose is for matrices, and this has shape {shape}")
        whole = x[:] if isinstance(x, Rows | Spool | Stream) else x
        return Rows(shape[::-1], lambda rows: as_array(whole[:, rows]).T)
    if len(shape) <= 2:
        return x
    pool = hints.pool or (PoolingRule.flatten if sum(size > 1 for size in shape[1:]) <= 1 else None)
    if pool is None:
        raise OptionError(
            f"the embeddings have shape {shape}, like feature maps or tokens: say how each becomes "
            f"a vector with --pool {' or '.join(PoolingRule)}"
        )

    def pooled(block: np.ndarray) -> np.ndarray:
        if pool == PoolingRule.flatten:
            return block.reshape(len(block), -1)
        if pool == PoolingRule.first_token:
            return block[:, 0].reshape(len(block), -1)
        axes = (
            range(2, len(shape)) if pool == PoolingRule.channels_first else range(1, len(shape) - 1)
        )
        return block.mean(axis=tuple(axes), dtype=np.result_type(block.dtype, np.float32))

    pooled_shape = shape[0], pooled(as_array(x[:1])).shape[1]
    if isinstance(x, Stream):
        return Stream(pooled_shape, lambda: map(pooled, x.read()))

    # Blocks are sized by the pooled width, so each is read in parts that are sized by the full one.
    def take(rows: slice) -> np.ndarray:
        step = max(1, 2**22 // math.prod(shape[1:]))
        parts = [slice(i, min(i + step, rows.stop)) for i in range(rows.start, rows.stop, step)]
        return np.concatenate([pooled(as_array(x[part])) for part in parts])

    return Rows(pooled_shape, take)
