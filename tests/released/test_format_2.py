"""What commit d67a083 wrote opens whole and resumes, and the programs of its manual still run."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import pmg_dask as pmg
from tests.helpers import assert_same, command

MEASURES = "default,mine.py:width,few_shot_snr"
STORED = ["model", "label", "risk", "accuracy", "purity", "n_samples", "clusters", "leaks"]


@pytest.fixture(autouse=True)
def released(tmp_path, monkeypatch):
    """The files that make_format_2.py wrote, in the working directory."""
    shutil.unpack_archive(Path(__file__).with_name("format-2.zip"), tmp_path)
    monkeypatch.chdir(tmp_path)


def assert_exports(folder, table):
    done = command("export", folder, "--table", table)
    assert done.code == 0, done.err
    found, saved = (pd.read_csv(x) for x in (io.StringIO(done.out), f"{folder}-{table}.csv"))
    if table == "classes":  # what is worked out on opening has changed since
        found, saved = (x.sort_values(["model", "label"])[STORED] for x in (found, saved))
        found, saved = (x.reset_index(drop=True) for x in (found, saved))
    pd.testing.assert_frame_equal(found[list(saved)], saved, rtol=1e-4)


@pytest.mark.parametrize(
    "file",
    [
        *(f"results-{table}" for table in ("measures", "classes", "confusions", "rows")),
        *("results-verdicts", "results-diagrams"),
        *(f"geometry-{table}" for table in ("measures", "rows", "sensitivity")),
    ],
)
def test_results_open_whole(file):
    Path("mine.py").unlink()
    shutil.rmtree("store.zarr")
    assert_exports(*file.split("-"))


@pytest.mark.filterwarnings("ignore::pmg_dask.errors.DamageWarning")
def test_they_open_from_their_records_too():
    reasons = pmg.table("results", "reasons")
    Path("mine.py").unlink()
    Path("results/dataset.msgpack").write_bytes(b"")
    for table in "measures", "classes", "confusions", "rows":
        assert_exports("results", table)
    from_records = pmg.table("results", "reasons")
    assert len(reasons) > 50
    pd.testing.assert_frame_equal(
        *(x.sort_values(list(x), ignore_index=True) for x in (reasons, from_records))
    )


def test_a_dataset_that_a_user_saved():
    for saved in xr.load_dataset("results.nc"), xr.open_zarr("results"):
        pd.testing.assert_frame_equal(
            pmg.diagnose(saved), pmg.diagnose("results"), check_dtype=False
        )


def test_offsets_and_the_report_come_from_the_saved_risks(monkeypatch):
    monkeypatch.delattr("pmg_dask.plan.knn_tasks.search_tile")
    done = command("balance", "results", "--models", "scored")
    found, released = pd.read_csv(io.StringIO(done.out)), pd.read_csv("offsets.csv")
    assert list(found) == list(released)
    pd.testing.assert_frame_equal(found.iloc[:, :-2], released.iloc[:, :-2])
    assert command("report", "results", "-o", "report.html").code == 0


def test_a_sweep_resumes(client, computed):
    before = pmg.open_results("results")
    after = pmg.sweep("store.zarr", "results", client, measures=MEASURES, progress=False)
    assert not computed
    same = [
        name for name in before if name not in ("reason", "risk", "margin")
    ]  # which have changed
    assert_same(after[same].drop_attrs(), before[same].drop_attrs(), 1e-4)
    assert_exports("results", "confusions")
    assert not {"rivals", "confusions", "rows_to_check"} & {
        x.name for x in Path("results").iterdir()
    }


def test_the_store_opens_whole():
    run = pmg.read_run("store.zarr", model="scored", seed=1, split="test")
    order = np.random.default_rng(0).permutation(np.repeat(np.arange(6), [25] * 5 + [3]))
    np.testing.assert_array_equal(run.labels, np.array(run.class_names)[order])
    assert run.ids.tolist() == [f"test/{i}" for i in range(128)]


@pytest.mark.parametrize("page", ["README", "python"])
def test_the_manuals_programs_run(page, tmp_path, monkeypatch):
    code = Path(f"{page}.program").read_text("utf-8")
    (tmp_path / "empty").mkdir()
    monkeypatch.chdir(tmp_path / "empty")
    scope = {}
    exec(code, scope)
    assert len(pmg.diagnose(scope["results"]))
