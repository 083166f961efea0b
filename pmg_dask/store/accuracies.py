"""Matching a table of accuracies to a run's classes."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from pmg_dask._base.arrays import as_array, to_host
from pmg_dask._base.console import listed
from pmg_dask.errors import InputError, OptionError
from pmg_dask.store.spelling import loosely


def match_accuracies(
    given: Any, names: Sequence[str], known: Mapping[int, str] | None
) -> list[float | None]:
    """Each class's accuracy, from a mapping by name or number, or a list by number.

    `known` names the classes' numbers. Values above 1 mean percentages.
    """
    is_list = not hasattr(given, "items")
    pairs = enumerate(to_host(as_array(given)).ravel()) if is_list else given.items()
    try:
        table = {str(key): float(value) for key, value in pairs}
    except (TypeError, ValueError) as error:
        raise InputError(f"accuracy must hold a number per class: {error}") from error
    numbers = {name: str(number) for number, name in (known or {}).items()}
    if is_list and table.keys() != set(numbers.values() or names):  # it could be a list by epoch
        raise InputError(f"a list of accuracies is for classes 0 to {len(table) - 1}: name them")

    by_name = _keys_by_name(names, table)
    by_number = {name: numbers[name] for name in names if numbers.get(name) in table}
    keys = by_number if (is_list and numbers) or len(by_number) > len(by_name) else by_name
    if missing := [name for name in names if name not in keys]:
        others = [key for key in table if key not in keys.values()]
        raise OptionError(
            f"the accuracy table lacks {len(missing)} of the run's {len(names)} classes "
            f"({listed(missing)}), and has {listed(others)} besides: give --accuracy a table "
            "with the run's own labels, and an empty cell where an accuracy is unknown"
        )
    values = np.array([table[keys[name]] for name in names])
    if np.isnan(values).all():
        raise InputError("the accuracy table has no value for any of the run's classes")
    if (bad := (values < 0) | (values > 100)).any():
        raise InputError(f"class {names[int(bad.argmax())]!r} has an accuracy of {values[bad][0]}")
    if np.nanmax(values) > 1:
        values /= 100
    return [None if math.isnan(value) else value for value in values.tolist()]


def _keys_by_name(names: Sequence[str], table: Mapping[str, float]) -> dict[str, str]:
    """A name that is not in the table takes the one spare key that is spelt like it."""
    spare: dict[str, list[str]] = {}
    for key in table.keys() - set(names):
        spare.setdefault(loosely(key), []).append(key)
    keys = {}
    for name in names:
        if name in table:
            keys[name] = name
        elif len(alike := spare.pop(loosely(name), [])) == 1:
            keys[name] = alike[0]
    return keys
