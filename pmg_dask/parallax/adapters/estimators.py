"""scikit-learn's classifiers and outlier detectors, and bare linear heads, as models."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from pmg_dask._base.arrays import Array, device_namespace
from pmg_dask.errors import explain
from pmg_dask.parallax.adapters.labels import position
from pmg_dask.parallax.oracle import ModelError, Region


@dataclass(frozen=True)
class LinearHead:
    weight: np.ndarray  # (classes, features)
    bias: np.ndarray


def from_head(
    head: LinearHead, label: Any, threshold: float | None, class_names: Any, gpu: bool
) -> Region:
    column = position(label, range(len(head.bias)), class_names)
    try:
        xp = device_namespace(gpu)
        weight, bias = xp.asarray(head.weight), xp.asarray(head.bias)
    except (ImportError, RuntimeError) as error:
        raise ModelError(f"a linear head needs CuPy to run on a GPU: {explain(error)}") from error

    def accepts(points: Array) -> Array:
        logits = _scores(points @ weight.T + bias)
        logits -= logits.max(axis=1, keepdims=True)
        if threshold is None:
            return logits[:, column] == 0
        odds = xp.exp(logits)
        return odds[:, column] >= threshold * odds.sum(axis=1)

    return Region(accepts, xp.asarray, gpu, linear=True)


def from_estimator(
    estimator: Any, label: Any, threshold: float | None, class_names: Any, columns: Any
) -> Region:
    """`columns` are the data's own names, if it has any; the estimator checks their order."""
    import pandas as pd
    from sklearn import base, exceptions, utils

    kind = type(estimator).__name__
    detector = base.is_outlier_detector(estimator)
    if not (detector or base.is_classifier(estimator)):
        raise ModelError(f"{kind} is neither a classifier nor an outlier detector")
    try:
        utils.validation.check_is_fitted(estimator)
    except exceptions.NotFittedError as error:
        raise ModelError(f"the {kind} is not fitted yet") from error
    if not hasattr(estimator, "predict"):
        raise ModelError(f"this {kind} cannot judge new points: fit it with novelty=True")
    if threshold is not None and (detector or not hasattr(estimator, "predict_proba")):
        raise ModelError(f"{kind} gives no probabilities, so it takes no threshold")
    if detector and label is not None:
        raise ModelError(f"{kind} is an outlier detector, so it takes no class")
    column = 0 if detector else position(label, estimator.classes_, class_names)
    wanted = 1 if detector else estimator.classes_[column]
    fitted_names = getattr(estimator, "feature_names_in_", None)
    # `predict` turns NaN scores into some class, so the first batch's scores are looked at too.
    unseen = [m for m in ("decision_function", "predict_proba") if hasattr(estimator, m)][:1]

    def accepts(points: Any) -> np.ndarray:
        if fitted_names is not None:
            points = pd.DataFrame(points, columns=fitted_names if columns is None else columns)
        if threshold is not None:
            return _scores(estimator.predict_proba(points))[:, column] >= threshold
        if unseen:
            _scores(getattr(estimator, unseen.pop())(points))
        return estimator.predict(points) == wanted

    return Region(accepts, linear=type(estimator).__module__.startswith("sklearn.linear_model"))


def _scores(values: Array) -> Array:
    if np.isnan(values).any():
        raise ModelError("the model's scores hold NaN")
    return values
