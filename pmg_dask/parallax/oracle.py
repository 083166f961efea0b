"""Asking a model about many points: in bounded batches, counted, and with its answers checked."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from pmg_dask._base.arrays import Array, to_host
from pmg_dask.errors import InputError, PmgError, explain
from pmg_dask.kernels import kernel
from pmg_dask.kernels.primitives import first_item, item_step

# The most (rows, numbers) in a batch. On a CPU, a small network's layers then stay in cache.
_CPU_BATCH = 2**13, 2**20
_GPU_BATCH = 2**19, 2**23


class ModelError(InputError):
    """A model that cannot be asked, or whose answers cannot be used."""


@dataclass(frozen=True)
class Region:
    """The points that a model accepts, whatever kind of model it is."""

    accepts: Callable[[Any], Any]
    place: Callable[[np.ndarray], Any] = np.ascontiguousarray  # puts points where it computes
    gpu: bool = False
    linear: bool = False


class Oracle:
    """A model of samples with a given shape, which are held as flat rows."""

    def __init__(self, region: Region, shape: tuple[int, ...], batch_size: int | None) -> None:
        self.region = region
        self.shape = shape
        rows, numbers = _GPU_BATCH if region.gpu else _CPU_BATCH
        self.batch_size = batch_size or max(1, min(rows, numbers // math.prod(shape)))
        self.queries = 0
        self.seconds = 0.0

    def at(self, x: np.ndarray) -> np.ndarray:
        """Whether each row is accepted. The model gets copies, which it may overwrite."""
        return self._batches(len(x), lambda part: self.region.place(x[part].copy()))

    def between(self, placed: Any, low: np.ndarray, high: np.ndarray, t: float) -> np.ndarray:
        """Whether the point a fraction `t` of the way along each pair of rows is accepted."""

        def points(part: slice) -> Any:
            a, b = low[part], high[part]
            if not isinstance(placed, np.ndarray):
                start = placed[a]
                return start + t * (placed[b] - start)
            out = np.empty((len(a), placed.shape[1]), placed.dtype)
            _interpolate(len(a), placed, a, b, placed.dtype.type(t), out)
            return out

        return self._batches(len(low), points)

    def _batches(self, count: int, points: Callable[[slice], Any]) -> np.ndarray:
        accepted = np.empty(count, bool)
        for start in range(0, count, self.batch_size):
            part = slice(start, start + self.batch_size)
            accepted[part] = self._ask(points(part).reshape(-1, *self.shape))
        return accepted

    def _ask(self, points: Any) -> np.ndarray:
        began = time.perf_counter()
        try:
            answer = self.region.accepts(points)
            answer = to_host(answer.detach().cpu() if hasattr(answer, "detach") else answer)
        except PmgError:
            raise
        except Exception as error:
            raise ModelError(
                f"the model raised {explain(error)} (given points of shape {tuple(points.shape)})"
            ) from error
        self.seconds += time.perf_counter() - began
        self.queries += len(points)
        return _verdicts(answer, len(points))


def _verdicts(answer: np.ndarray, count: int) -> np.ndarray:
    if answer.shape not in ((count,), (count, 1)):
        raise ModelError(
            f"the model returned shape {answer.shape} for {count} points: it must return one "
            f"True or False per point, in shape ({count},)"
        )
    answer = answer.reshape(count)
    if answer.dtype == bool:
        return answer
    if answer.dtype.kind == "f" and np.isnan(answer).any():
        raise ModelError(f"the model returned NaN for {np.isnan(answer).sum()} of {count} points")
    if (odd := (answer != 0) & (answer != 1)).any():
        raise ModelError(
            f"the model returned {answer[odd].tolist()[0]!r}, not True or False: compare its "
            "scores with a threshold, or its predictions with a class"
        )
    return answer == 1


@kernel
def _interpolate(
    start: int, stop: int, x: Array, low: Array, high: Array, t: float, out: Array
) -> None:
    for item in range(first_item(start), stop, item_step()):
        a = x[low[item]]
        b = x[high[item]]
        point = out[item]
        for k in range(x.shape[1]):
            point[k] = a[k] + t * (b[k] - a[k])
