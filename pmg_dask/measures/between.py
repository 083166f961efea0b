"""The built-in measures that see a whole run. docs/measures.md defines each."""

from __future__ import annotations

from pmg_dask.measures.head import margin_and_loss
from pmg_dask.measures.overlap import overlap
from pmg_dask.measures.prototypes import collapse, few_shot_snr
from pmg_dask.measures.run_view import Reads
from pmg_dask.measures.steps import Cost, WholeRun

OVERLAP = WholeRun(
    name="overlap",
    version=1,
    measures={"purity": "Share of each row's nearest neighbours in the run that have its label"},
    any_size=("purity",),
    reads=Reads.KNN | Reads.KNN_IN_TRAINING,
    function=overlap,
    figures={
        "risk": "The forecast of weakness, from 0 to 1, from this run's neighbours and logits",
        "n_asked": "Rows whose neighbours were found",
        "clusters": "Large parts of the class between which no row has a neighbour",
    },
    lists={
        "rivals": "JSON: each rival's share of the neighbours, and the chance that logits give it",
        "confusions": "JSON: the rows that were predicted as each other class",
        "rows_to_check": "JSON: likely wrong labels, leaks, near-copies and outliers",
    },
    run_cost=lambda n, p, classes: Cost(3e-6 * n + 3e-4 * classes, 1200 * n),
)

LOGITS = WholeRun(
    name="logits",
    version=1,
    measures={
        "margin": "Mean lead of the own class's logit over the highest other",
        "loss": "Mean cross-entropy of the logits",
    },
    any_size=("margin", "loss"),
    reads=Reads.NOTHING,
    function=margin_and_loss,
    run_cost=lambda n, p, classes: Cost(0.02 + 5e-7 * n, 500 * n),
)


def _against_means(n: int, p: int, classes: int) -> Cost:
    return Cost(1e-8 * n * p + 1e-10 * n * p * (p + classes), 8 * classes * (4 * p + classes))


FEW_SHOT = WholeRun(
    name="few_shot",
    version=1,
    measures={"few_shot_snr": "Signal-to-noise ratio of few-shot learning against other classes"},
    parameters=("shots",),
    function=few_shot_snr,
    run_cost=_against_means,
)

COLLAPSE = WholeRun(
    name="collapse",
    version=1,
    measures={
        "nc1": "Neural collapse: variance within the class, against that between the means",
        "nc2_norm": "Neural collapse: how much longer the class's centred mean is than the average",
        "nc2_angle": "Neural collapse: how far its cosines with other means are from a simplex's",
        "nearest_mean_error": "Neural collapse: share of rows that are nearer another class's mean",
    },
    function=collapse,
    run_cost=_against_means,
)
