"""One class on one core, beside the peers, and the memory that it takes."""

import sys
import tempfile

import numpy as np

import pmg_dask as pmg
from benchmarks import hard_clouds, peers
from benchmarks.common import ONE_CORE, classes, process, show, timed


def shapes(n):
    """Clouds unlike embeddings. Tools pick different neighbours among ties, so H1 alone agrees."""
    rng = np.random.default_rng(0)
    ball = rng.normal(size=(n, 3))
    ring = ball[:, :2] / np.linalg.norm(ball[:, :2], axis=1, keepdims=True)
    return {
        "sphere in 16-D": np.pad(
            ball / np.linalg.norm(ball, axis=1, keepdims=True), [(0, 0), (0, 13)]
        ),
        "8 clusters": 30 * rng.normal(size=(8, 64))[np.arange(n) % 8] + rng.normal(size=(n, 64)),
        "ties (bits)": np.unique(rng.integers(0, 2, (n, 32)), axis=0).astype(float),
        "late loop": np.pad(ring, [(0, 0), (0, 14)]) + 0.03 * rng.normal(size=(n, 16)),
    }


def compare(name, clouds):
    def mean_time(function):
        times, results = zip(*(timed(function, x, patience=0.5) for x in clouds), strict=True)
        return np.mean(times), results

    def check(same, ours, theirs):
        assert all(map(same, ours, theirs, strict=True)), f"the answers differ for {name}"

    n, p = clouds[0].shape
    (everything, measures), (h1, bars) = mean_time(pmg.measure), mean_time(pmg.diagram)
    tle, _ = mean_time(lambda x: pmg.measure(x, "tle"))
    row = {"clouds": name, "n": n, "p": p, "all ms": everything * 1e3, "tle ms": tle * 1e3}
    row["H1 ms"] = h1 * 1e3
    mle, estimates = mean_time(lambda x: pmg.measure(x, "mle")["mle"])
    if "ties" not in name:
        check(peers.same_measures, measures, [peers.best_stack(x, "f8") for x in clouds])
    check(peers.same_bars, bars, [peers.redzed(x, "f8") for x in clouds])
    row["× stack"] = mean_time(peers.best_stack)[0] / everything
    row["× skdim"] = mean_time(peers.tle)[0] / tle
    seconds, results = mean_time(peers.mle)
    check(lambda a, b: abs(a / b - 1) < 3e-3, estimates, results)
    row |= {"× faiss": seconds / mle, "× RedZeD": mean_time(peers.redzed)[0] / h1}
    return row


def speed(quick):
    for x in classes(100, 512, 1)[1][0], *shapes(500).values():
        pmg.measure(x)  # compilation is timed with the interfaces
    sizes = [(100, 512, 5), (500, 512, 5)]
    if not quick:
        sizes += [(50, 16, 5), (500, 2048, 3), (1000, 512, 3), (5000, 512, 1), (2000, 16, 1)]
        sizes += [(1000, 4096, 1)]
    rows = [compare(*classes(*size)) for size in sizes]
    rows += [compare(name, [x]) for name, x in shapes(500 if quick else 2000).items()]
    show("One core: milliseconds per class, and how many times faster than each peer", rows)


def cliffs(quick):
    """A seeded search for clouds on which H1 is slow."""
    rng, rows = np.random.default_rng(17), []
    pmg.diagram(hard_clouds.codes(rng, 400, 128))
    for family in hard_clouds.FAMILIES:
        found = []
        for _ in range(2 if quick else 8):
            n, p = int(np.exp(rng.uniform(np.log(200), np.log(2000)))), 2 ** int(rng.integers(3, 8))
            x = hard_clouds.cloud(family, rng, n, p)
            pmg.diagram(x[:50])
            ours, bars = timed(pmg.diagram, x, patience=0.2)
            assert peers.same_bars(bars, peers.redzed(x, "f8")), (family.__name__, x.shape)
            found.append((timed(peers.redzed, x, patience=0.2)[0] / ours, x.shape))
        row = {"family": family.__name__, "least × RedZeD": min(found)[0], "at": min(found)[1]}
        rows.append(
            row | {"median": np.median([ratio for ratio, _ in found]), "most": max(found)[0]}
        )
    show("H1 of 200 to 2,000 points with 8 to 128 features, on one core", rows)


def others(quick):
    """The other measures of one cloud, each beside the fastest peer that was found."""
    import redzed_tda
    import skdim
    from scipy.cluster.hierarchy import linkage
    from scipy.spatial.distance import squareform
    from sklearn.decomposition import PCA

    from tests import oracles

    def single_linkage(x):
        deaths = linkage(squareform(peers.distances(x), checks=False), "single")[:, 2]
        return np.column_stack([0 * deaths, deaths])

    def twonn(x):
        radii = peers.neighbours(peers.distances(x), 2)[0]
        return skdim.id.TwoNN(dist=True).fit(radii).dimension_

    def cavities(x):
        return redzed_tda.rips(peers.distances(x), maxdim=2)[2]

    def top_share(x):
        return PCA(svd_solver="covariance_eigh").fit(x.astype("f8")).explained_variance_ratio_[0]

    def volume(x):
        (n, p), z = x.shape, x.astype("f8")
        z -= z.mean(axis=0)
        return np.linalg.slogdet(np.eye(p) + p / n * (z.T @ z))[1] / np.log(4)

    def determinant(x):
        return oracles.paper_determinant(x.astype("f8"))

    def measuring(name):
        return lambda x: pmg.measure(x, name)[name]

    def close(ours, theirs):
        return abs(ours / theirs - 1) < 1e-2

    jobs = {
        "H0, SciPy": (lambda x: pmg.diagram(x, 0)[1:], single_linkage, peers.same_bars, 500, 5000),
        "H2, RedZeD": (lambda x: pmg.diagram(x, 2), cavities, peers.same_bars, 100, 300),
        "twonn, skdim": (measuring("twonn"), twonn, close, 500, 5000),
        "spectrum, scikit-learn": (measuring("top_variance_share"), top_share, close, 500, 5000),
        "volume, NumPy": (measuring("volume"), volume, close, 500, 5000),
        "paper_determinant, NumPy": (measuring("paper_determinant"), determinant, close, 500),
    }
    rows = []
    for name, (ours, theirs, same, *sizes) in jobs.items():
        for n in sizes[: 1 if quick else 2]:
            x = classes(n, 512, 1)[1][0]
            ours(x[:50])
            (seconds, found), (peer, expected) = timed(ours, x), timed(theirs, x)
            assert same(found, expected), name
            rows.append({"work, peer": name, "n": n, "ms": 1e3 * seconds, "ratio": peer / seconds})
    show("One core, 512 features", rows)


REDZED = """
import redzed_tda
x = x.astype("f4") - x.mean(axis=0, dtype="f4")
d = x @ x.T
norms = d.diagonal().copy()
d *= -2; d += norms; d += norms[:, None]
redzed_tda.rips(np.sqrt(d.clip(0, out=d), out=d), maxdim=1)
"""


def memory(quick):
    jobs = [("all measures", 5000, "pmg.measure(x)"), ("RedZeD, H1 alone", 5000, REDZED)]
    if not quick:
        jobs.append(("all measures", 20_000, "pmg.measure(x)"))
        jobs.append(("dimension and curvature", 100_000, "pmg.measure(x, 'tle,curvature')"))
    rows = []
    with tempfile.TemporaryDirectory() as folder:
        for name, n, call in jobs:
            np.save(f"{folder}/x.npy", classes(n, 512, 1)[1][0])
            script = f"import sys, numpy as np, pmg_dask as pmg; x = np.load(sys.argv[1])\n{call}"
            seconds, peak, _ = process(
                [sys.executable, "-c", script, f"{folder}/x.npy"], **ONE_CORE
            )
            rows.append({"work": name, "n": n, "p": 512, "seconds": seconds, "peak MB": peak})
    show("One core: a whole process, start-up included", rows)
