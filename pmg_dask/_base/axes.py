"""The axes that place a run in a study, and the variables that describe a cell."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from pmg_dask._base.validation import unknown

AXES = ("dataset", "model", "seed", "split", "layer", "epoch")


ABOUT_CELLS = {
    "accuracy": "Share of the class's samples that were predicted correctly",
    "n_samples": "Points in the class",
    "n_measured": "Points in each sample that was measured",
    "duplicates": "Rows that repeat another, exactly or nearly, and are left out of the geometry",
    "comparable": "Whether the class has the common size, which most correlations need",
    "held_out": "Whether the accuracy is on samples that the model was not trained on",
    "status": "done, undefined, failed or pending; empty where the run lacks the class",
    "reason": "Why values are missing",
    "n_usable": "The rows that remain",
    "n_wild": "Rows that are far from the rest of the class, and are left out of the geometry",
    "same_rows": "Whether the accuracy was counted on the rows that were measured",
    "layer_depth": "The layer's place in its network, where that is known",
    "duplicate_rows": "The first 1,000 duplicates, by their rows in the user's data",
    "wild_rows": "The first 1,000 wild rows, numbered in the same way",
    "cell_id": "Names the cell in the tables that the results carry",
}
"""The variables that results hold beside the measures."""


def place(given: Mapping[str, Any]) -> dict[str, str]:
    """The axes that are set, as text and in their usual order. Model and seed always are."""
    for name in given:
        if name not in AXES:
            raise unknown("axis", name, AXES)
    values = {"model": "model", "seed": 0} | {k: v for k, v in given.items() if v not in (None, "")}
    return {name: str(values[name]) for name in AXES if name in values}


def describe(axes: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={value}" for name, value in axes.items())


def natural_order(names: Iterable[str]) -> list[str]:
    """Distinct names, with resnet9 before resnet18."""

    def key(name: str) -> tuple[list[int | str], str]:
        parts = re.split("([0-9]+)", name)
        return [int(part) if i % 2 else part for i, part in enumerate(parts)], name

    return sorted(set(names), key=key)


def are_numbers(names: Iterable[str]) -> bool:
    """Whether nothing is lost by making integers of them, as it would be of `007`."""
    return all(re.fullmatch("0|-?[1-9][0-9]{0,17}", name) for name in names)
