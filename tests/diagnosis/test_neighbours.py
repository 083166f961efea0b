"""Neighbours are those of a float64 search, however the work is cut up."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pmg_dask as pmg
from pmg_dask._base.arrays import to_host
from pmg_dask.geometry import nearest
from pmg_dask.plan import jobs, run_tasks
from pmg_dask.store.embeddings import Store
from tests.diagnosis.helpers import brute_force, classifier
from tests.helpers import assert_same, command

CLOUDS = {
    "gaussian": lambda rng, n, p: rng.normal(size=(n, p)).astype("f4"),
    "half precision": lambda rng, n, p: rng.normal(size=(n, p)).astype("f2"),
    "bits": lambda rng, n, p: rng.integers(0, 2, (n, p)),
    "copies": lambda rng, n, p: rng.normal(size=(5, p))[rng.integers(0, 5, n)],
    "far from the origin": lambda rng, n, p: 1e9 + rng.normal(size=(n, p)),
    "tight clusters": lambda rng, n, p: (
        rng.normal(size=(3, p))[rng.integers(0, 3, n)] + 1e-9 * rng.normal(size=(n, p))
    ),
    "all scales": lambda rng, n, p: (
        rng.normal(size=(n, p)) * 10.0 ** rng.integers(-3, 4, (n, 1))
    ).astype("f4"),
    "huge": lambda rng, n, p: (1e30 * rng.normal(size=(n, p))).astype("f4"),
    "tiny": lambda rng, n, p: 1e-60 * rng.normal(size=(n, p)),
}


@pytest.mark.parametrize("kind", CLOUDS)
@given(
    n=st.integers(2, 300),
    p=st.integers(1, 40),
    k=st.integers(1, 30),
    block=st.sampled_from([(1, 64), (7, 50), (512, 2048)]),
)
def test_neighbours_equal_a_brute_force_search(xp, kind, n, p, k, block):
    x, k = CLOUDS[kind](np.random.default_rng([n, p]), n, p), min(k, n - 1)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(nearest, "CPU_BLOCK", block)
        patch.setattr(nearest, "GPU_BLOCK", block)
        rows, distances = map(to_host, pmg.neighbours(xp.asarray(x), k))
    expected = brute_force(x, k)
    np.testing.assert_array_equal(rows, expected[0])
    np.testing.assert_allclose(distances, expected[1], rtol=1e-12)


def test_a_row_too_large_for_float32_products_harms_no_other(xp):
    x = np.random.default_rng(0).normal(size=(200, 8)).astype("f4")
    x[[3, 150]] *= 1e25
    rows = to_host(pmg.neighbours(xp.asarray(x), 5)[0])
    np.testing.assert_array_equal(rows, brute_force(x, 5)[0])


def test_normalised_neighbours_are_those_by_cosine():
    from sklearn.neighbors import NearestNeighbors

    x = classifier(10)[0]
    expected = NearestNeighbors(n_neighbors=4, metric="cosine").fit(x).kneighbors()[1]
    np.testing.assert_array_equal(pmg.neighbours(x, 4, normalize=True)[0], expected)


@pytest.mark.parametrize(("k", "words"), [(5, "only 4 others"), (0, "from 1"), (2.5, "whole")])
def test_a_k_that_cannot_be_is_refused(k, words):
    with pytest.raises(pmg.InputError, match=words):
        pmg.neighbours(np.eye(5), k)


@pytest.fixture
def small_tiles(monkeypatch):
    limits = {"TILE_ROWS": 70, "TILE_VALUES": 2500, "READ_VALUES": 1000, "WHOLE_VALUES": 0}
    for name, value in limits.items():
        monkeypatch.setattr(jobs, name, value)
    monkeypatch.setattr(jobs, "_ONE_TASK_SECONDS", 0)


@pytest.fixture
def codes(tmp_path):
    """Binary codes, whose distances are full of ties, in a store."""
    x, labels, _ = classifier(50, classes=6)
    x = np.hstack([x > 0.5, np.random.default_rng(0).random((300, 12)) < 0.5]).astype("f4")
    pmg.add_run(tmp_path / "s", x, labels)
    return x, labels


@pytest.fixture
def searched(monkeypatch):
    """The tiles that are computed."""
    tiles, search = [], run_tasks.search

    def counting(source, job, tile, *rest):
        tiles.append(tile)
        return search(source, job, tile, *rest)

    monkeypatch.setattr(run_tasks, "search", counting)
    return tiles


def test_tiles_give_the_purity_of_a_brute_force_search(xp, codes, tmp_path, client, request):
    x, labels = codes
    whole = pmg.analyze(xp.asarray(x), labels, measures="purity")
    near = labels[brute_force(x, 10)[0]]
    expected = [(near[labels == c] == c).mean() for c in range(6)]
    np.testing.assert_allclose(whole.purity.values.ravel(), expected)
    rival, (share,) = next(iter(json.loads(whole.rivals.values.flat[0]).items()))
    assert (rival, share) == ("1", pytest.approx((near[labels == 0] == 1).mean()))

    request.getfixturevalue("small_tiles")
    tiles = request.getfixturevalue("searched")
    swept = pmg.sweep(tmp_path / "s", tmp_path / "r", client, measures="purity", progress=False)
    assert len(tiles) == 30
    assert_same(swept, whole)
    assert not (tmp_path / "r" / "tiles").exists()


@pytest.mark.parametrize("normalize", [False, True])
def test_one_tile_and_many_agree_on_odd_rows(xp, normalize, searched, monkeypatch):
    x, labels, _ = classifier(400, classes=6)
    x[10:20], x[30], x[31] = x[0], 1e4 * x[30], 0
    labels[10:20] = labels[0]
    options = {"measures": "purity", "normalize": normalize}
    whole = pmg.analyze(xp.asarray(x), labels, **options)
    assert len(searched) == 1
    assert whole.duplicates.sum() == 10
    monkeypatch.setattr(jobs, "WHOLE_VALUES", 0)
    monkeypatch.setattr(jobs, "TILE_ROWS", 700)
    assert_same(pmg.analyze(xp.asarray(x), labels, **options), whole)
    assert len(searched) == 1 + 4


def test_no_tile_reads_a_whole_run(codes, small_tiles, tmp_path, client, monkeypatch):
    sizes, clouds = [], Store.clouds

    def counting(self, run, classes):
        sizes.append(len(classes))
        return clouds(self, run, classes)

    monkeypatch.setattr(Store, "clouds", counting)
    pmg.sweep(tmp_path / "s", tmp_path / "r", client, measures="purity", progress=False)
    assert set(sizes) == {1}


def test_a_search_resumes_from_its_saved_tiles(
    codes, small_tiles, searched, tmp_path, client, monkeypatch
):
    def sweep():
        return pmg.sweep(tmp_path / "s", tmp_path / "r", client, measures="purity", progress=False)

    def failing(source, job, tile, *rest):
        if tile.first == 0:
            raise OSError("the disk is away")
        return search(source, job, tile, *rest)

    search = run_tasks.search
    with monkeypatch.context() as patch:
        patch.setattr(run_tasks, "search", failing)
        assert "the disk is away" in sweep().reason.values.flat[0]
    saved = sorted((tmp_path / "r" / "tiles").glob("*/*"))
    assert len(saved) == 24
    saved[0].write_bytes(saved[0].read_bytes()[:-9])
    searched.clear()
    resumed = sweep()
    assert len(searched) == 6 + 1
    assert_same(resumed, pmg.analyze(*codes, measures="purity"))


def test_a_large_run_is_asked_about_a_sample_and_says_so(tmp_path, client):
    x, labels, _ = classifier(200, classes=6)
    x, labels = x[kept := (labels > 0) | (np.arange(1200) < 150)], labels[kept]
    small, whole = (labels == 0).sum(), pmg.analyze(x, labels, measures="purity")
    pmg.add_run(tmp_path / "s", x, labels)
    options = "--measures", "purity", "--cluster", client.scheduler.address
    done = command(
        "run", tmp_path / "s", "--out", tmp_path / "r", "--neighbour-rows", 500, *options
    )
    found = pmg.open_results(tmp_path / "r")
    assert found.n_asked.values.ravel().tolist() == [small] + [(500 - small) // 5] * 5
    assert found.purity.values.flat[0] == whole.purity.values.flat[0]  # it searches every row
    np.testing.assert_allclose(found.purity, whole.purity, atol=0.05)
    assert "seeded sample" in done.err
    assert "seeded sample" in command("classes", tmp_path / "r").out


def test_chosen_classes_are_still_measured_among_all(codes, tmp_path, client):
    options = {"measures": "purity", "progress": False, "select": {"label": ["1", "4"]}}
    found = pmg.sweep(tmp_path / "s", tmp_path / "r", client, **options)
    assert_same(found.purity, pmg.analyze(*codes, measures="purity").purity.sel(label=[1, 4]))


def test_oversampling_a_class_does_not_make_it_pure():
    x, labels, _ = classifier(40, classes=6)
    again = np.tile(np.flatnonzero(labels == 0), 12)
    oversampled = pmg.analyze(np.vstack([x, x[again]]), np.r_[labels, labels[again]])
    assert_same(oversampled.purity, pmg.analyze(x, labels).purity)
