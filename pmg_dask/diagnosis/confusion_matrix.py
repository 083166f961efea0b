"""The confusion matrix of a run's predictions, without its diagonal and its zeros."""

import numpy as np

from pmg_dask.measures.outcome import Outcome
from pmg_dask.measures.run_view import Reads, RunView
from pmg_dask.measures.settings import Settings
from pmg_dask.measures.steps import Table, WholeRun

CONFUSIONS = Table("confusions", {"predicted": "string", "count": "int64"})


def _confusions(run: RunView, settings: Settings) -> list[Outcome]:
    """For each class, the commonest first."""
    if run.predictions is None:
        return [Outcome()] * len(run.classes)
    outcomes = []
    for c in run.classes:
        predicted, counts = np.unique(run.predictions[run.rows_of(c)], return_counts=True)
        order = np.argsort(-counts, kind="stable")
        entries = [(run.names[predicted[i]], int(counts[i])) for i in order if predicted[i] != c]
        outcomes.append(Outcome(data={CONFUSIONS.name: entries}))
    return outcomes


CONFUSION_MATRIX = WholeRun(
    name="confusion_matrix",
    version=1,
    reads=Reads.NOTHING,
    function=_confusions,
    table=CONFUSIONS,
)
