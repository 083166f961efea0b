"""Whatever a user calls a model and its data, as an oracle and a matrix."""

import sys
from typing import Any

import numpy as np

from pmg_dask._base.arrays import as_array, as_embeddings, namespace, on_gpu, to_host
from pmg_dask.errors import InputError
from pmg_dask.parallax.adapters.estimators import LinearHead, from_estimator, from_head
from pmg_dask.parallax.oracle import ModelError, Region


def as_points(x: Any) -> tuple[np.ndarray, tuple[int, ...]]:
    """Flat float32 or float64 rows on the host, and the shape of one sample."""
    shape = tuple(getattr(x, "shape", ()))[1:]
    if len(shape) > 1:
        x = to_host(as_array(x)).reshape(len(x), int(np.prod(shape)))
    rows = to_host(as_embeddings(x))
    rows = np.ascontiguousarray(rows, np.result_type(rows.dtype, np.float32))
    return rows, shape or rows.shape[1:]


def as_region(
    model: Any, x: Any, label: Any, threshold: float | None, class_names: Any, device: str | None
) -> Region:
    """A plain function is given the kind of array that `x` is: NumPy, CuPy or torch."""
    check_threshold(threshold)
    if is_module(model):
        from pmg_dask.parallax.adapters.networks import from_module

        return from_module(model, label, threshold, class_names, device)
    if isinstance(model, LinearHead) and device in (None, "cpu", "cuda"):
        return from_head(model, label, threshold, class_names, gpu=device == "cuda")
    if device not in (None, "cpu"):
        raise ModelError(f"only a torch module can be moved to the device {device!r}")
    if hasattr(model, "__sklearn_tags__") and not isinstance(model, type):
        return from_estimator(model, label, threshold, class_names, getattr(x, "columns", None))
    if not callable(model):
        raise ModelError(
            "the model must be a function, a scikit-learn estimator or a torch module, "
            f"not a {type(model).__name__}"
        )
    if label is not None or threshold is not None:
        raise ModelError("a function answers True or False, so it takes no class or threshold")
    if hasattr(x, "detach"):
        from pmg_dask.parallax.adapters.networks import from_function

        return from_function(model, x)
    return Region(model, namespace(x).asarray, gpu=True) if on_gpu(x) else Region(model)


def check_threshold(threshold: float | None) -> None:
    if threshold is not None and not 0 < threshold < 1:
        raise InputError(f"the threshold is a probability between 0 and 1, not {threshold}")


def is_module(model: Any) -> bool:
    return "torch" in sys.modules and isinstance(model, sys.modules["torch"].nn.Module)


def is_movable(model: Any) -> bool:
    """Whether the model takes a `device`."""
    return is_module(model) or isinstance(model, LinearHead)
