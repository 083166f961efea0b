"""Which of a model's layers, epochs and splits its findings rest on."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

from pmg_dask._base.axes import is_training, natural_order
from pmg_dask.analysis.groups import Group


class Leads(NamedTuple):
    """The groups that stand for one model on one dataset."""

    groups: list[int]  # positions among all the groups; only one, unless an order is unknown
    unordered: tuple[str, ...]  # "layer" or "epoch", if there is no telling which is the last


def leads(groups: Sequence[Group]) -> list[Leads]:
    """For each model, its last epoch's last layer, on the training split if that will do."""
    by_model: dict[object, list[int]] = {}
    for i, group in enumerate(groups):
        by_model.setdefault((group.axes.get("dataset"), group.axes.get("model")), []).append(i)
    chosen = []
    for members in by_model.values():
        members = [i for i in members if not groups[i].no_accuracy] or members
        unordered: tuple[str, ...] = ()
        for axis in "epoch", "layer":
            if (last := last_value([groups[i] for i in members], axis)) is None:
                unordered += (axis,)
            else:
                members = [i for i in members if groups[i].axes.get(axis, "") == last]
        by_place: dict[object, list[int]] = {}
        for i in members:
            place = groups[i].axes.get("layer"), groups[i].axes.get("epoch")
            by_place.setdefault(place, []).append(i)
        best = [max(each, key=lambda i: _preference(groups[i])) for each in by_place.values()]
        chosen.append(Leads(best, unordered))
    return chosen


def last_value(groups: Sequence[Group], axis: str) -> Any:
    """One model's last layer or epoch, or None if that is unknown.

    A run that names no layer or epoch is of the finished network's own embedding.
    """
    if any(group.axes.get(axis, "") == "" for group in groups):
        return ""
    order = in_order(groups, axis)
    return order[-1] if order else None


def in_order(groups: Sequence[Group], axis: str) -> list[Any] | None:
    """One model's named layers or epochs, first to last, or None if their order is unknown.

    It is known from their depths, or if their names differ only in a number, as block9 and block10.
    """
    depths = {group.axes[axis]: group.depth for group in groups if group.axes[axis] != ""}
    distinct = {depth for depth in depths.values() if not math.isnan(depth)}
    if axis == "layer" and len(distinct) == len(depths):
        return sorted(depths, key=depths.__getitem__)
    by_name = {str(value): value for value in depths}
    if len({re.sub("[0-9]+", "0", name) for name in by_name}) > 1:
        return None
    order = [by_name[name] for name in natural_order(by_name)]
    from_the_end = all(re.fullmatch("-[0-9]+", name) for name in by_name)  # -1 is the last
    return order[::-1] if from_the_end else order


def _preference(group: Group) -> tuple[bool, ...]:
    """Geometry and accuracy from the same rows share their noise, which inflates r."""
    split = group.axes.get("split", "")
    measured = any(not group.pairs(name).obstacle() for name in group.values)
    return measured, is_training(split), "test" in split.lower()
