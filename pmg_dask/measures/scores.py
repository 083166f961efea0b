"""What a classifier's logits say of each row, from the highest few that a store keeps.

Every step reads the scores through `Scores`, whose unit is the spread of the margins. So nothing
that is built on it depends on the scale of the logits, or on a few extreme ones.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from enum import StrEnum, auto
from functools import cached_property
from typing import Self

import numpy as np

_FLOAT32 = np.finfo(np.float32)
_LOG_OF_ZERO = np.log(_FLOAT32.tiny)  # as a store keeps a probability of 0
_EXTREME = 20  # times the median size of a margin


class ScoreKind(StrEnum):
    """What a model gives."""

    LOGITS = auto()
    PROBABILITIES = auto()  # or their logarithms
    SIGMOIDS = auto()

    @classmethod
    def of(cls, extras: Mapping[str, np.ndarray]) -> ScoreKind:
        """What a run's logits were read from."""
        if "were_sigmoids" in extras:
            return cls.SIGMOIDS
        return cls.PROBABILITIES if np.abs(extras["log_sum_exp"]).max() < 0.03 else cls.LOGITS

    def in_two_columns(self, single: np.ndarray) -> np.ndarray:
        """A binary model's one score is for its second class."""
        first = np.zeros_like(single) if self is ScoreKind.LOGITS else 1 - single
        return np.column_stack([first, single])

    def as_logits(self, scores: np.ndarray) -> np.ndarray:
        if self is ScoreKind.LOGITS or (scores < 0).any():
            return scores
        logs = np.log(np.maximum(scores, _FLOAT32.tiny))
        if self is ScoreKind.SIGMOIDS:
            logs -= np.log(np.maximum(1 - scores, _FLOAT32.epsneg / 2))
        return logs


def were_zeros(logits: np.ndarray) -> np.ndarray:
    """Which logits stand for a probability of 0."""
    return np.isclose(logits, _LOG_OF_ZERO, rtol=1e-6)


@dataclass(frozen=True)
class Scores:
    """Arrays have a row for each of the run's rows. Outputs are the columns of the logits."""

    outputs: list[str]  # the class of each
    own: np.ndarray  # the output of each row's label
    others: np.ndarray  # its highest outputs
    gaps: np.ndarray  # how far each of those is above its own; minus infinity for the own itself
    loss: np.ndarray
    extreme: float  # no margin is larger: one that was, as with a masked output, is cut to this

    @classmethod
    def of(
        cls, extras: Mapping[str, np.ndarray], names: Sequence[str], sizes: Sequence[int]
    ) -> Self | None:
        """From a run's extras, and its classes. None if it has no logits."""
        if "top_logits" not in extras:
            return None
        outputs, others = extras["column_names"].tolist(), extras["top_columns"]
        column = {name: i for i, name in enumerate(outputs)}
        own = np.repeat([column[name] for name in names[: len(sizes)]], sizes)
        logits = _without_zeros(np.column_stack([extras["own_logit"], extras["top_logits"]]))
        is_own = others == own[:, None]
        with np.errstate(invalid="ignore", over="ignore"):  # two masked outputs have no gap
            gaps = np.nan_to_num(logits[:, 1:] - logits[:, :1], nan=-np.inf, neginf=-np.inf)
            loss = extras["log_sum_exp"].astype(np.float64) - logits[:, 0]
        gaps[is_own] = -np.inf
        sizes_of_margins = np.abs(highest := gaps.max(axis=1))
        usual = sizes_of_margins[(sizes_of_margins > 0) & (sizes_of_margins < np.finfo("f4").max)]
        extreme = np.float32(_EXTREME * np.median(usual) if len(usual) else 1)
        gaps = np.minimum(gaps, extreme)
        gaps[(highest < -extreme)[:, None] & ~is_own] = -extreme
        # The difference of two logits cannot show a small loss, which the gaps can.
        small = np.log1p(np.exp(np.minimum(gaps, 0)).sum(axis=1, dtype=np.float64))
        loss = np.where(small < 1e-4, small, np.fmin(loss, extreme + np.log(len(outputs))))
        return cls(outputs, own, others, gaps, loss, float(extreme))

    def of_rows(self, rows: np.ndarray) -> Self:
        """They have a scale of their own."""
        arrays = {name: getattr(self, name)[rows] for name in ("own", "others", "gaps", "loss")}
        return replace(self, **arrays)

    @cached_property
    def margin(self) -> np.ndarray:
        """The own logit, less the highest other."""
        return -self.gaps.max(axis=1).astype(np.float64)

    @cached_property
    def scale(self) -> float:
        """The standard deviation of the margins that are not extreme."""
        ordinary = self.margin[np.abs(self.margin) < self.extreme]
        return (float(ordinary.std()) if len(ordinary) else 0) or self.extreme / _EXTREME

    def probabilities(self, temperature: float, gaps: np.ndarray | None = None) -> np.ndarray:
        """The softmax probability of each of `others`, from their gaps or from changed ones.

        The temperature is in units of `scale`.
        """
        gaps = self.gaps if gaps is None else gaps
        scaled = gaps / np.float32(temperature * self.scale)
        highest = np.maximum(scaled.max(axis=1, keepdims=True), 0)
        weights = np.exp(scaled - highest)
        return weights / (weights.sum(axis=1, keepdims=True) + np.exp(-highest))


def _without_zeros(logits: np.ndarray) -> np.ndarray:
    """A probability of 0 was too small to be shown, so it counts as half the least that is."""
    if not (is_zero := were_zeros(logits)).any():
        return logits
    shown = logits[~is_zero].min(initial=0)
    return np.where(is_zero & (shown > _LOG_OF_ZERO), np.float32(shown - np.log(2)), logits)
