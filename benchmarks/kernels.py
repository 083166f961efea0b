"""One class on one core, beside the peers, and the memory that it takes."""

import sys
import tempfile

import numpy as np

import pmg_dask as pmg
from benchmarks import peers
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
        assert all(map(same, ours, theirs)), f"the answers differ for {name}"

    n, p = clouds[0].shape
    (everything, measures), (h1, bars) = mean_time(pmg.measure), mean_time(pmg.diagram)
    tle, _ = mean_time(lambda x: pmg.measure(x, "tle"))
    row = {"clouds": name, "n": n, "p": p, "all ms": everything * 1e3, "tle ms": tle * 1e3}
    row["H1 ms"] = h1 * 1e3
    seconds, results = mean_time(peers.best_stack)
    if "ties" not in name:
        check(peers.same_measures, measures, results)
    row |= {"× stack": seconds / everything, "× skdim": mean_time(peers.tle)[0] / tle}
    seconds, results = mean_time(peers.redzed)
    check(peers.same_bars, bars, results)
    row["× RedZeD"] = seconds / h1
    row["× RedZeD f32"] = mean_time(lambda x: peers.redzed(x, "f4"))[0] / h1
    if n <= 1000:
        seconds, results = mean_time(peers.dense_ripser)
        check(peers.same_bars, bars, results)
        row["× Ripser"] = seconds / h1
    return row


def speed(quick):
    pmg.measure(classes(100, 16, 1)[1][0])  # compilation is timed with the interfaces
    sizes = [(100, 512, 5), (500, 512, 5)]
    if not quick:
        sizes += [(50, 16, 5), (500, 2048, 3), (1000, 512, 3), (5000, 512, 1), (2000, 16, 1)]
        sizes += [(1000, 4096, 1)]
    rows = [compare(*classes(*size)) for size in sizes]
    rows += [compare(name, [x]) for name, x in shapes(500 if quick else 2000).items()]
    show("One core: milliseconds per class, and how many times faster than each peer", rows)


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
