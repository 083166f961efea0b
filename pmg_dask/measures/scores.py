"""What a classifier's logits say of each row, from the highest few that a store keeps."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

_LOWEST = -1e4  # a masked output's logit is minus infinity


@dataclass(frozen=True)
class Scores:
    """Arrays have a row for each of the run's rows. Outputs are the columns of the logits."""

    outputs: list[str]  # the class of each
    own: np.ndarray  # the output of each row's label
    others: np.ndarray  # its highest outputs
    gaps: np.ndarray  # how far each of those is above its own; minus infinity for the own itself
    loss: np.ndarray

    @classmethod
    def of(
        cls, extras: Mapping[str, np.ndarray], names: Sequence[str], sizes: Sequence[int]
    ) -> Self | None:
        """From a run's extras, and its classes. None if it has no logits."""
        if "top_logits" not in extras:
            return None
        outputs, others = extras["column_names"].tolist(), extras["top_columns"]
        top, own_logit, total = (
            np.maximum(extras[name], np.float32(_LOWEST))
            for name in ("top_logits", "own_logit", "log_sum_exp")
        )
        column = {name: i for i, name in enumerate(outputs)}
        own = np.repeat([column[name] for name in names[: len(sizes)]], sizes)
        gaps = np.where(others == own[:, None], np.float32(-np.inf), top - own_logit[:, None])
        # The difference of two logits cannot show a small loss, which the gaps can.
        small = np.log1p(np.exp(np.minimum(gaps, 0)).sum(axis=1, dtype=np.float64))
        loss = total.astype(np.float64) - own_logit
        return cls(outputs, own, others, gaps, np.where(small < 1e-4, small, loss))

    @cached_property
    def margin(self) -> np.ndarray:
        """The own logit, less the highest other."""
        return -self.gaps.max(axis=1).astype(np.float64)

    @cached_property
    def scale(self) -> float:
        """The unit of temperatures, so that none depends on how confident the logits are."""
        return float(self.margin.std()) or 1.0

    def calibrated_loss(self) -> np.ndarray:
        """Each row's loss, once the logits are softened to be no surer than they are right."""
        accuracy, temperature = (self.margin > 0).mean(), 1.0
        some = self.gaps[:: max(1, len(self.gaps) // 5000)]
        while temperature < 100:
            others = self.probabilities(temperature / self.scale, some)
            if np.maximum(others.max(axis=1), 1 - others.sum(axis=1)).mean() <= accuracy + 0.03:
                break
            temperature *= 1.15
        if temperature == 1:
            return self.loss
        return np.logaddexp(0, np.logaddexp.reduce(self.gaps / temperature, axis=1))

    def probabilities(self, temperature: float, gaps: np.ndarray | None = None) -> np.ndarray:
        """The softmax probability of each of `others`, from their gaps or from changed ones."""
        gaps = self.gaps if gaps is None else gaps
        scaled = gaps / np.float32(temperature * self.scale)
        highest = np.maximum(scaled.max(axis=1, keepdims=True), 0)
        weights = np.exp(scaled - highest)
        return weights / (weights.sum(axis=1, keepdims=True) + np.exp(-highest))
