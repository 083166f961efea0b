"""Deciding whether a network's outputs stand for the data's classes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from pmg_dask.store.spelling import loosely


def match_head(
    width: int,
    head_classes: Sequence[str] | None,
    classes: Sequence[str],
    order: Callable[[str], Any] | None = None,
) -> tuple[list[str] | None, str]:
    """The class that each of the head's outputs predicts, or None; and the reason, in words.

    An output may have several names, separated by commas, as ImageNet's do. A head that has names
    is matched by them, and may have more classes than the data. One that has none may be
    known to have its classes sorted by the key `order`.
    """
    if not width:
        return None, "the model has no classifier"
    if head_classes is None:
        if width == len(classes) and order:
            return sorted(classes, key=order), "taken to be in natural order, as timm trains it"
        if width == len(classes):
            return list(classes), "taken to be in the order of the classes"
        return None, f"the model's head has {width:,} classes and the data has {len(classes):,}"
    if len(head_classes) != width:
        return None, f"the model's head has {width:,} outputs but {len(head_classes):,} names"
    outputs = defaultdict(set)
    for i, names in enumerate(head_classes):
        for name in [names, *names.split(",")]:
            outputs[loosely(name)].add(i)
    exact = {name: {i} for i, name in enumerate(head_classes)}
    matches = {name: exact.get(name) or outputs[loosely(name)] for name in classes}
    if not (missing := [name for name in classes if len(matches[name]) != 1]):
        mine = {min(matches[name]): name for name in classes}
        if len(mine) == len(classes):
            return [mine.get(i, name) for i, name in enumerate(head_classes)], "matched by name"
        return None, "two of the classes are the same output of the model's head"
    if set(classes) == set(map(str, range(width))):
        return list(map(str, range(width))), "matched by number"
    return None, f"the model's head has no one class named {missing[0]!r}"
