"""A results folder loses nothing of the user's, and notices whatever it has lost itself."""

import errno
import json
import shutil
import warnings

import pandas as pd
import pytest
import xarray as xr

import pmg_dask as pmg
from pmg_dask._base.files import Folder
from pmg_dask.errors import DamageWarning
from pmg_dask.results import packs
from tests.helpers import assert_same, command, refused


@pytest.fixture
def out(tmp_path):
    return tmp_path / "r"


@pytest.fixture
def sweep(store, out, client):
    def run(measures="tle,holes", **settings):
        return pmg.sweep(store, out, client, measures=measures, progress=False, **settings)

    return run


def test_the_users_own_files_and_arrays_stay(sweep, store, out):
    first = sweep()
    first.tle.rename("mle").to_zarr(out, mode="a", zarr_format=2)
    first.tle.to_zarr(out / "mine.zarr", zarr_format=2)
    (out / "tiles").mkdir()
    (out / "tiles" / "map.png").write_text("x")
    sweep("tle,purity")
    assert not (out / "holes").exists()
    assert (out / "tiles" / "map.png").exists()
    assert_same(xr.open_zarr(out / "mine.zarr", chunks=None).tle, first.tle)
    assert "has 'mle', which no sweep wrote" in refused("run", store, "--out", out)
    assert_same(xr.open_zarr(out, consolidated=False, chunks=None).mle, first.tle)


@pytest.mark.parametrize(
    "text", ['{"format": 1}', '{"lr": 0.1}', "[1]", "lr: 0.1", '{"format": "x"}']
)
def test_another_programs_pmg_json_is_no_plan(store, out, text):
    out.mkdir()
    (out / "pmg.json").write_text(text)
    assert "something other than results" in refused("run", store, "--out", out)
    assert "there are no results" in refused("status", out)
    assert [(path.name, path.read_text()) for path in out.iterdir()] == [("pmg.json", text)]


def damaged(data, how):
    middle = len(data) // 2
    flipped = data[:middle] + bytes([data[middle] ^ 4]) + data[middle + 1 :]
    return {"empty": b"", "short": data[:-3], "flipped": flipped}[how]


@pytest.mark.parametrize("how", ["missing", "empty", "short", "flipped"])
def test_whichever_file_is_damaged_nothing_false_is_read(sweep, out, tmp_path, how):
    expected, bars = sweep(), pmg.open_diagrams(out)
    sound = shutil.copytree(out, tmp_path / "sound")
    first, *_, last = sorted(f"cells/{path.name}" for path in (out / "cells").iterdir())
    names = [first, last, "dataset.msgpack", ".zmetadata", "tle/0.0.0", "status/.zarray"]
    for name in names + ["pmg.json"] * (how != "flipped"):
        shutil.rmtree(out)
        shutil.copytree(sound, out)
        data = (out / name).read_bytes()
        (out / name).unlink() if how == "missing" else (out / name).write_bytes(damaged(data, how))
        with warnings.catch_warnings(record=True, action="always", category=DamageWarning) as said:
            try:
                assert_same(pmg.open_results(out).tle, expected.tle)
                pd.testing.assert_frame_equal(pmg.open_diagrams(out), bars)
                refusal = ""
            except pmg.StoreError as error:
                refusal = str(error)
        assert ("run the sweep again" in refusal) == (name in (last, "pmg.json")), name
        assert bool(said) == (name == "dataset.msgpack")
        assert_same(sweep(), expected)
        assert_same(xr.open_zarr(out, chunks=None)[["tle", "status"]], expected[["tle", "status"]])
        pd.testing.assert_frame_equal(pmg.open_diagrams(out), bars)


def test_the_command_says_so_once(sweep, out):
    sweep()
    (out / "dataset.msgpack").write_bytes(b"")
    result = command("report", out, "-o", out.parent / "report.html")
    assert result.code == 0
    assert result.err.count("warning: the Dataset in") == 1


def test_records_are_bundled_and_a_cut_bundle_keeps_its_start(sweep, out, monkeypatch, computed):
    monkeypatch.setattr("pmg_dask.runtime.driver._BATCH_SECONDS", 0)
    for k in 5, 6, 7:
        expected = sweep("tle", k=k)
    loose = len(list(out.glob("cells/*")))
    monkeypatch.setattr(packs, "_PACKS_PER_BUNDLE", loose)
    reading = packs.Packs(Folder(out))._contents()
    next(reading)
    computed.clear()
    sweep("tle", k=5)
    (bundle,) = out.glob("cells/*")
    assert len(list(reading)) >= loose - 1  # a reader follows the records to their new file
    assert not computed
    bundle.write_bytes(bundle.read_bytes()[:-9])
    assert_same(sweep("tle", k=7), expected)
    assert 0 < len(computed) < 24


@pytest.mark.parametrize("number", [errno.ENOLCK, errno.ENOSYS, 524])
def test_the_file_system_needs_no_locks(sweep, out, monkeypatch, number):
    def unsupported(*arguments):
        raise OSError(number, "no locks here")

    for name in "flock", "lockf":
        monkeypatch.setattr(f"fcntl.{name}", unsupported)
    monkeypatch.setattr("pmg_dask._base.lease._STALE_SECONDS", 0.3)
    out.mkdir()
    (out / ".lock-0").write_text(json.dumps(["another host", 1, "its processes", 7]))
    assert (sweep("tle").status == "done").all()
    assert not list(out.glob(".lock*"))


def test_a_sweep_that_was_taken_for_dead_publishes_nothing(sweep, out):
    def slow(x):
        for lease in out.glob(".lock-*"):
            lease.unlink(missing_ok=True)
        return 1

    with pytest.raises(pmg.StoreError, match="another sweep took over"):
        sweep([slow])
    assert not (out / ".zmetadata").exists()
