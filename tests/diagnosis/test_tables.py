"""The tables follow a Dataset through whatever users do with one."""

import io

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from pandas.testing import assert_frame_equal

import pmg_dask as pmg
from pmg_dask._base.splits import Role, role_of, to_fit, to_report
from pmg_dask.cli.sweep import TableName
from tests.diagnosis.helpers import classifier
from tests.helpers import command

CARRIED = "rows", "rivals", "confusions", "reasons"


def run(seed):
    """Class 2 has a duplicate, and class 5 too few rows for most measures."""
    x, labels, logits = classifier(40, seed, classes=6)
    first, second = np.flatnonzero(labels == 2)[:2]
    x[second] = x[first]
    kept = np.delete(np.arange(240), np.flatnonzero(labels == 5)[8:])
    return x[kept], labels[kept], logits[kept]


@pytest.fixture(scope="module")
def folder(tmp_path_factory, client):
    folder = tmp_path_factory.mktemp("tables")
    for seed, model in enumerate(["a", "b"]):
        pmg.add_run(folder / "s", *run(seed), model=model)
    pmg.sweep(folder / "s", folder / "r", client, sensitivity={"tau": [0.2]}, progress=False)
    return folder / "r"


@pytest.fixture(scope="module")
def results(folder):
    return pmg.open_results(folder)


@pytest.mark.parametrize("name", sorted(set(TableName) - {"bands"}))
def test_python_gives_every_table_that_the_command_does(folder, name):
    exported = pd.read_csv(io.StringIO(command("export", folder, "--table", name).out))
    table = pmg.table(folder, str(name))
    assert len(table) or name == "label_noise"
    assert_frame_equal(pd.read_csv(io.StringIO(table.to_csv(index=False))), exported)


def test_the_entries_are_typed(results):
    first, second = np.flatnonzero(run(0)[1] == 2)[:2]
    rows = pmg.table(results, "rows").query("model == 'a' and kind == 'duplicate'")
    assert rows[["label", "row", "other_row"]].to_numpy().tolist() == [[2, second, first]]
    assert (rows.row.dtype, rows.other_row.dtype) == (np.int64, pd.Int64Dtype())
    why = pmg.table(results, "reasons").query("model == 'a' and measure == 'tle'")
    assert why[["label", "reason"]].to_numpy().tolist() == [
        [5, "needs 21 distinct points, and has 8"]
    ]
    assert len(results.to_dataframe()) == 12  # no table has multiplied the cells


@pytest.mark.parametrize("name", CARRIED)
def test_a_table_follows_its_dataset(results, folder, tmp_path, name):
    whole = pmg.table(results, name)
    chosen = whole[(whole.model == "b") & whole.label.isin([0, 2, 5])].reset_index(drop=True)
    assert len(chosen)
    assert_frame_equal(pmg.table(results.sel(model="b", label=[0, 2, 5]), name), chosen)
    assert_frame_equal(pmg.table(results.sel(model="b").sel(label=[0, 2, 5]).copy(), name), chosen)
    renamed = pmg.table(results.assign_coords(model=["x", "y"]), name)
    assert renamed.model.tolist() == whole.model.map({"a": "x", "b": "y"}).tolist()

    results.to_netcdf(tmp_path / "r.nc")
    parts = [pmg.analyze(*run(seed), model=model) for seed, model in enumerate("ab")]
    default_names = [
        pmg.analyze(*run(seed)).assign_coords(model=[model]) for seed, model in enumerate("ab")
    ]
    overlapping = [results.sel(model="a"), results]
    saved = xr.load_dataset(tmp_path / "r.nc"), xr.open_zarr(folder)
    for same in *saved, parts, default_names, overlapping:
        assert_frame_equal(pmg.table(same, name), whole, check_dtype=False)


def test_results_that_xarray_joined_are_refused_and_not_misread():
    apart = [pmg.analyze(*run(seed), model=model) for seed, model in enumerate("ab")]
    alike = [pmg.analyze(*run(i)).assign_coords(model=[model]) for i, model in enumerate("ab")]
    for parts in apart, alike:
        with pytest.raises(pmg.InputError, match=r"pmg\.combine"):
            pmg.table(xr.concat(parts, "model"), "rows")


def test_ids_may_be_text_in_one_run_and_large_numbers_in_another():
    x, labels, logits = run(0)
    numbers = np.arange(len(x), dtype=np.uint64) + np.uint64(2**63)
    ids = {"numbers": numbers, "texts": [f"={i}" for i in range(len(x))], "none": None}
    parts = [pmg.analyze(x, labels, logits, ids=each, model=name) for name, each in ids.items()]
    alone = pmg.table(parts[0], "rows")
    assert alone.id.tolist() == numbers[alone.row].tolist()
    rows = pmg.table(parts, "rows").query("kind == 'duplicate'").set_index("model")
    row = int(rows.row["none"])
    assert rows.id.fillna("").to_dict() == {
        "none": "",
        "numbers": str(2**63 + row),
        "texts": f"={row}",
    }


def test_a_table_that_is_not_there(results):
    with pytest.raises(pmg.InputError, match="confusions"):
        pmg.table(results, "confusion")
    with pytest.raises(pmg.InputError, match="folder"):
        pmg.table(results, "diagrams")
    with pytest.raises(pmg.InputError, match="run with the measure purity"):
        pmg.table(pmg.analyze(*run(0), measures="tle"), "rivals")


def test_the_role_of_a_split():
    names = {
        Role.TRAINING: ["train", "Train2017", "trn", "fit", "trainval"],
        Role.VALIDATION: ["val", "valid", "Validation", "dev"],
        Role.TEST: ["test", "Test2017", "test_set"],
        Role.OTHER: ["ood", "test_corrupted", "device", "constrained"],
        Role.UNNAMED: [""],
    }
    for role, splits in names.items():
        assert set(map(role_of, splits)) == {role}
    splits = ["train", "test", "val", "id_test", "test_corrupted", "id_val", "ood", ""]
    assert sorted(reversed(splits), key=to_report) == splits
    assert sorted(splits[1:], key=to_fit)[:3] == ["val", "test", "id_val"]


def test_a_selection_of_nothing(results):
    with pytest.raises(pmg.InputError, match="no cells"):
        pmg.table(results.sel(model=[]), "verdicts")
