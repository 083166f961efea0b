"""Matching the rows of two files by their ids."""

from collections.abc import Mapping

import numpy as np

from pmg_dask._base.console import listed
from pmg_dask.errors import OptionError
from pmg_dask.importing.roles import is_index, plain


def join(
    ours: Mapping[str, np.ndarray], theirs: Mapping[str, np.ndarray]
) -> tuple[np.ndarray, str] | None:
    """For each of our rows, the row of theirs with its id, and the name of those ids.

    It is None if the two have no ids in common, so that rows go by their order.
    """
    import pandas as pd

    pairs = [(a, b) for a in ours for b in theirs if not is_index(a) and not is_index(b)]
    pairs.sort(key=lambda pair: plain(pair[0]) != plain(pair[1]))
    fault = None
    for a, b in pairs:
        mine, other = ours[a].astype(str), pd.Index(theirs[b].astype(str))
        if np.array_equal(mine, other):
            return np.arange(len(mine)), b
        missing = mine[~pd.Index(mine).isin(other)]
        if other.is_unique and not len(missing):
            return other.get_indexer(mine), b
        if len(missing) and (len(missing) < len(mine) or plain(a) == plain(b)):
            fault = (
                fault
                or f"its {b!r} lacks {len(missing):,} of the rows' ids: {listed(missing.tolist())}"
            )
        elif not len(missing):
            fault = fault or f"its {b!r} has {other[other.duplicated()][0]!r} more than once"
    if fault:
        raise OptionError(f"{fault}. To match rows by their order, --ignore the embeddings' ids")
    _check_indexes(ours, theirs)
    return None


def _check_indexes(ours: Mapping[str, np.ndarray], theirs: Mapping[str, np.ndarray]) -> None:
    """A table's index may have been reset, so it is no id. But it may be one, too."""
    for a in filter(is_index, ours):
        for b in filter(is_index, theirs):
            mine, other = ours[a].astype(str), theirs[b].astype(str)
            if set(mine) == set(other) and not np.array_equal(mine, other):
                raise OptionError(
                    "both tables have an index, in different orders: name both 'id' to match "
                    f"rows by it, or pass --ignore {a!r} to match them by their order"
                )
