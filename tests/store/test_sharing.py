"""A store that several processes write, and one with damaged files."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pmg_dask as pmg
from pmg_dask.store.embeddings import Store
from pmg_dask.store.runs import run_path
from tests.helpers import assert_same, command, small_run


def at_once(store, seeds):
    def add(seed):
        try:
            return pmg.add_run(store, **small_run(seed))
        except pmg.InputError as error:
            return str(error)

    with ThreadPoolExecutor(len(seeds)) as pool:
        return list(pool.map(add, seeds))


@pytest.mark.parametrize("attempt", range(3))
def test_imports_of_one_run_take_turns(tmp_path, attempt):
    assert sorted(at_once(tmp_path / "same", [0] * 4)) == [False, False, False, True]
    answers = at_once(tmp_path / "other", range(4))
    assert sum("with different data" in str(each) for each in answers) == 3
    assert not pmg.add_run(tmp_path / "other", **small_run(answers.index(True)))


@pytest.mark.parametrize("kept", [None, 0, 0.6])
def test_importing_again_mends_any_file(tmp_path, kept):
    run = small_run() | {"ids": np.arange(300), "model": "a"}
    pmg.add_run(sound := tmp_path / "sound", **run)
    files = [path.relative_to(sound) for path in sound.rglob("*") if path.is_file()]
    for number, file in enumerate(files):
        store = shutil.copytree(sound, tmp_path / str(number))
        data = (store / file).read_bytes()
        (store / file).unlink()
        if kept is not None:
            (store / file).write_bytes(data[: int(kept * len(data))])
        pmg.add_run(store, **run)
        assert all((store / each).read_bytes() == (sound / each).read_bytes() for each in files), (
            file
        )


def test_a_damaged_description_costs_only_its_run(store, tmp_path, client):
    path = run_path({"model": "a", "seed": "1"})
    (store / path / "zarr.json").write_bytes((store / path / "zarr.json").read_bytes()[:99])
    words = "--out", tmp_path / "r", "--measures", "tle", "--cluster", client.scheduler.address
    result = command("run", store, *words)
    assert result.err.count(f"is damaged in {path}, which is left out: import it again") == 1
    assert "18 done" in result.err
    assert pmg.add_run(store, **small_run(1), model="a", seed=1)
    assert "24 done" in command("run", store, *words).err


def test_lost_predictions_are_noticed(store):
    run = Store(store).runs()[0]
    shutil.rmtree(store / run_path(run.axes) / run.digest / "predictions" / "c")
    with pytest.raises(pmg.StoreError, match="predictions"):
        Store(store).array(run, "predictions")


def test_no_altered_byte_gives_other_row_numbers(store):
    opened = Store(store)
    run = opened.runs()[0]
    rows, chunk = opened.array(run, "rows"), store / run_path(run.axes) / run.digest / "rows/c/0"
    whole, refusals = chunk.read_bytes(), 0
    for i in range(0, len(whole), 7):
        chunk.write_bytes(whole[:i] + bytes([whole[i] ^ 4]) + whole[i + 1 :])
        try:
            np.testing.assert_array_equal(opened.array(run, "rows"), rows)
        except pmg.StoreError:
            refusals += 1
    assert refusals


def test_a_run_that_is_replaced_during_a_sweep(store, tmp_path, client, monkeypatch):
    from pmg_dask.results.folder import ResultsFolder

    def replace(*arguments):
        pmg.add_run(store, **small_run(9), model="a", replace=True)

    def sweep(out):
        return pmg.sweep(store, tmp_path / out, client, measures="tle", progress=False)

    with monkeypatch.context() as patch:
        patch.setattr(ResultsFolder, "remember_store", replace)
        reason = sweep("r").reason.sel(model="a", seed=0, label=0).item()
    assert "model=a seed=0 was replaced while it was being read" in reason
    assert_same(sweep("r"), sweep("fresh"))
