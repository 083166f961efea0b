"""Which of a model's layers, epochs and splits its findings rest on."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from pmg_dask._base.axes import natural_order
from pmg_dask._base.splits import to_report
from pmg_dask.analysis.groups import Group


class Leads(NamedTuple):
    """The groups that stand for one model on one dataset."""

    groups: list[int]  # positions among all the groups; only one, unless an order is unknown
    unordered: tuple[str, ...]  # "layer" or "epoch", if there is no telling which is the last


class Placed(Protocol):
    """A group, or a run."""

    @property
    def axes(self) -> Mapping[str, Any]: ...

    @property
    def depth(self) -> float | None: ...


def by_model(groups: Sequence[Placed]) -> list[list[int]]:
    """The positions of each model's groups, on each dataset."""
    models: dict[object, list[int]] = {}
    for i, group in enumerate(groups):
        models.setdefault((group.axes.get("dataset"), group.axes.get("model")), []).append(i)
    return list(models.values())


def at_the_end(groups: Sequence[Placed], members: list[int]) -> Leads:
    """Those of one model's groups that are of its last epoch and layer, where that is known."""
    unordered: tuple[str, ...] = ()
    for axis in "epoch", "layer":
        if (last := last_value([groups[i] for i in members], axis)) is None:
            unordered += (axis,)
        else:
            members = [i for i in members if groups[i].axes.get(axis, "") == last]
    return Leads(members, unordered)


def leads(groups: Sequence[Group]) -> list[Leads]:
    """For each model, its last epoch's last layer, on the training split if that will do."""
    chosen = []
    for members in by_model(groups):
        with_accuracy = [i for i in members if not groups[i].no_accuracy]
        members, unordered = at_the_end(groups, with_accuracy or members)
        by_place: dict[object, list[int]] = {}
        for i in members:
            place = groups[i].axes.get("layer"), groups[i].axes.get("epoch")
            by_place.setdefault(place, []).append(i)
        best = [min(each, key=lambda i: _preference(groups[i])) for each in by_place.values()]
        chosen.append(Leads(best, unordered))
    return chosen


def last_value(groups: Sequence[Placed], axis: str) -> Any:
    """One model's last layer or epoch, or None if that is unknown.

    A run that names no layer or epoch is of the finished network's own embedding.
    """
    if any(group.axes.get(axis, "") == "" for group in groups):
        return ""
    order = in_order(groups, axis)
    return order[-1] if order else None


def in_order(groups: Sequence[Placed], axis: str) -> list[Any] | None:
    """One model's named layers or epochs, first to last, or None if their order is unknown.

    It is known from their depths, or if their names differ only in a number, as block9 and block10.
    """
    depths: dict[Any, Any] = {
        group.axes[axis]: group.depth for group in groups if group.axes[axis] != ""
    }
    distinct = {depth for depth in depths.values() if depth is not None and not math.isnan(depth)}
    if axis == "layer" and len(distinct) == len(depths):
        return sorted(depths, key=depths.__getitem__)
    by_name = {str(value): value for value in depths}
    if len({re.sub("[0-9]+", "0", name) for name in by_name}) > 1:
        return None
    order = [by_name[name] for name in natural_order(by_name)]
    from_the_end = all(re.fullmatch("-[0-9]+", name) for name in by_name)  # -1 is the last
    return order[::-1] if from_the_end else order


def _preference(group: Group) -> tuple[int, ...]:
    measured = any(not group.pairs(name).obstacle() for name in group.values)
    return not measured, *to_report(group.axes.get("split", ""))
