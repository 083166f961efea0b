"""Remedies for a model, from arrays in memory or from the runs of a store."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from pmg_dask._base.arrays import as_array, on_gpu, to_host
from pmg_dask._base.axes import place
from pmg_dask._base.console import messages
from pmg_dask._base.devices import on_own_device
from pmg_dask.diagnosis.remedies.remedy import Remedy
from pmg_dask.diagnosis.remedies.requests import Request
from pmg_dask.errors import InputError
from pmg_dask.importing.scores import with_a_column_each
from pmg_dask.pipeline.in_memory import run_in_memory
from pmg_dask.pipeline.networks import Network, improve_store
from pmg_dask.plan.selection import Selection
from pmg_dask.runtime.settings import ClusterSettings
from pmg_dask.store.runs import Run
from pmg_dask.store.sources import Arrays, InMemory

if TYPE_CHECKING:
    from distributed import Client


@on_own_device
def improve(
    embeddings: Any,
    labels: Any = None,
    logits: Any = None,
    *,
    held_out: tuple[Any, Any, Any] | None = None,
    objective: str | None = None,
    budget: float = 1.0,
    costs: Any = None,
    min_precision: Mapping[Any, float] | None = None,
    min_recall: Mapping[Any, float] | None = None,
    candidates: str | Iterable[str] = "default",
    class_names: Any = None,
    groups: tuple[Any, Any] | None = None,
    select: Mapping[str, Any] | None = None,
    client: Client | None = None,
) -> Any:
    """Try remedies for a classifier on rows that they were not fitted to, and give the best.

    Parameters
    ----------
    embeddings : array_like of shape (samples, features), or a path or URL
        Those of the training data; on a GPU, the products run there. Or else a store, or the
        results of a sweep of one, which takes the place of all the arrays.
    labels : array_like of shape (samples,)
        Each row's class.
    logits : array_like of shape (samples, classes)
        The model's scores for those rows: logits, probabilities or sigmoids, or a binary model's
        single one.
    held_out : (embeddings, labels, logits), optional
        Rows that the model was not trained on. Without them, only offsets are tried, and their
        figures are a forecast.
    objective : {'worst', 'accuracy', 'balanced', 'f1'}, optional
        What to raise. If unset, the recall of the worst tenth of the classes; or with a floor,
        accuracy.
    budget : float, default 1
        The most to give up for the worst classes, in points, of accuracy and of balanced accuracy.
    costs : dict or array_like of shape (classes, classes), optional
        Lower the mean cost instead. Keys are (true class, predicted class), and an error that is
        not among them costs 1. In an array, the rows are the true classes.
    min_precision, min_recall : dict, optional
        Floors from 0 to 1, by class.
    candidates : str or list, default 'default'
        Names of candidates, or ``all``, ``offsets`` or ``heads``.
    class_names : list or dict, optional
        The class of each column, if the labels are names.
    groups : (training, held-out), optional
        What each row is one of several of, such as its patient. Either may be None.
    select : dict, optional
        For a store: the values to keep on any axis, as in ``{"model": "vit"}``.
    client : distributed.Client, optional
        For a store: a cluster of your own, over which models and seeds fan out.

    Returns
    -------
    Remedy, or for a store a list with one for each model and seed
        Its ``name`` is ``no_change`` unless a gain is clear of noise. ``apply(embeddings, logits)``
        gives new logits, and ``save(file)`` writes it. ``table`` has a row for each candidate, and
        ``classes`` each class's precision and recall before and after, all from 0 to 1.

    Examples
    --------
    >>> import numpy as np
    >>> import pmg_dask as pmg
    >>> labels = np.arange(4000) % 4
    >>> x = 2 * np.eye(4)[labels] + np.random.default_rng(0).normal(size=(4000, 4))
    >>> logits = x - [2, 0, 0, 0]
    >>> train, val = ([each[rows] for each in (x, labels, logits)] for rows in np.s_[:2000, 2000:])
    >>> remedy = pmg.improve(*train, held_out=val, objective="accuracy")
    >>> int(remedy.offsets.argmax()), remedy.apply(x, logits).shape
    (0, (4000, 4))
    """
    request = Request.of(objective, budget, candidates, costs, min_precision, min_recall)
    if isinstance(embeddings, str | os.PathLike):
        if any(each is not None for each in (labels, logits, held_out, class_names, groups)):
            raise InputError("a store has its own labels, logits, splits and groups")
        selection, say = Selection.parse(select or {}), messages(False).print
        return list(improve_store(embeddings, selection, request, ClusterSettings(), say, client))
    if select or client:
        raise InputError("select and client are for a store, and these are arrays")
    if held_out is not None:
        _check_parts("held_out", held_out, "the embeddings", "the labels", "the logits")
    if groups is not None:
        _check_parts("groups", groups, "those of the training rows", "those of the held-out rows")
    return _in_memory(request, (embeddings, labels, logits), held_out, class_names, groups)


@on_own_device
def balance(
    embeddings: Any,
    labels: Any,
    logits: Any,
    budget: float = 1.0,
    *,
    held_out: tuple[Any, Any] | None = None,
    objective: str = "worst",
    class_names: Any = None,
    details: bool = False,
) -> Any:
    """Find offsets for the logits that raise the weakest classes. It is `improve` with only those.

    Parameters
    ----------
    embeddings : array_like of shape (samples, features)
        Those of the training data. One that is on a GPU is searched there.
    labels : array_like of shape (samples,)
        Each row's class.
    logits : array_like of shape (samples, classes)
        The model's outputs for those rows. Probabilities count as their logarithms.
    budget : float, default 1
        The most to give up, in points, of accuracy and of balanced accuracy.
    held_out : (labels, logits), optional
        Rows that the model was not trained on, which make the offsets and their cost surer.
    objective : {'worst', 'accuracy', 'balanced', 'f1'}, default 'worst'
        What to raise. The budget binds only the first.
    class_names : list or dict, optional
        The class of each column, if the labels are names.
    details : bool, default False
        Return the whole remedy.

    Returns
    -------
    ndarray of shape (classes,)
        To be added to the logits, or to the logarithms of probabilities. They are all zero if
        nothing is to be gained. With `details`, a result with these ``offsets``, class ``weights``
        for the next training, and the ``curve`` of the trade-off.

    Examples
    --------
    >>> import numpy as np
    >>> import pmg_dask as pmg
    >>> labels = np.arange(4000) % 10
    >>> signal = np.where(labels == 0, 1.5, 3)[:, None] * np.eye(10)[labels]
    >>> x = signal + np.random.default_rng(0).normal(size=(4000, 10))
    >>> int(pmg.balance(x, labels, 3 * x).argmax())
    0
    """
    request, other = Request.of(objective, budget, "offsets"), None
    if held_out is not None:
        _check_parts("held_out", held_out, "the labels", "the logits")
        other = None, *held_out
    remedy = _in_memory(request, (embeddings, labels, logits), other, class_names)
    return remedy if details else remedy.offsets


def _check_parts(name: str, given: Any, *parts: str) -> None:
    if not isinstance(given, tuple | list) or len(given) != len(parts):
        raise InputError(f"{name} must have {len(parts)} parts: {', '.join(parts)}")


def _in_memory(
    request: Request,
    training: tuple[Any, Any, Any],
    held_out: tuple[Any, Any, Any] | None,
    class_names: Any,
    groups: tuple[Any, Any] | None = None,
) -> Remedy:
    own_groups, held_out_groups = groups or (None, None)
    splits = [_split("train", *training, own_groups, class_names)]
    if held_out is not None:
        splits.append(_split("held-out", *held_out, held_out_groups, class_names))
    runs, arrays = zip(*splits, strict=True)
    network = Network(runs[0], runs[1] if held_out is not None else None)
    return network.improve(InMemory(runs, arrays), request, on_gpu(arrays[0].embeddings))


def _split(
    name: str, embeddings: Any, labels: Any, scores: Any, groups: Any, class_names: Any
) -> tuple[Run, Arrays]:
    """Without embeddings, near-duplicates are found by their scores."""
    logits = with_a_column_each(() if scores is None else scores, labels)
    if len(logits.shape) != 2 or logits.shape[1] < 2:
        raise InputError(
            f"remedies need logits with a column for each of two or more classes, and these have "
            f"shape {tuple(logits.shape)}"
        )
    if embeddings is None:
        embeddings = np.nan_to_num(to_host(as_array(logits)), posinf=0, neginf=0)
    axes = place({"split": name})
    return run_in_memory(axes, embeddings, labels, logits, groups=groups, class_names=class_names)
