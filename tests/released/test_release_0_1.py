"""What release 0.1.0 wrote still opens, and the programs of its manual still run."""

import importlib.util
import io
import pkgutil
import shutil
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pmg_dask as pmg
from pmg_dask.errors import DamageWarning
from pmg_dask.store.embeddings import Store
from pmg_dask.store.runs import embeddings_path
from tests.helpers import assert_same, command

HAS_TORCH = bool(importlib.util.find_spec("torch"))


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch):
    """The files that make_format_1.py wrote, in the working directory."""
    shutil.unpack_archive(Path(__file__).with_name("format-1.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)


def exported(*arguments):
    done = command("export", *arguments)
    assert done.code == 0, done.err
    return pd.read_csv(io.StringIO(done.out))


def test_the_store_opens_whole():
    store = Store("store.zarr")
    runs = store.runs()
    assert [run.sizes for run in runs] == [[40] * 6] * 2 + [[36, 40, 44, 48, 52, 3]] * 2
    for run in runs:  # each read is checked against the digest that the release stored
        starts = np.cumsum([0, *run.sizes[:-1]]).tolist()
        clouds = store.read(
            embeddings_path(run), list(zip(starts, run.sizes, run.digests, strict=True))
        )
        assert [cloud.shape for cloud in clouds] == [(n, 8) for n in run.sizes]


@pytest.mark.parametrize(
    ("folder", "table", "file"),
    [
        ("results", "measures", "results.csv"),
        ("results", "diagrams", "diagrams.csv"),
        ("results", "sensitivity", "sensitivity.csv"),
        ("parallax", "measures", "parallax.csv"),
    ],
)
def test_results_open_whole(folder, table, file):
    Path("mine.py").unlink()
    pd.testing.assert_frame_equal(exported(folder, "--table", table), pd.read_csv(file))


@pytest.mark.parametrize("folder", ["results", "parallax"])
def test_an_unfinished_sweep_opens_from_its_records(folder):
    Path("mine.py").unlink()
    Path(folder, ".zmetadata").unlink()
    expected = pd.read_csv(f"{folder}.csv").drop(columns="reason")
    found = exported(folder)[expected.columns]
    # These are worked out on opening, and now allow for the noise in the mean of the tiny class.
    for table in found, expected:
        table.loc[
            table["model"] == "uneven", table.columns.isin(["nearest_mean_distance", "cdnv"])
        ] = 0
    pd.testing.assert_frame_equal(found, expected)


def test_results_give_a_report(page):
    assert command("report", "results", "-o", "report.html").code == 0
    page.goto(Path("report.html").absolute().as_uri())
    page.wait_for_selector("body.ready")
    assert page.locator("#classes tbody tr").count() == 6
    assert "tle" in page.inner_text("#findings")


def test_a_sweep_resumes(client, computed):
    before = pmg.open_results("even")
    after = pmg.sweep("store.zarr", "even", client, select={"model": "even"}, progress=False)
    assert computed == [("curvature",)] * 12  # the one step whose version has changed
    names = before.attrs["measures"].split()
    assert_same(after[names], before[names])
    everything = pmg.sweep("store.zarr", "even", client, progress=False)
    assert_same(everything, pmg.sweep("store.zarr", "fresh", client, progress=False))


@pytest.mark.parametrize("page", ["README", "python", "parallax", "extract", "regularisation"])
def test_the_manuals_programs_run(page, tmp_path, monkeypatch):
    code = Path(f"{page}.program").read_text("utf-8")
    if "torch" in code and not HAS_TORCH:
        pytest.skip("torch is not installed")
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    scope = {}
    exec(code, scope)
    last = {"parallax": "found", "extract": "record", "regularisation": "loss"}.get(page, "results")
    assert scope[last] is not None


@pytest.mark.parametrize(
    "line",
    [
        "info store.zarr",
        "run store.zarr --out new --dry-run --models even --seeds 0 --classes ant --k auto",
        "run store.zarr --out new --dry-run --measures default,mine.py:width --sample-size all",
        "run store.zarr --out new --dry-run --normalize --null-cloud --sensitivity --workers 2",
        "status results",
        "export results --table correlations",
        "export results --table measures -o cells.parquet",
        "report even -o report.html --figures figures --format svg",
        "parallax store.zarr --out new --model mine.py:accepts --dry-run --cluster local",
    ],
)
def test_the_manuals_commands_run(line):
    done = command(*line.split())
    assert done.code == 0, done.err


def test_the_manuals_import_paths_resolve():
    names = {
        "": "measure diagram pointwise shape_similarity analyze correlate add_run sweep train "
        "open_results open_diagrams write_report figures save_figures PmgError InputError "
        "StoreError ClusterError",
        ".parallax": "check survey match stability sweep_step farthest_points ModelError",
        ".report.parallax": "write_report diagrams to_svg",
        ".training": "train",
        ".digits": "train",
    }
    if HAS_TORCH:
        names[".models"] = "extract Recorder GeometricPenalty ImageFolder load_model"
        names[".parallax.loss"] = "matching_loss margin"
    for module, functions in names.items():
        for name in functions.split():
            assert callable(pkgutil.resolve_name(f"pmg_dask{module}:{name}"))


@pytest.mark.parametrize("file", ["tle/0*", "status/0*", "label/0", ".zmetadata"])
@pytest.mark.parametrize("kept", [None, 0, 0.8])
def test_a_damaged_dataset_is_read_from_its_records(file, kept):
    before, path = pmg.open_results("even"), next(Path("even").glob(file))
    data = path.read_bytes()
    path.unlink() if kept is None else path.write_bytes(data[: int(kept * len(data))])
    with warnings.catch_warnings(record=True, action="always", category=DamageWarning) as said:
        after = pmg.open_results("even")
    assert_same(after[["tle", "status"]], before[["tle", "status"]])
    assert said or (file, kept) == (".zmetadata", None)  # as while a sweep runs


def test_a_sweep_replaces_only_the_arrays_that_the_release_wrote(client):
    pmg.open_results("results").tle.rename("mine").to_zarr("results", mode="a", zarr_format=2)
    pmg.sweep("store.zarr", "results", client, measures="mle", progress=False)
    assert Path("results/mine/.zarray").exists()
    assert not Path("results/tle").exists()
