"""Which rows a model got right, and how many independent rows they are worth.

Rows of one group are mostly right or wrong together, so n of them tell less than n others:

    n_effective = n / (1 + (m − 1) ρ)

Here m is the mean size of a class's groups, and ρ the correlation within groups. If the class's own
groups show more variance than that, as large ones that fail together do, it counts instead.
"""

import numpy as np
import xxhash

from pmg_dask.measures.outcome import Outcome
from pmg_dask.measures.run_view import RunView
from pmg_dask.measures.settings import Settings
from pmg_dask.measures.steps import Table, WholeRun

ANSWERS = Table("_answers", {"rows": "string", "right": "binary[pyarrow]"})
"""A bit for each row of a class, by which two runs are compared row by row.

Rows are in the order of their ids, or else of the file. `rows` is the same where those ids are.
"""


def _answers(run: RunView, settings: Settings) -> list[Outcome]:
    if run.predictions is None:
        return [Outcome()] * len(run.classes)
    right, ids = run.predictions == run.labels, run.extras().get("ids")
    worth, outcomes = _effective_sizes(right, run), []
    for c in run.classes:
        own, name = right[run.rows_of(c)], ""
        if ids is not None:
            texts = ids[run.rows_of(c)].astype(np.dtypes.StringDType())
            own = own[order := np.argsort(texts, kind="stable")]
            name = xxhash.xxh3_64_hexdigest("\0".join(texts[order].tolist()).encode())
        entries = [(name, np.packbits(own).tobytes())]
        outcomes.append(Outcome({"n_effective": float(worth[c])}, data={ANSWERS.name: entries}))
    return outcomes


def _effective_sizes(right: np.ndarray, run: RunView) -> np.ndarray:
    """ρ is one for the run, from the analysis of variance. It is 1 if the rows cannot show it."""
    labels, (cluster_of, classes) = run.labels, run.clusters
    n, sizes = run.sizes, np.bincount(cluster_of)
    of_cluster, of_class = np.bincount(cluster_of, right) / sizes, np.bincount(labels, right) / n
    squares, correlation = (of_cluster - of_class[classes]) ** 2, 1.0
    if len(labels) > len(sizes) > len(n):
        within = sizes @ (of_cluster * (1 - of_cluster)) / (len(labels) - len(sizes))
        between = sizes @ squares / (len(sizes) - len(n))
        size = (n - np.bincount(classes, sizes**2) / n).sum() / (len(sizes) - len(n))
        if within > 0:
            correlation = max(0.0, (between - within) / (between + (size - 1) * within))
    by_formula = 1 + (n / np.bincount(classes) - 1) * correlation
    if_independent = np.maximum(n * of_class * (1 - of_class), 1e-9)
    return n / np.maximum(by_formula, np.bincount(classes, sizes**2 * squares) / if_independent)


ANSWERS_BY_ROW = WholeRun(
    name="answers",
    version=1,
    function=_answers,
    figures={"n_effective": "The independent rows that the class's accuracy is worth"},
    table=ANSWERS,
)
