"""The screen that `pmg run` ends with, and results in a notebook."""

import nbclient
import nbformat
import numpy as np
import pytest

import pmg_dask as pmg
from pmg_dask.report.summary import summary
from tests.diagnosis.helpers import classifier
from tests.helpers import command, refused, small_run, study


def save(file, *run):
    np.savez(file, **dict(zip(["embeddings", "labels", "logits"], run, strict=True)))
    return file


def test_from_files_to_one_screen(tmp_path, client):
    files = [
        save(tmp_path / f"{model}_{split}.npz", *classifier(40, i, classes=10, spread=spread))
        for model, spread in {"a": 1, "b": 1.2, "c": 1.4}.items()
        for i, split in enumerate(["train", "test"])
    ]
    options = "--out", tmp_path / "my results", "--cluster", client.scheduler.address
    done = command("run", *files, *options)
    lines = (done.err[done.err.index("60 cells: 60 done") :] + done.out).splitlines()
    assert len(lines) < 40
    assert max(map(len, done.out.splitlines()[:-3])) <= 100
    assert "  a: 0 (vs 1), 1 (vs 0)" in done.out or "  a: 1 (vs 0), 0 (vs 1)" in done.out
    r = pmg.correlate(pmg.open_results(options[1])).pearson_r.sel(split="train", measure="purity")
    (row,) = [line for line in lines if line.startswith("  purity")]
    assert row.replace("*", "").split()[1:] == [f"{each:+.2f}" for each in r.values]
    assert f"pmg classes '{options[1]}'" in done.out

    offsets = command("balance", options[1], "--models", "c").out.splitlines()
    assert [line.split(",")[0] for line in offsets] == ["model"] + ["c"] * 10

    again = command("run", *files, *options, "--full")
    assert "already done" in again.err
    assert "fine_persistence_density" in again.out

    save(files[0], *classifier(30, classes=10))
    assert command("run", files[0], *options).code == 0
    assert pmg.open_results(options[1]).n_samples.values.ravel().tolist() == [30] * 10


def test_files_that_cannot_be_swept(tmp_path):
    out = "--out", tmp_path / "r"
    np.savez(tmp_path / "m.npz", embeddings=np.eye(20))
    assert "`pmg import` has that option" in refused("run", tmp_path / "m.npz", *out)
    assert refused("run", tmp_path / "a --b.npz", *out).strip().endswith("a --b.npz: no such file")
    file = save(tmp_path / "m.npz", *classifier(10))
    assert "needs a store" in refused("run", file, *out, "--submit")
    assert "something other than results" in refused("run", file, "--out", tmp_path)
    assert "would be" in command("run", file, "--out", tmp_path / "dry", "--dry-run").err
    assert not (tmp_path / "dry").exists()


@pytest.mark.parametrize(("axis", "count"), [("layer", 3), ("layer", 12), ("model", 30)])
def test_the_table_fits_any_study(axis, count):
    runs = [small_run(i) | {axis: f"block{i}"} for i in range(count)]
    text = summary(study(runs, measures="tle,purity"), "r")
    assert f"by {axis}" in text
    assert text.index("block1") < text.index("block2")
    assert len(text.splitlines()) < 60
    assert max(map(len, text.splitlines())) <= 100


def test_a_notebook_shows_tables_and_leaves_other_objects_alone(tmp_path):
    cells = [
        "import numpy as np, pandas as pd, xarray as xr, pmg_dask as pmg\n"
        "labels = np.arange(600) % 6\n"
        "x = np.random.default_rng(0).normal(size=(600, 6)) + np.eye(6)[labels] * labels[:, None]\n"
        "results = pmg.analyze(x, labels, x, class_names=list('abcde') + ['<i>f'])\n"
        "results",
        "pmg.correlate(results)",
        "pmg.diagnose(results)",
        "xr.Dataset({'v': ('x', [1])})",
        "pd.DataFrame({'v': [1]})",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
    results, correlations, classes, *others = (
        cell.outputs[-1]["data"]["text/html"] for cell in notebook.cells
    )
    assert results.startswith("<table")
    assert "&lt;i&gt;f" in results.partition("<details")[0]
    assert "r (95% interval)" in correlations
    assert "of its neighbours)" in classes
    assert "..." not in classes
    assert "xr-wrap" in others[0]
    assert not any(each.startswith("<table") for each in others)
