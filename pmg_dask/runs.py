"""A run: one set of embeddings, placed on the axes of a study."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xxhash

from pmg_dask.arrays import Array, to_host
from pmg_dask.config import unknown
from pmg_dask.inputs import Classes

AXES = ("dataset", "model", "seed", "split", "layer", "epoch")


ABOUT_CELLS = {
    "accuracy": "Share of the class's samples that were predicted correctly",
    "n_samples": "Points in the class",
    "n_measured": "Points in each sample that was measured",
    "duplicates": "Points of such a sample that were merged with another",
    "comparable": "Whether the class is large enough to enter correlations",
    "held_out": "Whether the accuracy is on samples that the model was not trained on",
    "status": "done, undefined, failed or pending; empty where the run lacks the class",
    "reason": "Why values are missing",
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


def digest(x: np.ndarray) -> str:
    state = xxhash.xxh3_128(f"{x.dtype.str}{x.shape}".encode())
    state.update(np.ascontiguousarray(x).data)
    return state.hexdigest()


@dataclass(frozen=True)
class Run:
    """What planning needs to know of a run. The lists have one entry per class."""

    axes: dict[str, str]
    width: int
    labels: list[str]
    sizes: list[int]
    accuracies: list[float | None]
    digests: list[str]
    digest: str  # of the embeddings, labels, predictions and accuracies together
    held_out: bool  # false for accuracies on a training split
    depth: int | None = None  # puts its layer in order among the model's others

    @classmethod
    def of(cls, axes: dict[str, str], clouds: Iterable[Array], classes: Classes) -> Self:
        digests, width = [], 0
        for cloud in clouds:
            digests.append(digest(to_host(cloud)))
            width = cloud.shape[1]
        predicted = None if classes.predictions is None else digest(classes.predictions)
        parts = digests, classes.names, predicted, classes.given_accuracies
        whole = xxhash.xxh3_128_hexdigest(repr(parts).encode())
        training = re.search("(?<![a-z])train", axes.get("split", "").lower())
        held_out = classes.given_accuracies is not None or not training
        labels = classes.names[: len(digests)]
        accuracies = classes.accuracies()
        return cls(axes, width, labels, classes.sizes, accuracies, digests, whole, held_out)


def run_path(axes: Mapping[str, str]) -> str:
    """Where a store keeps a run: a name that is safe on any file system, whatever the axes hold."""
    readable = re.sub("[^A-Za-z0-9]+", "-", "-".join(axes.values()))[:80].strip("-")
    return f"runs/{readable}-{hashlib.sha256(json.dumps(axes).encode()).hexdigest()[:12]}"


def embeddings_path(run: Run) -> str:
    return f"{run_path(run.axes)}/{run.digest}/embeddings"
