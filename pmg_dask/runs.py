"""A run: one set of embeddings, placed on the axes of a study."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import xxhash

from pmg_dask.arrays import Array, namespace, to_host
from pmg_dask.config import unknown
from pmg_dask.inputs import Classes

AXES = ("dataset", "model", "seed", "split", "layer", "epoch")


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
    digest: str  # of the embeddings, labels and predictions together

    @classmethod
    def of(cls, axes: dict[str, str], embeddings: Array, classes: Classes) -> Self:
        xp = namespace(embeddings)
        digests = [digest(to_host(embeddings[xp.asarray(rows)])) for rows in classes.members()]
        predicted = None if classes.predictions is None else digest(classes.predictions)
        whole = xxhash.xxh3_128_hexdigest(repr((digests, classes.names, predicted)).encode())
        labels = classes.names[: len(digests)]
        width = embeddings.shape[1]
        return cls(axes, width, labels, classes.sizes, classes.accuracies(), digests, whole)
