"""Fanning jobs out, which needs no torch."""

import os
import signal
import threading
import time
from contextlib import closing
from functools import partial

import pytest
from distributed import Client, get_worker

from pmg_dask.plan.cost import Demand
from pmg_dask.runtime.clusters.base import Cluster
from pmg_dask.runtime.long_jobs import Jobs

LOCAL = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "set_as_default": False}
STOPPED = threading.Event()


@pytest.fixture
def demand(tmp_path):
    (tmp_path / "here").touch()
    return Demand(str(tmp_path), probe_file="here")


def outcomes(client, demand, jobs, gpus=0):
    ticks = Jobs(Cluster(client, "", "", 60), demand, jobs, gpus).run()
    return sorted((outcome for tick in ticks for outcome in tick), key=lambda each: each.job)


def timed(device, report):
    start = time.monotonic()
    time.sleep(0.3)
    return device, get_worker().address, start, time.monotonic()


def test_each_gpu_has_one_job_at_a_time(demand):
    with Client(
        processes=False, n_workers=2, threads_per_worker=4, protocol="tcp", **LOCAL
    ) as client:
        results = [outcome.result for outcome in outcomes(client, demand, [timed] * 5, gpus=2)]
    assert len({result[:2] for result in results}) == 2
    for device in "cuda:0", "cuda:1":
        times = [time for result in results if result[0] == device for time in result[2:]]
        assert times
        assert times == sorted(times)


def dying(log, deaths, device, report):
    with log.open("a") as file:
        file.write(".")
    if log.stat().st_size <= deaths:
        os._exit(1)
    return device


def test_a_lost_worker_is_replaced_but_not_for_ever(demand, tmp_path):
    jobs = [partial(dying, tmp_path / "once", 1), partial(dying, tmp_path / "always", 99)]
    with Client(n_workers=1, threads_per_worker=1, **LOCAL) as client:
        once, always = outcomes(client, demand, jobs)
    assert (once.result, once.error) == ("cpu", None)
    assert "keeps dying" in always.error
    assert (tmp_path / "always").read_text() == "..."


def failing(device, report):
    raise RuntimeError(os.getpid())


def test_a_job_that_fails_on_a_gpu_leaves_the_next_a_new_process(demand):
    with Client(n_workers=1, threads_per_worker=1, **LOCAL) as client:
        first, second = outcomes(client, demand, [failing] * 2, gpus=1)
    assert first.error.startswith("RuntimeError")
    assert first.error != second.error


def endless(device, report):
    try:
        for _ in range(3000):
            report(1.5, "busy")
            time.sleep(0.01)
    except InterruptedError:
        STOPPED.set()


def test_progress_arrives_and_an_abandoned_job_stops(client, demand):
    jobs = Jobs(Cluster(client, "", "", 60), demand, [endless])
    with closing(jobs.run()) as ticks:
        assert any(jobs.running() == {0: (1.5, "busy")} for _ in ticks)
    assert STOPPED.wait(10)


def freezing(log, device, report):
    if not log.exists():
        log.write_text(str(os.getpid()))
        os.kill(os.getpid(), signal.SIGSTOP)
    return os.getpid()


@pytest.mark.slow
def test_a_frozen_workers_job_goes_to_an_idle_one(demand, tmp_path, hasty):
    with Client(n_workers=2, threads_per_worker=1, **LOCAL) as client:
        (ended,) = outcomes(client, demand, [partial(freezing, tmp_path / "pid")])
        os.kill(frozen := int((tmp_path / "pid").read_text()), signal.SIGCONT)
    assert ended.result not in (None, frozen)
