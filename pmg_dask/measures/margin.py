"""The measures of a class that come from the model's scores."""

import numpy as np

from pmg_dask.measures.outcome import Outcome
from pmg_dask.measures.run_view import RunView
from pmg_dask.measures.settings import Settings
from pmg_dask.measures.steps import Cost, WholeRun


def _margin_and_loss(run: RunView, settings: Settings) -> list[Outcome]:
    """Each class's means, with standard errors that take a group's rows together."""
    scores = run.scores()
    if scores is None:
        reasons = dict.fromkeys(["margin", "loss"], "the run has no logits")
        return [Outcome({}, reasons)] * len(run.classes)
    columns, (cluster_of, classes) = {}, run.clusters
    clusters = np.bincount(classes)
    for name, values in ("margin", scores.margin), ("loss", scores.loss):
        columns[name] = means = np.bincount(run.labels, values) / run.sizes
        squares = np.bincount(classes, np.bincount(cluster_of, values - means[run.labels]) ** 2)
        with np.errstate(all="ignore"):  # one row has no error
            columns[f"{name}_se"] = np.sqrt(squares * clusters / (clusters - 1.0)) / run.sizes
    return [Outcome({name: float(x[c]) for name, x in columns.items()}) for c in run.classes]


LOGITS = WholeRun(
    name="logits",
    version=2,
    measures={
        "margin": "Mean lead of the own class's logit over the highest other",
        "loss": "Mean cross-entropy of the logits",
    },
    any_size=("margin", "loss"),
    function=_margin_and_loss,
    run_cost=lambda n, p, classes: Cost(0.02 + 5e-7 * n, 500 * n),
)
