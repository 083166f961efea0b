"""Runs with seeds and epochs of their own: the same Dataset, in memory that follows the cells."""

import tracemalloc
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import pmg_dask as pmg
from pmg_dask._base import grid
from tests.helpers import assert_same, command, small_run

SHAPE = {"a": 3, "b": 4, "c": 5}


def selector(size):
    position = st.integers(-size, size - 1)
    return position | st.slices(size) | st.lists(position, min_size=1, max_size=6)


@given(st.integers(0, 99), st.fixed_dictionaries({a: selector(n) for a, n in SHAPE.items()}))
def test_any_selection_equals_that_of_the_full_array(seed, selection):
    rng = np.random.default_rng(seed)
    counts = rng.integers(1, 9, (3, 4, 5)) * (rng.random((3, 4, 5)) < 0.3)
    at = np.nonzero(counts)
    full = xr.Dataset(
        {"n": (list(SHAPE), counts), "x": (list(SHAPE), np.where(counts, counts / 2, np.nan))},
        coords := {axis: np.arange(size) for axis, size in SHAPE.items()},
    )
    with mock.patch.object(grid, "is_mostly_empty", return_value=True):
        lazy = grid.spread(
            coords, dict(zip(SHAPE, at, strict=True)), {"n": counts[at], "x": counts[at] / 2}
        )
    lazy, full = lazy.isel(selection), full.isel(selection)
    if full.n.ndim:
        index = grid.occupied(lazy.n)
        np.testing.assert_array_equal(list(index.values()), np.nonzero(full.n.values))
        if len(expected := full.x.values[full.n.values > 0]):
            np.testing.assert_array_equal(grid.take(lazy.x, index), expected)
    xr.testing.assert_identical(lazy.compute(), full)


def add_runs(store, count, models):
    for i in range(count):
        for split in "train", "test":
            place = {"model": f"m{i % models}", "seed": 1000 + i, "epoch": 10 + i, "split": split}
            pmg.add_run(store, **small_run(2 * i + len(split), sizes=(30,) * 6), **place)


def test_a_mostly_empty_grid_gives_the_same_answers(tmp_path, client, monkeypatch):
    add_runs(store := tmp_path / "s", 4, 2)
    settings = {"measures": "tle,purity", "intervals": True, "progress": False}
    full = pmg.sweep(store, tmp_path / "full", client, **settings)
    commands = [("status",), ("classes",), ("export",), ("export", "--table", "correlations")]
    expected = [command(name, tmp_path / "full", *rest).out for name, *rest in commands]
    monkeypatch.setattr(grid, "_SMALL_GRID", 0)
    lazy = pmg.sweep(store, tmp_path / "lazy", client, **settings)
    assert not lazy.tle.variable._in_memory
    assert [command(name, tmp_path / "lazy", *rest).out for name, *rest in commands] == expected
    pd.testing.assert_frame_equal(pmg.compare(lazy, "m0", "m1"), pmg.compare(full, "m0", "m1"))
    assert_same(lazy.compute(), full)
    on_disk = xr.open_zarr(tmp_path / "lazy", chunks=None)
    assert on_disk.sizes == {"cell": 48}
    one = on_disk.isel(cell=17)
    assert one.tle == full.tle.sel({axis: one[axis].item() for axis in full.dims})
    with pytest.raises(pmg.InputError, match="open_results"):
        pmg.correlate(on_disk)


@pytest.mark.filterwarnings("error::pmg_dask.errors.DamageWarning")
@pytest.mark.slow
def test_memory_follows_the_cells(tmp_path, client):
    add_runs(store := tmp_path / "s", 80, 80)  # one variable's full grid would be 49 MB
    words = "run", store, "--out", tmp_path / "r", "--measures", "tle,purity"
    assert command(*words, "--cluster", client.scheduler.address).code == 0
    tracemalloc.start()
    try:
        assert "already done" in command(*words).err
        for name in "status", "export":
            assert command(name, tmp_path / "r").code == 0
        assert command("export", tmp_path / "r", "-o", tmp_path / "cells.nc").code == 0
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 40e6
    assert xr.load_dataset(tmp_path / "cells.nc").sizes == {"row": 960}
