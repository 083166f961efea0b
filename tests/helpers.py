"""Clouds, runs and commands that several test files use."""

import io
import subprocess
import sys
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import replace
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pandas as pd
import xarray as xr

from pmg_dask import cli
from pmg_dask._base.axes import AXES, place
from pmg_dask._base.cell_tables import carried_table, table_names
from pmg_dask.measures.settings import Settings
from pmg_dask.pipeline.conclusion import dataset_of
from pmg_dask.pipeline.in_memory import measure_here, run_in_memory
from pmg_dask.plan.recipe import Recipe
from pmg_dask.store.sources import InMemory

PMG = [sys.executable, "-m", "pmg_dask"]


def sphere(n, dim=2, radius=1.0, seed=0):
    x = np.random.default_rng(seed).normal(size=(n, dim + 1))
    return radius * x / np.linalg.norm(x, axis=1, keepdims=True)


def gaussian(n, p, seed=0):
    """Axes of unequal length, as in real embeddings."""
    return np.random.default_rng(seed).normal(size=(n, p)) / np.arange(1, p + 1) ** 0.3


def rotate(x, p=None, seed=0):
    """Turn a cloud at random, into p dimensions."""
    basis = np.random.default_rng(seed).normal(size=(p or x.shape[1], x.shape[1]))
    return x @ np.linalg.qr(basis)[0].T


def small_run(seed=0, sizes=(50,) * 6, p=12):
    """Shuffled rows. Later classes have more dimensions and are recognised less well."""
    rng = np.random.default_rng(seed)
    labels = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    x = rng.normal(size=(len(labels), p)) * (np.arange(p) < 3 + labels[:, None] % (p - 2))
    wrong = rng.random(len(labels)) < 0.7 * labels / len(sizes)
    predictions = np.where(wrong, (labels + 1) % len(sizes), labels)
    return {"embeddings": x.astype("f4"), "labels": labels, "predictions": predictions}


def command(*arguments):
    """Run `pmg` in this process."""
    out, err = io.TextIOWrapper(io.BytesIO(), encoding="utf-8"), io.StringIO()
    code = 0
    with (
        mock.patch.object(sys, "argv", ["pmg", *map(str, arguments)]),
        mock.patch("signal.signal"),
        redirect_stdout(out),
        redirect_stderr(err),
    ):
        try:
            cli.main()
        except SystemExit as stop:
            code = stop.code
    out.seek(0)
    return SimpleNamespace(code=code, out=out.read(), err=err.getvalue())


def refused(*arguments):
    """The one line with which `pmg` refuses."""
    result = command(*arguments)
    assert result.code == 1, result
    assert "Traceback" not in result.err
    (line,) = [line for line in result.err.splitlines() if line.startswith("error: ")]
    assert result.err.endswith(line + "\n")
    return line


def process(*arguments, **options):
    """Run `pmg` as users do, and require success."""
    done = subprocess.run([*PMG, *map(str, arguments)], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stderr
    return done


FLOAT32_ROUNDING = 1e-3
"""For wide real classes. BLAS rounds a float32 product differently on one thread and on several."""


def assert_same(a, b, rtol=1e-6):
    """Equal results, up to rounding."""
    xr.testing.assert_allclose(a, b, rtol=rtol, atol=rtol / 10)
    if isinstance(a, xr.Dataset) and {"cell_id", "n_samples"} <= set(a):
        for name in set(table_names(a)) & set(table_names(b)) - {"reasons", "_answers"}:
            tables = carried_table(a, name), carried_table(b, name)
            pd.testing.assert_frame_equal(*tables, rtol=rtol, atol=rtol / 10)


def import_study(data, store):
    files = sorted((data / "cifar100").glob("*.npz"))
    pattern = "{model}_{seed}_{split}.npz"
    assert command("import", *files, "--pattern", pattern, "--store", store).code == 0
    return store


def assert_matches_study(data, results):
    """The 900 cells of the reference table, and the correlations that follow from them."""
    keys = ["model", "seed", "label"]
    expected = pd.read_csv(data / "cifar100" / "expected.csv").set_index(keys).sort_index()
    found = pd.read_csv(io.StringIO(command("export", results).out)).set_index(keys).sort_index()
    assert found.index.equals(expected.index)
    errors = (found[expected.columns] - expected).abs()
    errors["tle"] /= expected["tle"]
    limits = {"tle": 1e-4, "paper_curvature": 1e-3, "curvature": 1e-3, "curvature_fit": 1e-3}
    for name, limit in limits.items():
        assert errors[name].quantile(0.95) < limit
        assert errors[name].max(skipna=False) < 30 * limit
    assert errors[["accuracy", "holes", "fine_holes"]].max(axis=None, skipna=False) < 1e-9

    table = command("export", results, "--table", "correlations").out
    r = pd.read_csv(io.StringIO(table)).pivot(index="measure", columns="model", values="pearson_r")
    published = {
        "tle": [-0.615, -0.601, -0.747],
        "fine_holes": [-0.420, -0.452, -0.661],
        "holes": [np.nan, np.nan, 0.099],
        "paper_curvature": [-0.580, -0.463, -0.468],
        "curvature": [0.281, 0.293, 0.465],
    }
    np.testing.assert_allclose(r.loc[list(published)], list(published.values()), atol=0.005)


def real_run(data):
    """ResNet-18's embeddings of CIFAR-100's test images, sorted by class."""
    with np.load(data / "cifar100" / "resnet18_0_test.npz") as arrays:
        return {name: arrays[name] for name in ("embeddings", "labels", "predictions")}


def study(runs, **settings):
    """What a sweep of these arguments of `add_run` gives, with no store and no cluster."""
    described, arrays = [], []
    for arguments in map(dict, runs):
        depth = arguments.pop("depth", None)
        axes = place({axis: arguments.pop(axis, None) for axis in AXES})
        run, own = run_in_memory(axes, **arguments)
        described.append(replace(run, depth=depth))
        arrays.append(own)
    recipe = Recipe.of(Settings.parse(settings))
    source = InMemory(described, arrays)
    results = dataset_of(measure_here(described, source, recipe, gpu=False), source)
    assert "traceback" not in results.attrs, results.attrs["traceback"]
    return results
