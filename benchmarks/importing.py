"""Importing shards, beside reading them with their own library and writing the same array."""

import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import zarr

import pmg_dask as pmg
from benchmarks.common import PMG, process, show, timed

WIDTH, CLASSES, SHARDS = 512, 1000, 100


def save(file, x, labels):
    if file.suffix == ".parquet":
        vectors = pa.FixedSizeListArray.from_arrays(x.ravel(), WIDTH)
        table = pa.table({"embedding": vectors, "label": labels})
        pyarrow.parquet.write_table(table, file, use_dictionary=False)
    elif file.suffix == ".npz":
        np.savez(file, embeddings=x, labels=labels)
    else:
        np.save(file, x)
        np.save(file.with_stem(file.stem.replace("embeddings", "labels")), labels)


def load(file):
    if file.suffix == ".parquet":
        column = pyarrow.parquet.read_table(file)["embedding"].combine_chunks()
        return column.flatten().to_numpy().reshape(-1, WIDTH)
    return np.load(file)["embeddings"] if file.suffix == ".npz" else np.load(file)


def baselines(files, labels, target):
    """Seconds to read the files, to write their rows as they come, and to make a store of them."""
    start = time.perf_counter()
    arrays = [load(file) for file in files]
    times = {"read": time.perf_counter() - start}
    x = np.concatenate(arrays)
    writers = {
        "plain Zarr": lambda: zarr.create_array(
            target, data=x, chunks=(2**19 // WIDTH, WIDTH), compressors=None
        ),
        "add_run": lambda: pmg.add_run(target, x, labels),
    }
    for name, write in writers.items():
        times[name], _ = timed(write, patience=0)
        shutil.rmtree(target)
    return times


def shards(quick):
    rows, table = (100_000 if quick else 1_000_000), []
    for ending in "parquet", "npz", "npy":
        with tempfile.TemporaryDirectory() as name:
            folder, rng = Path(name, "run"), np.random.default_rng(0)
            folder.mkdir()
            files = [folder / f"embeddings_{i}.{ending}" for i in range(SHARDS)]
            labels = rng.integers(0, CLASSES, rows)
            for file, own in zip(files, np.split(labels, SHARDS), strict=True):
                save(file, rng.random((len(own), WIDTH), "f4"), own)
            times = baselines(files, labels, Path(name, "baseline"))
            seconds, peak, _ = process([*PMG, "import", folder, "--store", Path(name, "store")])
        ratios = {
            f"× (read + {name})": seconds / (times["read"] + times[name])
            for name in ("add_run", "plain Zarr")
        }
        table.append({"form": ending, **times, "pmg import": seconds, **ratios, "peak MB": peak})
    show(f"Seconds for {rows:,} × {WIDTH} float32 in {SHARDS} shards, classes shuffled", table)
