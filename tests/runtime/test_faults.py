"""Whatever happens on the way, the results are those of an undisturbed sweep."""

import os
import signal
import subprocess

import pytest
import xarray as xr

import pmg_dask as pmg
from tests.helpers import assert_same, command, refused, small_run
from tests.runtime.watching import (
    assert_gone,
    assert_nothing_saved_twice,
    assert_succeeds,
    driver,
    listening,
    until,
    wait_for_results,
)

LOCAL = "--cluster", "local", "--workers", 2


@pytest.fixture
def out(tmp_path):
    return tmp_path / "r"


@pytest.fixture
def assert_resumes(long_store, out, undisturbed, client, computed):
    def check():
        pending = int((pmg.open_results(out).status == "pending").sum())
        assert_same(pmg.sweep(long_store, out, client, progress=False), undisturbed)
        assert len(computed) == pending
        assert_nothing_saved_twice(out)
        return pending

    return check


@pytest.mark.slow
def test_a_killed_worker(long_store, out, undisturbed):
    with driver(long_store, out, *LOCAL) as sweep:
        wait_for_results(out)
        family = sweep.children(recursive=True)
        assert {address.ip for address in listening([sweep, *family])} == {"127.0.0.1"}
        next(each for each in family if "spawn_main" in " ".join(each.cmdline())).kill()
        assert_succeeds(sweep)
    assert_same(pmg.open_results(out), undisturbed)
    assert_nothing_saved_twice(out)
    assert_gone(family)


@pytest.mark.slow
def test_a_driver_killed_again_and_again(long_store, out, assert_resumes):
    family = []
    for packs in 0, 1, 3:
        with driver(long_store, out, *LOCAL) as sweep:
            until((out / "pmg.json").exists)
            wait_for_results(out, packs)
            family += sweep.children(recursive=True)
            sweep.kill()
            sweep.wait()
        assert command("status", out).code == 0
        assert not (out / ".zmetadata").exists()
    assert 0 < assert_resumes() < 400
    assert_gone(family)


def test_a_driver_stopped_while_it_writes_the_dataset(store, out, client, computed, monkeypatch):
    from pmg_dask._base.files import Folder

    write = Folder.write

    def stopping(self, name, data, **options):
        if name == ".zgroup":
            raise KeyboardInterrupt
        write(self, name, data, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Folder, "write", stopping)
        with pytest.raises(KeyboardInterrupt):
            pmg.sweep(store, out, client, progress=False)
    with pytest.raises(FileNotFoundError):
        xr.open_zarr(out, consolidated=False)
    expected = pmg.open_results(out)
    pmg.sweep(store, out, client, progress=False)
    assert len(computed) == 24
    assert_same(xr.open_zarr(out, chunks=None)[list(expected)], expected)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.slow
def test_ctrl_c_leaves_no_process(long_store, out, assert_resumes, number):
    with driver(long_store, out, *LOCAL, start_new_session=True) as sweep:
        wait_for_results(out)
        family = sweep.children(recursive=True)
        os.killpg(sweep.pid, number)
        errors = sweep.communicate(timeout=30)[1]
        assert sweep.returncode != 0
    assert "Traceback" not in errors
    assert "Finished cells are saved" in errors
    assert_gone(family)
    assert 0 < assert_resumes() < 400


@pytest.mark.slow
def test_a_second_sweep_on_one_folder_is_turned_away(long_store, out, undisturbed):
    with driver(long_store, out, *LOCAL) as sweep:
        until((out / "pmg.json").exists)
        assert "another sweep" in refused("run", long_store, "--out", out, "--measures", "tle")
        assert_succeeds(sweep)
    assert_same(pmg.open_results(out), undisturbed)


@pytest.mark.servers
def test_a_full_disk(long_store, out, assert_resumes):
    """It has room for the kNN graphs, which come first, and for a part of the measures."""
    out.mkdir()
    size = sum(file.stat().st_size for file in long_store.parent.glob("r/graphs/*")) + 900_000
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", out], check=True)
    try:
        assert "No space left" in refused("run", long_store, "--out", out, *LOCAL)
        subprocess.run(["mount", "-o", "remount,size=100m", out], check=True)
        assert 0 < assert_resumes() < 400
    finally:
        subprocess.run(["umount", out], check=True)


KILLER = """
import os
from pmg_dask.measures import engine

def dask_setup(worker):
    geometry = engine.geometry
    def deadly(clouds, *args):
        if any(cloud[0, 0] == 666 for cloud in clouds):
            os._exit(1)
        return geometry(clouds, *args)
    engine.geometry = deadly
"""


@pytest.mark.slow
def test_a_cell_that_keeps_killing_its_worker_fails_alone(tmp_path, out):
    run = small_run()
    run["embeddings"][run["labels"] == 2, 0] = 666
    pmg.add_run(tmp_path / "s", **run)
    (tmp_path / "killer.py").write_text(KILLER)
    environment = os.environ | {"DASK_DISTRIBUTED__WORKER__PRELOAD": f"['{tmp_path}/killer.py']"}
    with driver(tmp_path / "s", out, *LOCAL, env=environment) as sweep:
        errors = sweep.communicate(timeout=240)[1]
        assert sweep.returncode == 1
    assert "failed: class 2 of model=model seed=0" in errors
    assert "its worker died each time" in errors
    between = ["nearest_mean_distance", "cdnv", "reason"]  # these need the failed class's mean
    both = pmg.open_results(out), pmg.analyze(**run)
    assert_same(*(each.drop_sel(label=2).drop_vars(between) for each in both))


ONCE = """
import os, pathlib
from pmg_dask.plan import knn_tasks

def dask_setup(worker):
    name, number, mark = os.environ["FAULT"].split(" ", 2)
    function = getattr(knn_tasks, name)
    def faulty(*arguments):
        if not os.path.exists(mark):
            pathlib.Path(mark).touch()
            os.kill(os.getpid(), int(number))
        return function(*arguments)
    setattr(knn_tasks, name, faulty)
"""


@pytest.mark.usefixtures("hasty")
@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
@pytest.mark.parametrize("function", ["read_panel", "search_tile"])
@pytest.mark.slow
def test_a_worker_that_is_lost_in_a_search_changes_nothing(
    tmp_path, out, monkeypatch, function, fault
):
    """The other worker's tiles need the queries that this one reads."""
    run = small_run(sizes=(100,) * 10)
    pmg.add_run(tmp_path / "s", **run)
    (tmp_path / "once.py").write_text(ONCE)
    monkeypatch.setenv("DASK_DISTRIBUTED__WORKER__PRELOAD", f"['{tmp_path}/once.py']")
    monkeypatch.setenv("FAULT", f"{function} {int(fault)} {tmp_path}/struck")
    monkeypatch.setattr("pmg_dask.plan.knn_tiles.TILE_SECONDS", 1e-6)
    result = command("run", tmp_path / "s", "--out", out, *LOCAL, "--measures", "purity")
    assert result.code == 0, result.err
    assert (tmp_path / "struck").exists()
    assert_same(pmg.open_results(out), pmg.analyze(**run, measures="purity"))
