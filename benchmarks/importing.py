"""Importing shards, beside reading them with their own library and writing the same array."""

import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet
import zarr

from benchmarks.common import PMG, process, show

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


def read_and_write(files, target):
    """The seconds of each, with the rows unsorted and unchecked, in the store's kind of chunks."""
    start = time.perf_counter()
    arrays = [load(file) for file in files]
    reading = time.perf_counter() - start
    x = np.concatenate(arrays)
    start = time.perf_counter()
    chunks = (2**19 // WIDTH, WIDTH)
    zarr.create_array(target, shape=x.shape, dtype="f4", chunks=chunks, compressors=None)[:] = x
    return reading, time.perf_counter() - start


def shards(quick):
    rows, table = (100_000 if quick else 1_000_000), []
    for ending in "parquet", "npz", "npy":
        with tempfile.TemporaryDirectory() as name:
            folder, rng = Path(name, "run"), np.random.default_rng(0)
            folder.mkdir()
            files = [folder / f"embeddings_{i}.{ending}" for i in range(SHARDS)]
            for file in files:
                n = rows // SHARDS
                save(file, rng.random((n, WIDTH), "f4"), rng.integers(0, CLASSES, n))
            reading, writing = read_and_write(files, Path(name, "plain"))
            shutil.rmtree(Path(name, "plain"))
            seconds, peak, _ = process([*PMG, "import", folder, "--store", Path(name, "store")])
        times = {"read s": reading, "write s": writing, "pmg import s": seconds}
        table.append(
            {"form": ending, **times, "ratio": seconds / (reading + writing), "peak MB": peak}
        )
    show(f"{rows:,} × {WIDTH} float32 in {SHARDS} shards, {CLASSES:,} shuffled classes", table)
