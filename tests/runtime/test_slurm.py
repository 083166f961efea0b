"""Job scripts anywhere, and sweeps through a real SLURM under .ci/servers."""

import re
import shlex
import signal
import subprocess
from pathlib import Path

import pytest
from distributed import Client

import pmg_dask as pmg
from tests.helpers import assert_matches_study, assert_same, command, import_study, process, refused
from tests.runtime.watching import (
    assert_nothing_saved_twice,
    assert_succeeds,
    driver,
    until,
    wait_for_results,
)

pytest.importorskip("dask_jobqueue", reason="needs the slurm extra")

EXAMPLE = Path(__file__).parents[2] / "deploy" / "sweep.toml"
CPU = '[slurm.cpu]\ncores = 1\nmemory = "2G"\n'
GPU = '[slurm.gpu]\ncores = 1\nmemory = "2G"\nemulate = true\n'


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "it's 100% $(mine)"


@pytest.fixture
def options(tmp_path, folder):
    def write(pools, setup=""):
        head = f'[slurm]\ninterface = "lo"\ndirectory = "{folder}"\nsetup = ["{setup}"]\n'
        (tmp_path / "sweep.toml").write_text(head + '[slurm.driver]\nmemory = "2G"\n' + pools)
        return "--cluster", "slurm", "--config", tmp_path / "sweep.toml"

    return write


def jobs(*filters):
    done = subprocess.run(["squeue", "-h", "-o", "%i", *filters], capture_output=True, check=True)
    return done.stdout.decode().split()


def test_a_dry_run_prints_the_scripts(store, tmp_path):
    out = tmp_path / "a b; $(touch x)"
    words = "--config", EXAMPLE, "--cluster", "slurm", "--submit", "--dry-run"
    result = command("run", store, "--out", out, *words)
    assert "SLURM, with 2 GPU workers and 32 CPU workers" in result.err
    _, own, gpu, cpu = result.out.split("#!/usr/bin/env bash")
    for script in own, gpu, cpu:
        subprocess.run(["bash", "-n"], input=script, text=True, check=True)
    assert str(out) in shlex.split(own.strip().splitlines()[-1])
    for expected in "-p gpu", "--gres=gpu:1", "-t 02:00:00", "dask_cuda.cli", "--protocol tls":
        assert expected in gpu
    for expected in "-p cpu", "--cpus-per-task=16", "--mem=32768M", "--nworkers 16", "--tls-key":
        assert expected in cpu


def test_text_cannot_add_lines_to_a_script(store, tmp_path, options):
    for line in 'partition = "a\\nrm x"', 'directives = ["--x\\nrm x"]', 'walltime = "soon"':
        assert "slurm.cpu" in refused("run", store, "--out", tmp_path / "r", *options(CPU + line))


@pytest.mark.servers
def test_the_cifar100_study_with_both_pools(data, tmp_path, folder, options, client):
    store, out = import_study(data, tmp_path / "s"), tmp_path / "r"
    with driver(store, out, *options(CPU + GPU)) as sweep:
        key = until(lambda: next(folder.glob("*/key.pem"), None))
        wait_for_results(out)
        assert not (key.stat().st_mode | key.parent.stat().st_mode) & 0o077
        assert len(jobs("-t", "running")) == 2
        logs = "".join(log.read_text() for log in folder.glob("*.log"))
        (port,) = set(re.findall(r"Registered to: +tls://127.0.0.1:(\d+)", logs))
        with pytest.raises(OSError, match=r"reset by peer|Timed out"):
            Client(f"tcp://127.0.0.1:{port}", timeout=1)
        assert "1 GPU worker and 1 CPU worker" in assert_succeeds(sweep)
    assert_matches_study(data, out)
    assert_same(pmg.open_results(out), pmg.sweep(store, tmp_path / "local", client, progress=False))
    assert not key.exists()
    until(lambda: not jobs())


@pytest.mark.servers
@pytest.mark.parametrize("ending", ["scancel", "wall time"])
def test_ended_jobs_are_replaced(long_store, undisturbed, tmp_path, options, ending):
    out = tmp_path / "r"
    with driver(long_store, out, *options(CPU + GPU)) as sweep:
        wait_for_results(out)
        first = jobs()
        for job in first:
            if ending == "scancel":
                subprocess.run(["scancel", job], check=True)
            else:  # what SLURM sends when the time is up, to a job that then lingers
                subprocess.run(["scancel", "--full", "--signal=TERM", job], check=True)
        until(lambda: set(jobs()) - set(first))
        assert_succeeds(sweep)
    assert_same(pmg.open_results(out), undisturbed)
    assert_nothing_saved_twice(out)
    until(lambda: not jobs())


@pytest.mark.servers
def test_ctrl_c_leaves_no_job(long_store, tmp_path, options):
    with driver(long_store, tmp_path / "r", *options(CPU + "count = 9")) as sweep:
        wait_for_results(tmp_path / "r")
        assert jobs("-t", "pending")
        sweep.send_signal(signal.SIGINT)
        assert "Traceback" not in sweep.communicate(timeout=60)[1]
    assert not jobs("-t", "pending,running")
    until(lambda: not jobs())


@pytest.mark.servers
def test_the_driver_as_a_job_survives_scancel(long_store, undisturbed, tmp_path, options):
    out = tmp_path / "my results"
    words = "run", long_store, "--out", out, *options(CPU), "--submit"
    job = re.search(r"Submitted job (\d+)", process(*words).stdout)[1]
    wait_for_results(out)
    subprocess.run(["scancel", job], check=True)
    until(lambda: not jobs())
    assert (pmg.open_results(out).status == "pending").any()
    process(*words)
    until(lambda: not jobs())
    assert_same(pmg.open_results(out), undisturbed)
    assert_nothing_saved_twice(out)


@pytest.mark.servers
def test_jobs_that_cannot_work_are_reported(store, tmp_path, options):
    common = "run", store, "--out", tmp_path / "r"
    assert "invalid partition" in refused(*common, *options(CPU + 'partition = "nope"'))
    assert "refuses the gpu job" in refused(*common, *options(GPU + "gpus = 8"))
    line = refused(*common, *options(CPU, setup="echo no such module; exit 1"))
    assert "end before their workers join: no such module" in line
    until(lambda: not jobs())


@pytest.mark.servers
def test_the_one_node_example(store, tmp_path):
    script, small = EXAMPLE.with_name("one-node.sbatch"), ["--cpus-per-task=2", "--mem=4G"]
    words = ["sbatch", "--wait", *small, script, store, tmp_path / "r", "--cluster", "local"]
    subprocess.run(words, cwd=tmp_path, check=True)
    assert (pmg.open_results(tmp_path / "r").status == "done").all()
