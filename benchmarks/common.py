"""Inputs, clocks and tables."""

import os
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd

from pmg_dask.measures.builtin import DEFAULTS

ROOT = Path(__file__).parents[1]
DATA = Path(os.environ.get("PMG_DATA", ROOT.parent / "shared" / "data"))
ONE_CORE = dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"], "1")
PMG = [sys.executable, "-m", "pmg_dask"]
PER_CLASS = [name for name in DEFAULTS if name not in ("purity", "margin", "loss")]
"""The defaults that search no whole run, and that the peers' stack has too."""
ONLY_PER_CLASS = ["--measures", ",".join(PER_CLASS)]


def synthetic(n, p, seed=0, xp=np):
    """Like a ReLU layer's output: a decaying spectrum, and rows of unequal length."""
    rng = xp.random.default_rng(seed)
    latent = rng.standard_normal((n, 96), "f4") / xp.arange(1, 97, dtype="f4") ** 0.6
    x = latent @ rng.standard_normal((96, p), "f4") * xp.exp(0.2 * rng.standard_normal((n, 1)))
    return xp.maximum(x + 1, 0).astype("f2")


def classes(n, p, count):
    """Real classes where `PMG_DATA` has them, else synthetic ones, and which they are."""
    for file in sorted(DATA.glob(f"clouds/*x{p}.npy"), key=lambda f: int(f.stem.split("x")[0])):
        if (clouds := np.load(file, mmap_mode="r")).shape[1] >= n:
            return "real", [np.array(cloud[:n]) for cloud in clouds[:count]]
    return "synthetic", [synthetic(n, p, seed) for seed in range(count)]


def many_classes(n, p, count, seed):
    """As many different classes as are asked for: real ones, each with its own slight noise."""
    rng = np.random.default_rng(seed)
    _, clouds = classes(n, p, 20)
    noise = 0.02 * rng.standard_normal((n + count, p), "f4")
    clouds = [cloud.astype("f4") for cloud in clouds]
    x = np.empty((count, n, p), "f2")
    for i in range(count):
        x[i] = clouds[i % len(clouds)] + noise[i : i + n]
    labels = np.repeat(np.arange(count), n)
    right = rng.random(count * n) < np.repeat(rng.uniform(0.4, 1, count), n)
    return x.reshape(-1, p), labels, np.where(right, labels, (labels + 1) % count)


def fill_store(store, models, seeds, count, n, p):
    from concurrent.futures import ThreadPoolExecutor

    import pmg_dask as pmg

    def add(i):
        run = many_classes(n, p, count, i)
        pmg.add_run(store, *run, model=f"m{i // seeds}", seed=i % seeds)

    with ThreadPoolExecutor(min(16, os.cpu_count())) as pool:
        list(pool.map(add, range(models * seeds)))
    return store


def timed(function, *args, patience=1.0):
    """The best time of up to five calls, and the result. `patience` seconds allow a second."""
    times = []
    while len(times) < 5 and sum(times) <= 2 * patience:
        start = time.perf_counter()
        result = function(*args)
        times.append(time.perf_counter() - start)
    return min(times), result


def process(words, **environment):
    """A command's seconds, the peak memory of its largest process in MB, and its output."""
    # Linux counts a parent's memory in a child's peak, so a small process stands in between.
    watcher = (
        "import resource, subprocess, sys, time; start = time.perf_counter();"
        "subprocess.run(sys.argv[1:], check=True);"
        "print(time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    words = [sys.executable, "-c", watcher, *map(str, words)]
    done = subprocess.run(
        words, env=os.environ | environment, capture_output=True, text=True, cwd=ROOT
    )
    if done.returncode:
        raise RuntimeError(done.stderr)
    output, _, last = done.stdout.rstrip().rpartition("\n")
    seconds, peak = last.split()
    return float(seconds), int(peak) / (1e6 if sys.platform == "darwin" else 1e6 / 1024), output


def show(title, rows):
    table = pd.DataFrame(rows).to_string(
        index=False, na_rep="", float_format=lambda x: f"{x:.3g}" if x < 1000 else f"{x:.0f}"
    )
    print(f"\n## {title}\n{table}", flush=True)
