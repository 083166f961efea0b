"""Deciding whether a network's outputs stand for the data's classes."""

from collections import defaultdict
from collections.abc import Sequence

from pmg_dask.store.spelling import loosely

NATURAL, MAPPED = "natural", "mapped"
"""How timm's training script numbered the classes. `load_model` notes it as `class_order`."""


def match_head(
    width: int,
    head_classes: Sequence[str] | None,
    classes: Sequence[str],
    order: str | None = None,
) -> tuple[list[str] | None, str]:
    """The class that each of the head's outputs predicts, or None; and the reason, in words.

    An output may have several names, separated by commas, as ImageNet's do. A head that has names
    is matched by them, and may have more classes than the data. For one that has none, the
    `order` may be known to be NATURAL or MAPPED.
    """
    if not width:
        return None, "the model has no classifier"
    if head_classes is None:
        if order == MAPPED:
            return None, "the head was trained with a class map: give that as --head-classes"
        if width == len(classes) and order == NATURAL:
            from timm.utils import natural_key

            reason = "taken to be in natural order, as timm trains it"
            return sorted(classes, key=natural_key), reason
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
