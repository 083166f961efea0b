"""Workers that freeze, and measures that hang or crash."""

import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
from distributed import Client

import pmg_dask as pmg
from tests.helpers import assert_same, command, small_run
from tests.runtime.watching import assert_gone, assert_nothing_saved_twice, wait_for_results

pytestmark = pytest.mark.usefixtures("hasty")

MEASURES = """
import ctypes, re, time

def hangs(x):
    while x[0, 0] == 666:
        time.sleep(1)
    return len(x)

def spins(x):
    return len(x) if x[0, 0] != 666 else re.match("(a+)+b", "a" * 99)

def crashes(x):
    return len(x) if x[0, 0] != 666 else ctypes.string_at(0)

def slow(x):
    time.sleep(2 if x[0, 0] == 666 else 0)
    return 1

def fine(x):
    return x.shape[1]
"""


def run_with(tmp_path, name, label, *options):
    run = small_run()
    run["embeddings"][run["labels"] == label, 0] = 666
    pmg.add_run(tmp_path / "s", **run)
    (file := tmp_path / "mine.py").write_text(MEASURES)
    measures = f"{file}:{name},tle,{file}:fine"
    result = command(
        "run", tmp_path / "s", "--out", tmp_path / "r", "--measures", measures, *options
    )
    found = pmg.open_results(tmp_path / "r")
    assert result.code == 1
    assert f"failed: class {label} of model=model seed=0: {name}: it " in result.err
    assert_same(found.tle, pmg.analyze(**run, measures="tle").tle)
    assert (found.fine == 12).all()
    np.testing.assert_array_equal(found[name].squeeze(), np.where(found.label == label, np.nan, 50))
    return result.err


@pytest.mark.parametrize(("name", "label", "workers"), [("hangs", 0, 1), ("spins", 3, 2)])
@pytest.mark.slow
def test_a_measure_that_hangs_on_one_class(tmp_path, name, label, workers):
    (tmp_path / "sweep.toml").write_text(f"measure_timeout = 3\nworkers = {workers}")
    options = "--cluster", "local", "--config", tmp_path / "sweep.toml"
    errors = run_with(tmp_path, name, label, *options)
    assert f"Waiting: {name} is still running on class '{label}' of" in errors
    assert "which is the measure_timeout" in errors


@pytest.mark.slow
def test_a_measure_that_is_slow_on_one_class_is_waited_for(tmp_path, client):
    run = small_run()
    run["embeddings"][run["labels"] == 5, 0] = 666
    pmg.add_run(tmp_path / "s", **run)
    (tmp_path / "mine.py").write_text(MEASURES)
    options = "--measures", f"{tmp_path}/mine.py:slow", "--cluster", client.scheduler.address
    errors = command("run", tmp_path / "s", "--out", tmp_path / "r", *options).err
    assert "slow is still running on class" in errors
    assert "measure_timeout would stop it" in errors
    assert "6 done" in errors


def test_a_measure_that_crashes_on_one_class(tmp_path):
    errors = run_with(tmp_path, "crashes", 2, "--cluster", "local", "--workers", 2)
    assert "it crashed its worker each time" in errors
    assert "memory" not in errors


def test_a_worker_without_a_nanny_is_not_ended(tmp_path):
    pmg.add_run(tmp_path / "s", **small_run(sizes=(50, 50, 51)))
    marker = tmp_path / "go on"

    def waits(x):
        while len(x) == 51 and not marker.exists():
            time.sleep(0.05)
        return 1

    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "set_as_default": False}
    with Client(
        processes=False, protocol="tcp", n_workers=1, threads_per_worker=2, **local
    ) as client:
        settings = {"sample_size": "all", "measure_timeout": 1, "progress": False}
        found = pmg.sweep(tmp_path / "s", tmp_path / "r", client, measures=[waits], **settings)
        marker.touch()
        assert found.status.values.ravel().tolist() == ["done", "done", "failed"]
        assert "which is the measure_timeout" in found.reason.values.ravel()[2]
        assert client.submit(int, 3).result() == 3


@pytest.mark.parametrize("workers", [2, 1])
@pytest.mark.slow
def test_a_frozen_worker(long_store, undisturbed, tmp_path, workers):
    """With another, its work is done there. Alone, it is restarted."""
    out, before = tmp_path / "r", set(psutil.Process().children(recursive=True))
    words = "run", long_store, "--out", out, "--cluster", "local", "--workers", workers
    with ThreadPoolExecutor() as pool:
        sweep = pool.submit(command, *words)
        wait_for_results(out)
        family = set(psutil.Process().children(recursive=True)) - before
        frozen = next(each for each in family if "spawn_main" in " ".join(each.cmdline()))
        os.kill(frozen.pid, signal.SIGSTOP)
        result = sweep.result(timeout=120)
    assert result.code == 0, result.err
    assert "has stopped answering" in result.err
    assert_same(pmg.open_results(out), undisturbed)
    assert_nothing_saved_twice(out)
    assert_gone(family)


def test_another_python_on_the_workers(store, tmp_path, client, monkeypatch):
    for worker in client.cluster.scheduler.workers.values():
        monkeypatch.setitem(worker.versions["packages"], "python", "3.99.0.final.0")
    with pytest.raises(pmg.ClusterError, match=r"has Python 3\.99, and this is"):
        pmg.sweep(store, tmp_path / "r", client, measures=[len], progress=False)
    assert pmg.sweep(store, tmp_path / "r", client, measures="tle", progress=False).tle.all()


def test_the_timeout_is_for_the_users_measures_alone(store, tmp_path, client):
    options = {"measures": "tle,purity", "measure_timeout": 1e-9, "progress": False}
    assert (pmg.sweep(store, tmp_path / "r", client, **options).status == "done").all()
