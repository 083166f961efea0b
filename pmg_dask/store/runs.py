"""A run: one set of embeddings, placed on the axes of a study."""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import accumulate
from typing import Self

import numpy as np
import xxhash

from pmg_dask._base.arrays import Array, to_host
from pmg_dask._base.splits import is_training
from pmg_dask.store.classes import Classes


def digest(x: np.ndarray) -> str:
    state = xxhash.xxh3_128(f"{x.dtype.str}{x.shape}".encode())
    state.update(np.ascontiguousarray(x).data)
    return state.hexdigest()


def overall_digest(
    digests: list[str],
    names: list[str],
    predictions: np.ndarray | None,
    given_accuracies: list[float | None] | None,
) -> str:
    predicted = None if predictions is None else digest(predictions)
    return xxhash.xxh3_128_hexdigest(repr((digests, names, predicted, given_accuracies)).encode())


def name_of_extras(extras: Mapping[str, np.ndarray]) -> str:
    state = xxhash.xxh3_64()
    for name, values in extras.items():
        is_text = values.dtype.kind == "T"
        state.update(
            f"{name} {json.dumps(values.tolist()) if is_text else digest(values)}".encode()
        )
    return f"extras-{state.hexdigest()}" if extras else ""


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
    accuracy_given: bool = False  # as a table, and not counted on these rows
    extras: str = ""  # names the group with its rows' ids, groups and logits, if it has any
    has_logits: bool = False
    has_groups: bool = False
    order: str = ""  # the digest of its rows' numbers in the user's data; unknown before 0.3

    @property
    def starts(self) -> list[int]:
        """Each class's first row, and then the number of rows."""
        return list(accumulate(self.sizes, initial=0))

    @property
    def mean_accuracy(self) -> float | None:
        """Over the classes that have one."""
        known = [each for each in self.accuracies if each is not None]
        return sum(known) / len(known) if known else None

    @property
    def size_range(self) -> str:
        """The rows of the smallest and the largest class, as in "90 to 1,200"."""
        return " to ".join(f"{size:,}" for size in sorted({min(self.sizes), max(self.sizes)}))

    @classmethod
    def of(
        cls,
        axes: dict[str, str],
        clouds: Iterable[Array],
        classes: Classes,
        extras: Mapping[str, np.ndarray],
    ) -> Self:
        digests, width = [], 0
        for cloud in clouds:
            digests.append(digest(to_host(cloud)))
            width = cloud.shape[1]
        overall = overall_digest(
            digests, classes.names, classes.predictions, classes.given_accuracies
        )
        given = classes.given_accuracies is not None
        return cls(
            axes=axes,
            width=width,
            labels=classes.names[: len(digests)],
            sizes=classes.sizes,
            accuracies=classes.accuracies(),
            digests=digests,
            digest=overall,
            held_out=given or not is_training(axes.get("split", "")),
            accuracy_given=given,
            extras=name_of_extras(extras),
            has_logits="top_logits" in extras,
            has_groups="groups" in extras,
            order=digest(classes.rows.astype("<i8")),
        )


def run_path(axes: Mapping[str, str]) -> str:
    """Where a store keeps a run: a name that is safe on any file system, whatever the axes hold."""
    readable = re.sub("[^A-Za-z0-9]+", "-", "-".join(axes.values()))[:80].strip("-")
    return f"runs/{readable}-{hashlib.sha256(json.dumps(axes).encode()).hexdigest()[:12]}"


def embeddings_path(run: Run) -> str:
    return f"{run_path(run.axes)}/{run.digest}/embeddings"
