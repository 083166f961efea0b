"""Sweeps: their results, and computing only what is missing."""

import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pmg_dask as pmg
from pmg_dask.measures import engine
from pmg_dask.runtime import driver
from pmg_dask.store.embeddings import Store
from pmg_dask.store.runs import embeddings_path
from tests.helpers import (
    assert_matches_study,
    assert_same,
    command,
    import_study,
    process,
    refused,
    small_run,
)


@pytest.fixture
def sweep(store, tmp_path, client):
    def sweep(out="r", **settings):
        return pmg.sweep(store, tmp_path / out, client, progress=False, **settings)

    return sweep


def test_a_sweep_equals_analyze_and_plain_xarray_reads_it(sweep, tmp_path):
    found = sweep()
    assert found.sizes == {"model": 2, "seed": 2, "label": 6}
    assert_same(found.sel(model=["b"], seed=[0]), pmg.analyze(**small_run(2), model="b"))
    xr.testing.assert_identical(xr.open_zarr(tmp_path / "r", chunks=None).load(), found)
    xr.testing.assert_identical(pmg.open_results(tmp_path / "r"), found)
    assert json.loads(found.attrs["settings"])["k"] == 20
    assert len(json.loads(found.attrs["inputs"])) == 4


def test_diagrams_are_stored(sweep, tmp_path):
    sweep()
    bars = pmg.open_diagrams(tmp_path / "r").query("model == 'a' and seed == 1 and label == 4")
    run = small_run(1)
    expected = pmg.diagram(run["embeddings"][run["labels"] == 4])
    np.testing.assert_allclose(bars[["birth", "death"]], expected, rtol=1e-6)


@pytest.mark.slow
def test_batch_size_and_worker_count_change_nothing(sweep, store, tmp_path, monkeypatch):
    expected = sweep()
    for workers in 1, 3:
        out = tmp_path / f"with{workers}"
        done = process("run", store, "--out", out, "--workers", workers, "--cluster", "local")
        assert f"with {workers} CPU worker" in done.stderr
        assert "http://127.0.0.1:" in done.stderr
        assert "Measuring 24 of 24 cells" in done.stderr
        assert_same(pmg.open_results(out), expected)
    monkeypatch.setattr(driver, "_BATCH_SECONDS", 0)
    assert_same(sweep("singly"), expected)


def test_a_script_needs_no_main_guard(store, tmp_path):
    script = f"import pmg_dask as pmg; print(pmg.sweep({str(store)!r}, 'r').tle.count().item())"
    (tmp_path / "script.py").write_text(script)
    done = subprocess.run([sys.executable, "script.py"], cwd=tmp_path, capture_output=True)
    assert done.stdout.split() == [b"24"], done.stderr


def test_exactly_what_is_missing_is_computed(sweep, store, computed):
    def computes(**settings):
        computed.clear()
        found = sweep(**settings)
        calls = list(computed)
        assert_same(found, sweep(f"fresh{next(fresh)}", **settings))
        return calls

    fresh = iter(range(99))
    assert computes(measures="tle") == [("dimension",)] * 24
    assert computes(measures="tle,holes,curvature") == [("diagram", "curvature")] * 24
    assert computes(measures="mle,fine_holes", fine_tau=0.03) == []
    assert computes(measures="tle,holes", k=10) == [("dimension",)] * 24
    assert computes(measures="tle") == []

    run = small_run(0)
    run["predictions"] = run["labels"]
    pmg.add_run(store, **run, model="a", replace=True)
    assert computes(measures="tle") == []
    run["embeddings"][0, 0] += 1
    pmg.add_run(store, **run, model="a", replace=True)
    assert len(computes(measures="tle")) == 1
    pmg.add_run(store, **small_run(9), model="a much longer name", seed=5)
    assert len(computes(measures="tle")) == 6
    assert sweep(measures="tle").model.values.tolist() == ["a", "a much longer name", "b"]


def test_filters_pick_cells(sweep, store, tmp_path, computed):
    part = sweep(select={"model": "b", "seed": [1], "label": "2,3"})
    assert len(computed) == 2
    assert "needs every class of a run" in part.reason.values.flat[0]
    whole = sweep().sel(model=["b"], seed=[1], label=[2, 3])
    assert_same(*(x.drop_vars(["cdnv", "nearest_mean_distance", "reason"]) for x in (part, whole)))
    assert len(computed) == 24
    assert "unknown model 'z'" in refused("run", store, "--out", tmp_path / "r", "--models", "z")


def test_one_bad_class_fails_alone_and_is_retried(sweep, tmp_path, client, monkeypatch, computed):
    run = small_run(1)
    bad = run["embeddings"][run["labels"] == 3]
    original = engine.geometry

    def fussy(clouds, *args):
        if any(np.array_equal(cloud, bad) for cloud in clouds):
            raise FloatingPointError("no good")
        return original(clouds, *args)

    with monkeypatch.context() as patch:
        patch.setattr(engine, "geometry", fussy)
        with pytest.warns(RuntimeWarning, match="1 of 24 cells failed"):
            found = sweep()
    assert (found.status == "done").sum() == 23
    logged = "".join(line for log in client.get_worker_logs().values() for _, line in log)
    assert "class '3' of model=a seed=1 failed" in logged
    assert ", in fussy" in logged
    status = command("status", tmp_path / "r")
    assert status.code == 1
    assert "failed: class 3 of model=a seed=1: " in status.out
    assert "FloatingPointError: no good" in status.out
    assert ", in fussy" in status.out
    computed.clear()
    assert (sweep().status == "done").all()
    assert len(computed) == 1


def test_a_batch_that_exhausts_memory_is_retried_smaller(sweep, monkeypatch):
    expected, original, refusals = sweep("whole"), engine.geometry, []

    def cramped(clouds, *args):
        if len(clouds) > 2:
            refusals.append(len(clouds))
            raise MemoryError
        return original(clouds, *args)

    monkeypatch.setattr(engine, "geometry", cramped)
    assert_same(sweep(), expected)
    assert refusals


@pytest.mark.parametrize("damage", ["delete", "truncate", "alter"])
def test_a_damaged_chunk_gives_no_number_and_importing_mends_it(sweep, store, damage):
    chunk = store / embeddings_path(Store(store).runs()[0]) / "c" / "0" / "0"
    data = chunk.read_bytes()
    chunk.unlink()
    if damage != "delete":
        chunk.write_bytes(data[:100] if damage == "truncate" else bytes(len(data)))
    found = sweep()
    broken = found.sel(model="a", seed=0)
    assert (broken.status == "failed").all()
    assert broken.tle.isnull().all()
    assert "is damaged" in broken.reason[0].item()
    assert (found.status == "done").sum() == 18
    assert pmg.add_run(store, **small_run(0), model="a")
    assert (sweep().status == "done").all()


def test_export_writes_the_documented_columns(sweep, tmp_path):
    found = sweep(measures="tle,gaussian_curvature")
    text = command("export", tmp_path / "r", "--table", "measures").out
    assert text.startswith("model,seed,label,accuracy,tle,gaussian_curvature,")
    assert text.splitlines()[1].split(",")[5] == ""
    np.testing.assert_allclose(pd.read_csv(io.StringIO(text))["tle"], found.tle.values.ravel())
    file = tmp_path / "tables" / "r.csv"
    assert command("export", tmp_path / "r", "--table", "correlations", "-o", file).out == ""
    assert file.read_text().startswith("model,measure,pearson_r,ci_low,ci_high,p_value,n_classes,")
    assert len(pd.read_csv(file)) == 4
    assert "there are no results" in refused("export", tmp_path / "nothing")


def test_without_predictions_geometry_still_runs(tmp_path, client):
    pmg.add_run(tmp_path / "s", **small_run(sizes=(50, 50, 50, 50, 1)) | {"predictions": None})
    address = client.scheduler.address
    result = command("run", tmp_path / "s", "--out", tmp_path / "r", "--cluster", address)
    assert result.code == 0
    assert "No correlation with accuracy: the runs have no predictions.\n" in result.out
    assert "undefined: class 4 of model=model seed=0: " in result.err
    assert pmg.open_results(tmp_path / "r").tle.count() == 4
    assert command("report", tmp_path / "r", "-o", tmp_path / "r.html").code == 0
    assert "the runs have no predictions" in (tmp_path / "r.html").read_text()


def test_bad_settings_are_refused_before_anything_starts(store, tmp_path):
    common = "run", store, "--out", tmp_path / "r"
    assert "did you mean 'holes'" in refused(*common, "--measures", "tle,hols")
    assert "did you mean 'slurm'" in refused(*common, "--cluster", "slrum")
    for text, message in [
        ("k = ", "line 1"),
        ("fine-tau = 0.1", "did you mean 'fine_tau'"),
        ("[slurm.cpu]\nmemory = 16", "setting slurm.cpu.memory"),
    ]:
        (tmp_path / "sweep.toml").write_text(text + "\n")
        assert message in refused(*common, "--config", tmp_path / "sweep.toml")
    assert not (tmp_path / "r").exists()


def test_options_override_the_file(sweep, tmp_path):
    (tmp_path / "sweep.toml").write_bytes(b'\xef\xbb\xbfk = 10\r\nmeasures = ["mle"]\r\n')
    settings = json.loads(sweep(config=tmp_path / "sweep.toml", measures="tle").attrs["settings"])
    assert (settings["k"], settings["measures"]) == (10, ["tle"])


@pytest.mark.parametrize("cluster", ["local", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.slow
def test_the_cifar100_study(request, data, tmp_path, cluster):
    if cluster == "cuda":
        request.getfixturevalue("dask_cuda")
    store = import_study(data, tmp_path / "s.zarr")
    done = process("run", store, "--out", tmp_path / "r", "--cluster", cluster)
    assert "-0.61*" in done.stdout
    assert_matches_study(data, tmp_path / "r")
    assert ("CuPy" in pmg.open_results(tmp_path / "r").attrs["devices"]) == (cluster == "cuda")


def test_the_demo(tmp_path, request):
    done = process("demo", "--out", tmp_path)
    assert "180 cells: 180 done" in done.stderr
    assert "likeliest to fail" in done.stdout
    assert pmg.open_results(tmp_path / "results").accuracy.mean() > 0.85
    page = request.getfixturevalue("page")
    page.goto((tmp_path / "report.html").as_uri())
    page.wait_for_selector("body.drawn")
    assert page.locator("#scatters figure").first.locator(".classes_marks path").count() == 10


def test_layers_follow_their_depth_or_else_their_names(tmp_path, client):
    for store, depths in ("named", [None] * 3), ("deep", [5, 0, 2]):
        for layer, depth in zip(["avgpool", "block9", "block10"], depths, strict=True):
            pmg.add_run(tmp_path / store, **small_run(), layer=layer, depth=depth)
        found = pmg.sweep(tmp_path / store, tmp_path / "r", client, measures="tle", progress=False)
        first = ["avgpool"] * (store == "named")
        assert found.layer.values.tolist() == [*first, "block9", "block10", "avgpool"][:3]
