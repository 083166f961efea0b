"""A measure of any kind is one step, which the rest of the package needs no word of."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist, squareform

import pmg_dask as pmg
from pmg_dask.measures.outcome import Outcome
from pmg_dask.measures.steps import AcrossClasses, AtEachPoint, Cost, FromDistances, PerCloud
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
