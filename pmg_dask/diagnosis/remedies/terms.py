"""A remedy's logits are a weighted sum of terms, and an offset for each class."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import ClassVar

import numpy as np

from pmg_dask._base.arrays import Array, namespace, to_host
from pmg_dask.diagnosis.probe import Space
from pmg_dask.measures.scores import ScoreKind, were_zeros

_HUGE = np.float32(1e30)


@dataclass(frozen=True)
class Batch:
    """Some rows, whose embeddings are read only if a term asks. Those may be on a GPU."""

    read: Callable[[], Array]
    space: Space | None
    given_logits: np.ndarray
    kind: ScoreKind
    held_out: slice | None = None  # which of the held-out rows they are, if they are not new

    @cached_property
    def features(self) -> Array:
        assert self.space is not None
        return self.space.project(self.read())

    @cached_property
    def logits(self) -> np.ndarray:
        """No offset lifts a probability of 0, so its logit is minus infinity."""
        logits = np.minimum(self.given_logits, _HUGE)
        if self.kind is not ScoreKind.LOGITS:
            logits[were_zeros(logits)] = -np.inf
        return logits

    def masked(self, scores: np.ndarray) -> np.ndarray:
        """A class that the model rules out with a logit of minus infinity stays ruled out."""
        is_masked = self.given_logits == -np.inf
        return np.where(is_masked, np.float32(-np.inf), scores) if is_masked.any() else scores


def batches(rows: int, classes: int) -> Iterator[slice]:
    height = min(max(2**22 // classes, 256), 16384)
    return (slice(top, min(top + height, rows)) for top in range(0, rows, height))


@dataclass(frozen=True)
class Term:
    """Every field is an array, and is saved with the remedy."""

    KINDS: ClassVar[dict[str, type[Term]]] = {}
    reads_embeddings: ClassVar[bool] = True

    def __init_subclass__(cls) -> None:
        Term.KINDS[cls.__name__] = cls

    def scores(self, batch: Batch) -> list[np.ndarray]:
        """Tables of (rows, classes) on the host, each of which gets a weight of its own."""
        raise NotImplementedError

    def arrays(self) -> dict[str, np.ndarray]:
        return {field.name: getattr(self, field.name) for field in fields(self)}


@dataclass(frozen=True)
class Head(Term):
    """The model's own logits."""

    reads_embeddings = False

    def scores(self, batch: Batch) -> list[np.ndarray]:
        return [batch.logits]


@dataclass(frozen=True)
class TopOfHead(Term):
    """The model's highest logits, with a floor under them so that other terms can overrule it."""

    reads_embeddings = False
    count: np.ndarray
    depth: np.ndarray  # of the floor, below a row's highest logit

    def scores(self, batch: Batch) -> list[np.ndarray]:
        logits, count = np.maximum(batch.logits, -_HUGE), int(self.count)
        lowest_kept = np.partition(logits, -count, axis=1)[:, -count, None]
        gaps = np.maximum(logits, lowest_kept) - logits.max(axis=1, keepdims=True)
        return [np.maximum(gaps, -self.depth)]


@dataclass(frozen=True)
class Linear(Term):
    """A linear head on the probe's features."""

    weight: np.ndarray
    bias: np.ndarray

    def scores(self, batch: Batch) -> list[np.ndarray]:
        x = batch.features
        return [to_host(x @ namespace(x).asarray(self.weight).T) + self.bias]
