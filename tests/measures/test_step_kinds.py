"""A measure of any kind is one step, which the rest of the package needs no word of."""

from dataclasses import replace
from unittest import mock

import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform

import pmg_dask as pmg
from pmg_dask.measures.outcome import Outcome
from pmg_dask.measures.run_view import Reads
from pmg_dask.measures.steps import (
    AcrossClasses,
    AtEachPoint,
    Cost,
    FromDistances,
    PerCloud,
    Table,
    WholeRun,
)
from pmg_dask.plan import knn_tasks
from tests.diagnosis.helpers import brute_force
from tests.helpers import assert_same, small_run

RANGE = PerCloud(
    name="range",
    version=1,
    measures={"top": "The largest value"},
    function=lambda x, info, settings: Outcome({"top": float(x.max())}),
)
DIAMETER = FromDistances(
    name="diameter",
    version=1,
    measures={"diameter": "The longest distance"},
    function=lambda stacked, distances, settings: [
        Outcome({"diameter": float(each)}) for each in distances.diameters
    ],
)
SPACING = AtEachPoint(
    name="spacing",
    version=1,
    measures={"spacing": "Mean distance to the third neighbour"},
    neighbours=lambda settings: 3,
    function=lambda around, settings: around.radii.T[:1],
    name_rows=lambda rows, radii: {"spacing": radii},
)
RANK = AcrossClasses(
    name="rank",
    version=1,
    measures={"larger_classes": "Classes with a longer diameter"},
    per_class=DIAMETER,
    function=lambda classes, sizes, settings: [
        Outcome(
            {"larger_classes": sum(b.values["diameter"] > a.values["diameter"] for b in classes)}
        )
        for a in classes
    ],
)


def test_each_kind_runs_in_memory_and_on_a_cluster(tmp_path, client):
    run = small_run()
    clouds = [run["embeddings"][run["labels"] == label] for label in range(6)]
    diameters = np.array([pdist(x).max() for x in clouds])
    expected = {
        "top": [x.max() for x in clouds],
        "spacing": [np.sort(squareform(pdist(x)))[:, 3].mean() for x in clouds],
        "larger_classes": (diameters > diameters[:, None]).sum(axis=1),
    }
    found = pmg.analyze(**run, measures=[RANGE, SPACING, RANK])
    for name, values in expected.items():
        np.testing.assert_allclose(found[name].squeeze(), values, rtol=1e-6)
    pmg.add_run(tmp_path / "s", **run)
    options = {"measures": [RANGE, SPACING, RANK], "progress": False}
    assert_same(pmg.sweep(tmp_path / "s", tmp_path / "r", client, **options), found)
    assert pmg.measure(clouds[0], DIAMETER) == pytest.approx({"diameter": diameters[0]})


def test_a_step_states_its_own_cost(store, tmp_path, client):
    huge = PerCloud(**vars(RANGE) | {"cost": lambda n, p: Cost(bytes=2**50)})
    with pytest.raises(pmg.InputError, match="needs about"):
        pmg.sweep(store, tmp_path / "r", client, measures=huge, progress=False)


def hubs(run, settings):
    """How often each row is another's neighbour."""
    counts = np.bincount(run.knn.neighbours[:, : settings.purity_k].ravel(), None, len(run.labels))
    outcomes = []
    for rows in map(run.rows_of, run.classes):
        hub = int(run.given_rows[rows][counts[rows].argmax()])
        values = {"hubness": float(counts[rows].max()), "mean_count": counts[rows].mean()}
        outcomes.append(Outcome(values, data={"hubs": [(hub,)]}))
    return outcomes


HUBS = WholeRun(
    name="hubs",
    version=1,
    measures={"hubness": "The most lists of neighbours that one row is in"},
    reads=Reads.KNN,
    function=hubs,
    figures={"mean_count": "The same for the average row"},
    table=Table("hubs", {"row": "int64"}),
)


def test_a_new_whole_run_measure_needs_no_second_search(tmp_path, client, monkeypatch):
    run = small_run()
    pmg.add_run(tmp_path / "s", **run)
    searches = mock.Mock(wraps=knn_tasks.search_tile)
    monkeypatch.setattr(knn_tasks, "search_tile", searches)

    def sweep(*measures, k=10):
        options = {"measures": list(measures), "purity_k": k, "progress": False}
        return pmg.sweep(tmp_path / "s", tmp_path / "r", client, **options)

    def expected(k):
        counts = np.bincount(brute_force(run["embeddings"], k)[0].ravel(), minlength=300)
        return [counts[run["labels"] == c].max() for c in range(6)]

    sweep("purity")
    assert searches.call_count == 1
    for step in HUBS, HUBS, replace(HUBS, version=2):
        results = sweep("purity", step)
        assert results.hubness.values.ravel().tolist() == expected(10)
    assert searches.call_count == 1
    assert run["labels"][pmg.table(tmp_path / "r", "hubs").row].tolist() == list(range(6))
    (tmp_path / "r" / "dataset.msgpack").unlink()
    (tmp_path / "r" / ".zmetadata").unlink()
    assert_same(pmg.open_results(tmp_path / "r").hubness, results.hubness)  # from its records

    # The step does not list purity_k, but its key has the graph's.
    assert sweep(HUBS, k=4).hubness.values.ravel().tolist() == expected(4)
    assert searches.call_count == 2
    for graph in (tmp_path / "r" / "graphs").iterdir():
        graph.write_bytes(graph.read_bytes()[:-1] + b"?")
    assert sweep(replace(HUBS, version=3)).hubness.values.ravel().tolist() == expected(10)
    assert searches.call_count == 3


def test_a_step_gets_only_what_its_key_covers():
    results = pmg.analyze(**small_run(), measures=replace(HUBS, reads=Reads.ROWS))
    assert "needs reads=Reads.KNN" in results.reason.values.flat[0]
