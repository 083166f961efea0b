"""Offsets for a model's logits, from arrays in memory or from the runs of a store."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from pmg_dask._base.arrays import on_gpu
from pmg_dask._base.axes import place
from pmg_dask._base.devices import on_own_device
from pmg_dask._base.splits import is_training
from pmg_dask.analysis.final_runs import at_the_end, by_model
from pmg_dask.diagnosis.remedies.logit_adjustment import Balance
from pmg_dask.errors import InputError
from pmg_dask.importing.extras import extras_of
from pmg_dask.importing.scores import with_a_column_each
from pmg_dask.measures.scores import Scores
from pmg_dask.measures.settings import Settings
from pmg_dask.pipeline.in_memory import measure_here, run_in_memory
from pmg_dask.plan.recipe import Recipe
from pmg_dask.results.balances import (
    HeldOutScores,
    Risks,
    balance_of,
    held_out_scores,
    risks_in,
    scores_of,
)
from pmg_dask.results.tally import Tally
from pmg_dask.store.classes import group_rows
from pmg_dask.store.embeddings import Store
from pmg_dask.store.runs import Run
from pmg_dask.store.sources import InMemory, Source


@on_own_device
def balance(
    embeddings: Any,
    labels: Any,
    logits: Any,
    budget: float = 1.0,
    *,
    held_out: tuple[Any, Any] | None = None,
    class_names: Any = None,
    details: bool = False,
) -> Any:
    """Find offsets for the logits that raise the weakest classes, for a budget of mean accuracy.

    Parameters
    ----------
    embeddings : array_like of shape (samples, features)
        Those of the training data. One that is on a GPU is searched there.
    labels : array_like of shape (samples,)
        Each row's class.
    logits : array_like of shape (samples, classes)
        The model's outputs for those rows. Probabilities count as their logarithms.
    budget : float, default 1
        The most to give up of the classes' mean accuracy, in points.
    held_out : (labels, logits), optional
        Rows that the model was not trained on, which make the offsets and their cost surer.
    class_names : list or dict, optional
        The class of each column, if the labels are names.
    details : bool, default False
        Return the trade-off too.

    Returns
    -------
    ndarray of shape (classes,)
        To be added to the logits, or to the logarithms of probabilities. They are all zero if
        nothing is to be gained. With `details`, a result with these ``offsets``, class ``weights``
        for the next training, and the ``curve``.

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
    check_budget(budget)
    logits = _as_logits(logits, labels)
    run, arrays = run_in_memory(
        place({"split": "train"}), embeddings, labels, logits, class_names=class_names
    )
    other = None
    if held_out is not None:
        if not isinstance(held_out, tuple | list) or len(held_out) != 2:
            raise InputError("held_out must be a pair: the labels, and the logits")
        scores = _as_logits(held_out[1], held_out[0])
        classes = group_rows(len(scores), held_out[0], scores, class_names)
        other = Scores.of(extras_of(len(scores), classes, scores), classes.names, classes.sizes)
    source = InMemory([run], [arrays])
    risks = _risks(run, source, on_gpu(arrays.embeddings))
    result = balance_of(
        scores_of(run, source), risks, budget, HeldOutScores(other) if other else None
    )
    return result if details else result.offsets


def balance_store(
    store: Store,
    runs: Sequence[Run],
    budget: float,
    use_held_out: bool,
    swept: Tally | None = None,
) -> Iterator[tuple[dict[str, str], Balance]]:
    """For each model and seed, at its last layer and epoch. `swept` may have the risks."""
    check_budget(budget)
    training = [run for run in runs if is_training(run.axes.get("split", ""))]
    if not training:
        raise InputError(
            "the offsets are fitted to training data, and no run is of a split such as 'train': "
            "import one with --split train"
        )
    for members in by_model(training):
        for run in (training[i] for i in at_the_end(training, members).groups):
            head, held_out = scores_of(run, store), held_out_scores(run, runs, store)
            risks = (swept and risks_in(swept, run)) or _risks(run, store, gpu=False)
            axes = {axis: value for axis, value in run.axes.items() if axis != "split"}
            yield axes, balance_of(head, risks, budget, held_out, use_held_out)


def check_budget(budget: float) -> None:
    if not isinstance(budget, int | float | np.number) or not 0 <= budget <= 100:
        raise InputError(f"budget must be from 0 to 100 points of accuracy, not {budget!r}")


def _as_logits(scores: Any, labels: Any) -> Any:
    logits = with_a_column_each(() if scores is None else scores, labels)
    if len(logits.shape) != 2 or logits.shape[1] < 2:
        raise InputError(
            f"offsets need logits with a column for each of two or more classes, and these have "
            f"shape {tuple(logits.shape)}"
        )
    return logits


def _risks(run: Run, source: Source, gpu: bool) -> Risks:
    tally = measure_here([run], source, Recipe(Settings(measures=("purity",))), gpu).tally
    if not (risks := risks_in(tally, run)):
        why = tally.reasons()[0][0]["purity"]
        raise InputError(f"the offsets rest on each class's purity, and there is none: it {why}")
    return risks
