"""Whether a verdict survives small moves of the data."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from pmg_dask._base.devices import on_own_device
from pmg_dask.errors import InputError
from pmg_dask.parallax.checking import prepare
from pmg_dask.parallax.edges import coarse_to_fine, first_rejected
from pmg_dask.parallax.matching import match
from pmg_dask.parallax.oracle import Oracle
from pmg_dask.parallax.queries import interrogate
from pmg_dask.parallax.rays import directions
from pmg_dask.parallax.result import Result, scale

_ATTEMPTS = 6


@dataclass(frozen=True, repr=False, eq=False)
class Stability:
    baseline: Result
    kappa: float
    trials: list[Result]  # their rows are positions in `baseline.rows`
    moves: np.ndarray  # (trials, points): how far each point went

    @property
    def agreeing(self) -> int:
        return sum(trial.verdict == self.baseline.verdict for trial in self.trials)

    @property
    def stable(self) -> bool:
        """Whether every trial has the baseline's verdict."""
        return self.agreeing == len(self.trials)

    def spread(self, name: str) -> tuple[float, float]:
        """The least and greatest value over the trials, of "lambda_lo" for instance."""
        values = [getattr(trial, name) for trial in self.trials]
        return min(values), max(values)

    def __repr__(self) -> str:
        spreads = (
            "λ_{} {} to {}".format(name, *map(scale, self.spread(f"lambda_{name}")))
            for name in ("sup", "lo", "hi")
        )
        return (
            f"{'Stable' if self.stable else 'Not stable'}: with each point moved by up to "
            f"{self.kappa:.4g} ({self.moves.mean():.4g} on average), {self.agreeing} of "
            f"{len(self.trials)} trials keep the verdict '{self.baseline.verdict}'. "
            f"Ranges: {', '.join(spreads)}."
        )


@on_own_device
def stability(
    x: Any, accepts: Any, kappa: float | None = None, trials: int = 5, **arguments: Any
) -> Stability:
    """Repeat `check`, with each point moved a little along a line within the model.

    Every trial moves the same landmarks, so that the moves alone account for any change.

    Parameters
    ----------
    x : array_like
        One sample per row, of any shape.
    accepts : callable, scikit-learn estimator or torch.nn.Module
        The model: a function from a batch of samples to one True or False each, a fitted outlier
        detector or classifier, or a module that returns logits.
    kappa : float, optional
        The farthest that a point moves. If unset, 1% of half the diameter.
    trials : int, default 5
        How often to move the points.
    **arguments
        The keywords of `check`.

    Returns
    -------
    Stability
        Whether the verdict is ``stable``, and the ``baseline`` and ``trials`` behind that.

    Examples
    --------
    >>> import numpy as np
    >>> from pmg_dask.parallax import stability
    >>> angles = np.arange(60) * 2 * np.pi / 60
    >>> x = np.column_stack([np.cos(angles), np.sin(angles)])
    >>> def ring(points):
    ...     return np.linalg.norm(points, axis=1) >= 0.8
    >>> stability(x, ring, kappa=0.02).stable
    True
    """
    if trials < 1 or (kappa is not None and not 0 < kappa < math.inf):
        raise InputError(f"stability needs a trial and a positive kappa, not {trials} and {kappa}")
    points, oracle, options = prepare(x, accepts, **arguments)
    baseline = match(interrogate(points, oracle, options))
    kappa = kappa or 0.01 * baseline.survey.edges.extent
    points = points[baseline.rows]
    rng = np.random.default_rng([options.random_seed, 3])
    results, moves = [], []
    for _ in range(trials):
        moved = _moved(oracle, points, kappa, options.samples, rng)
        results.append(match(interrogate(moved, oracle, options)))
        moves.append(np.linalg.norm(moved - points, axis=1))
    return Stability(baseline, kappa, results, np.array(moves))


def _moved(
    oracle: Oracle, x: np.ndarray, kappa: float, samples: int, rng: np.random.Generator
) -> np.ndarray:
    """A point whose move would leave the model tries half as far another way, and at last stays."""
    moved, waiting = x.copy(), np.arange(len(x))
    fractions = [1.0, *coarse_to_fine(samples)]
    for attempt in range(_ATTEMPTS):
        count = len(waiting)
        targets = x[waiting] + kappa / 2**attempt * directions(rng, count, x.shape[1])
        ends = np.concatenate([x[waiting], targets], dtype=x.dtype)
        starts = np.arange(count)
        clear = np.isnan(first_rejected(oracle, ends, starts, starts + count, fractions))
        moved[waiting[clear]] = targets[clear]
        waiting = waiting[~clear]
    return moved
