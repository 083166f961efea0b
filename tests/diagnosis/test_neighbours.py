"""Neighbours are those of a float64 search, however the work is cut up."""

from collections import Counter
from unittest import mock

import numpy as np
import pytest
from distributed import get_task_stream
from hypothesis import given, settings
from hypothesis import strategies as st

import pmg_dask as pmg
from pmg_dask._base.arrays import to_host
from pmg_dask.geometry import nearest
from pmg_dask.measures.knn_graph import KnnGraph
from pmg_dask.measures.outcome import Outcome
from pmg_dask.measures.settings import Settings
from pmg_dask.pipeline.in_memory import run_in_memory
from pmg_dask.pipeline.loop import InProcess
from pmg_dask.pipeline.searches import Searches
from pmg_dask.plan import knn_tasks, knn_tiles
from pmg_dask.plan.screened import Screened
from pmg_dask.results.graphs import Graphs
from pmg_dask.store.embeddings import Store
from pmg_dask.store.runs import Run
from pmg_dask.store.sources import InMemory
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
    """A tile for each class."""
    for name in "READ_VALUES", "WHOLE_VALUES":
        monkeypatch.setattr(knn_tiles, name, 0)
    monkeypatch.setattr(knn_tiles, "TILE_SECONDS", 1e-6)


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
    tiles, search = [], knn_tasks._lists

    def counting(source, whose, tile, *rest):
        tiles.append(tile)
        return search(source, whose, tile, *rest)

    monkeypatch.setattr(knn_tasks, "_lists", counting)
    return tiles


@pytest.fixture
def reads(monkeypatch):
    """How often the search reads each class of each split. Screening has another way in."""
    counts, clouds = Counter(), Store.clouds

    def counting(self, run, classes):
        counts.update((run.axes.get("split"), c) for c in classes)
        return clouds(self, run, classes)

    monkeypatch.setattr(Store, "clouds", counting)
    return counts


def test_tiles_give_the_purity_of_a_brute_force_search(xp, codes, tmp_path, client, request):
    x, labels = codes
    whole = pmg.analyze(xp.asarray(x), labels, measures="purity")
    near = labels[brute_force(x, 10)[0]]
    expected = [(near[labels == c] == c).mean() for c in range(6)]
    np.testing.assert_allclose(whole.purity.values.ravel(), expected)
    rival, share = pmg.table(whole, "rivals").loc[0, ["rival", "share"]]
    assert (rival, share) == ("1", pytest.approx((near[labels == 0] == 1).mean()))

    request.getfixturevalue("small_tiles")
    tiles = request.getfixturevalue("searched")
    swept = pmg.sweep(tmp_path / "s", tmp_path / "r", client, measures="purity", progress=False)
    assert len(tiles) == 6
    assert_same(swept, whole)
    assert not (tmp_path / "r" / "tiles").exists()


@pytest.mark.parametrize("normalize", [False, True])
def test_one_tile_and_many_agree_on_odd_rows(xp, normalize, searched, monkeypatch, request):
    x, labels, _ = classifier(100, classes=6)
    x[10:20], x[30], x[31] = x[0], 1e4 * x[30], 0
    labels[10:20] = labels[0]
    options = {"measures": "purity", "normalize": normalize}
    whole = pmg.analyze(xp.asarray(x), labels, **options)
    assert len(searched) == 1
    assert whole.duplicates.sum() == 10
    request.getfixturevalue("small_tiles")
    monkeypatch.setattr(knn_tiles, "LEAST_PANEL", 300)
    monkeypatch.setattr(knn_tasks, "_CPU_PART", 130)
    assert_same(pmg.analyze(xp.asarray(x), labels, **options), whole)
    assert len(searched) == 1 + 2 * 6


@pytest.mark.parametrize("kind", ["bits", "copies", "tight clusters", "all scales"])
@given(
    sizes=st.lists(st.integers(1, 40), min_size=2, max_size=5),
    k=st.integers(2, 12),
    most=st.sampled_from([30, "all"]),
    is_held_out=st.booleans(),
    panel=st.sampled_from([7, 4096]),
)
@settings(max_examples=12)
def test_tiles_give_the_graph_of_a_brute_force_search(xp, kind, sizes, k, most, is_held_out, panel):
    rng, runs, arrays = np.random.default_rng(sizes), [], []
    for split, counts in ("test", sizes), ("train", sizes[:0:-1]):
        labels = rng.permutation(np.repeat(np.arange(len(counts)), counts))
        x = xp.asarray(CLOUDS[kind](np.random.default_rng(0), 300, 5)[rng.choice(300, len(labels))])
        run, own = run_in_memory({"split": split}, x, labels)
        runs, arrays = [*runs, run], [*arrays, own]
    subject, training = (Screened(run, (Outcome(),) * len(run.sizes)) for run in runs)
    options = Settings(purity_k=k, neighbour_rows=most)
    search = knn_tiles.Search(subject, training if is_held_out else None, options)
    graphs, executor = Graphs(), InProcess(InMemory(runs, arrays), xp is not np, fail)
    with mock.patch.multiple(knn_tiles, TILE_SECONDS=1e-6, READ_VALUES=0, LEAST_PANEL=panel):
        searches = Searches([search], graphs, memory=0)
        for _, (record,) in executor.search(searches.works):
            searches.take(record)

    graph = KnnGraph.from_bytes(graphs.read(search.key))
    asking, among = arrays[0], arrays[is_held_out]
    others = to_host(among.embeddings) if is_held_out else None
    count = min(k + 1, len(among.embeddings) - (not is_held_out))
    rows, distances = brute_force(to_host(asking.embeddings), count, others)
    queries = asking.classes.rows[graph.queries]
    np.testing.assert_array_equal(among.classes.rows[graph.neighbours], rows[queries])
    np.testing.assert_allclose(graph.distances, distances[queries], rtol=1e-12)


def fail(name, error):
    raise error


def plan_of(sizes, width, memory):
    labels = list(map(str, range(len(sizes))))
    run = Run({}, width, labels, sizes, [None] * len(sizes), labels, "digest", held_out=False)
    search = knn_tiles.Search(Screened(run, ()), None, Settings())
    works = search.works(memory)
    assert max(work.cost.bytes for work in works) < memory / 2
    return works


@pytest.mark.parametrize(("gibibytes", "panels"), [(40 - 4.5, 1), (12, 1), (4, 2), (1, 16)])
def test_imagenet_is_streamed_past_as_few_panels_as_fit(gibibytes, panels):
    """The first is a GPU of 40 GB, less the scratch of its three threads."""
    works = plan_of([1280] * 1000, 2048, gibibytes * 2**30)
    assert len({work.panel_key for work in works}) == panels
    streamed = Counter(c for work in works for c in work.tile.classes)
    assert streamed == dict.fromkeys(range(1000), panels)
    assert len(works) >= 60


def test_two_large_classes_still_spread_over_workers():
    assert len(plan_of([500_000] * 2, 512, 80 * 2**30)) >= 32


def test_workers_share_a_search_that_reads_the_run_twice(small_tiles, reads, tmp_path, client):
    for split, seed in ("train", 0), ("test", 1):
        pmg.add_run(tmp_path / "s", *classifier(50, seed, classes=12), split=split)
    for split in "train", "test":
        options = {"measures": "purity", "neighbour_rows": 300, "select": {"split": split}}
        with get_task_stream(client) as stream:
            pmg.sweep(tmp_path / "s", tmp_path / "r", client, progress=False, **options)
        assert reads == {(split, c): 2 + 1 for c in range(12)}  # and once for the probe
        reads.clear()
        tasks = [(task["key"].partition("-")[0], task["worker"]) for task in stream.data]
        assert len({worker for name, worker in tasks if name == "neighbours"}) == 2
        assert [name for name, _ in tasks].count("compare") == 1


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("kind", "capability", "is_used"),
    [("gaussian", "90", True), ("gaussian", "75", False), ("tight clusters", "90", False)],
)
def test_tensor_cores_are_used_where_they_rule_out_enough(
    cupy, simulated, monkeypatch, kind, capability, is_used
):
    simulated.state.compute_capability = capability
    monkeypatch.setattr(nearest, "GPU_BLOCK", (512, 128))
    monkeypatch.setattr(nearest, "_GPU_PAIR", 2)  # in proportion to the block
    x = CLOUDS[kind](np.random.default_rng(0), 384, 30)
    with simulated.counting() as counts:
        rows = pmg.neighbours(cupy.asarray(x), 2)[0]
    np.testing.assert_array_equal(rows.get(), brute_force(x, 2)[0])
    assert ("_confirm", 32 * 256) in simulated.state.launches  # a warp for each query
    between_blocks = 3 * 128**2 * 30
    assert (counts["multiplications on tensor cores"] > between_blocks) == is_used


@pytest.mark.gpu
@pytest.mark.usefixtures("small_tiles")
def test_the_plan_covers_the_memory_that_a_search_takes(cupy, simulated, tmp_path, monkeypatch):
    monkeypatch.setattr("pmg_dask.geometry.bounds._PART", 50)  # in proportion
    x = np.random.default_rng(0).normal(size=(1200, 512)).astype("f4")
    pmg.add_run(tmp_path / "s", x, np.arange(1200) % 12)
    store = Store(tmp_path / "s")
    search = knn_tiles.Search(Screened(store.runs()[0], ()), None, Settings())
    works = search.works(memory=2**40)
    with simulated.counting() as counts:
        assert len(list(InProcess(store, True, fail).search(works))) == 12
    assert counts["bytes to device"] < 4.2 * x.nbytes  # for limits and for tiles, on both sides
    assert x.nbytes < simulated.state.peak_bytes < works[0].cost.bytes


def test_a_search_resumes_from_its_saved_tiles(
    codes, small_tiles, searched, tmp_path, client, monkeypatch
):
    def sweep():
        return pmg.sweep(tmp_path / "s", tmp_path / "r", client, measures="purity", progress=False)

    def failing(source, search, tile, *rest):
        if 2 in tile.classes:
            raise OSError("the disk is away")
        return lists(source, search, tile, *rest)

    lists = knn_tasks._lists
    with monkeypatch.context() as patch:
        patch.setattr(knn_tasks, "_lists", failing)
        assert "the disk is away" in sweep().reason.values.flat[0]
    saved = sorted((tmp_path / "r" / "tiles").glob("*/*"))
    assert len(saved) == 5
    saved[0].write_bytes(saved[0].read_bytes()[:-9])
    searched.clear()
    resumed = sweep()
    assert len(searched) == 1 + 1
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
