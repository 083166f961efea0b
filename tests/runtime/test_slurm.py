"""Job scripts anywhere, and sweeps through a real SLURM under .ci/servers."""

import os
import re
import shlex
import signal
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest
from distributed import Client

import pmg_dask as pmg
from tests.helpers import (
    FLOAT32_ROUNDING,
    assert_matches_study,
    assert_same,
    command,
    import_study,
    process,
    refused,
)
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
APART = f'{CPU}directives = ["-w node1"]\n{GPU}directives = ["-w node2"]\n'


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "it's 100% $(mine)"


@pytest.fixture
def options(tmp_path, folder):
    def write(pools, setup="", general=""):
        head = f'[slurm]\n{general}\ndirectory = "{folder}"\nsetup = ["{setup}"]\n'
        (tmp_path / "sweep.toml").write_text(head + '[slurm.driver]\nmemory = "2G"\n' + pools)
        return "--cluster", "slurm", "--config", tmp_path / "sweep.toml"

    return write


def jobs(*filters):
    done = subprocess.run(
        ["squeue", "--all", "-h", "-o", "%i", *filters], capture_output=True, check=True
    )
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


@pytest.mark.parametrize("line", ["request_memory = false", 'directives = ["--mem-per-cpu=2G"]'])
def test_memory_need_not_be_requested(store, tmp_path, options, line):
    script = command("run", store, "--out", tmp_path / "r", *options(CPU + line), "--dry-run").out
    assert "--mem=" not in script
    assert "--memory-limit 2.00GiB" in script


def test_text_cannot_add_lines_to_a_script(store, tmp_path, options):
    for line in 'partition = "a\\nrm x"', 'directives = ["--x\\nrm x"]', 'walltime = "soon"':
        assert "slurm.cpu" in refused("run", store, "--out", tmp_path / "r", *options(CPU + line))


@pytest.mark.servers
def test_the_cifar100_study_with_both_pools(data, tmp_path, folder, options, client):
    store, out = import_study(data, tmp_path / "s"), tmp_path / "r"
    with driver(store, out, *options(APART)) as sweep:
        key = until(lambda: next(folder.glob("*/key.pem"), None))
        wait_for_results(out)
        assert not (key.stat().st_mode | key.parent.stat().st_mode) & 0o077
        assert len(jobs("-w", "node1")) == len(jobs("-w", "node2")) == 1
        logs = "".join(log.read_text() for log in folder.glob("*.log"))
        (port,) = set(re.findall(r"Registered to: +tls://10.77.0.10:(\d+)", logs))
        with pytest.raises(OSError, match=r"reset by peer|Timed out"):
            Client(f"tcp://10.77.0.10:{port}", timeout=1)
        assert "1 GPU worker and 1 CPU worker" in assert_succeeds(sweep)
    assert_matches_study(data, out)
    local = pmg.sweep(store, tmp_path / "local", client, progress=False)
    assert_same(pmg.open_results(out), local, FLOAT32_ROUNDING)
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
    assert "refuses the gpu job" in refused(*common, *options(GPU + "gpus = 2"))
    line = refused(*common, *options(CPU, setup="echo no such module; exit 1"))
    assert "end before their workers join: no such module" in line
    line = refused(*common, *options(CPU + 'partition = "hidden"\nwalltime = "03:00:00"'))
    assert "never start the cpu pool's jobs: PartitionTimeLimit" in line
    until(lambda: not jobs())


@pytest.mark.servers
def test_the_one_node_example(store, tmp_path):
    script, small = EXAMPLE.with_name("one-node.sbatch"), ["--cpus-per-task=2", "--mem=4G"]
    words = ["sbatch", "--wait", *small, script, store, tmp_path / "r", "--cluster", "local"]
    subprocess.run(words, cwd=tmp_path, check=True)
    assert (pmg.open_results(tmp_path / "r").status == "done").all()


@contextmanager
def changed(change, undo):
    subprocess.run(shlex.split(change), check=True)
    try:
        yield
    finally:
        subprocess.run(shlex.split(undo), check=True)


def closed(port, host=""):
    rule = f"ipproto tcp dport {port} prohibit"
    ip = f"ip -n {host}" if host else "ip"
    return changed(f"{ip} rule add {rule}", f"{ip} rule del {rule}")


@pytest.mark.servers
def test_a_sweep_survives_the_loss_of_a_node(long_store, undisturbed, tmp_path, options, hasty):
    out, spread = tmp_path / "r", CPU + 'count = 2\ndirectives = ["--exclusive"]'
    with ThreadPoolExecutor() as pool:
        sweep = pool.submit(command, "run", long_store, "--out", out, *options(spread))
        wait_for_results(out)
        with changed("ip link set cable2 down", "ip link set cable2 up"):
            result = sweep.result(timeout=120)
    assert result.code == 0, result.err
    assert "the worker at tls://10.77.0.2" in result.err
    assert_same(pmg.open_results(out), undisturbed)
    assert_nothing_saved_twice(out)
    until(lambda: not jobs())


@pytest.mark.servers
def test_a_closed_port_is_named(store, tmp_path, options, hasty):
    ports = 'port = 20000\nworker_ports = "20001:20009"'  # below those of outgoing connections
    words = "run", store, "--out", tmp_path / "r", *options(APART, general=ports)
    with closed(20000, "node2"):
        assert "cannot reach the driver's port 20000" in refused(*words)
    with closed("20001-20009"):
        assert re.search(r"its port 2000\d is closed to the scheduler", refused(*words))
    until(lambda: not jobs())
    with closed("20001-20009", "node1"):  # the CPU pool cannot fetch from the GPU pool
        result = command(*words)
    assert "24 done" in result.err
    assert "other workers' ports may be closed to it" in result.err
    until(lambda: not jobs())


@pytest.mark.servers
def test_a_drained_partition_and_the_users_variables(store, tmp_path, options):
    variables = {"SQUEUE_PARTITION": "test", "SBATCH_PARTITION": "nope", "SCANCEL_STATE": "S"}
    words = options(CPU + 'count = 2\npartition = "hidden"')
    update = "scontrol update NodeName=node[1-2] State"
    with ExitStack() as stack:
        with changed(f"{update}=DRAIN Reason=test", f"{update}=RESUME"):
            start = driver(store, tmp_path / "r", *words, env=os.environ | variables)
            sweep = stack.enter_context(start)
            assert any("has jobs in SLURM's queue: " in line for line in sweep.stderr)
            assert len(jobs("-p", "hidden")) == len(jobs()) == 2
            job = process("run", store, "--out", tmp_path / "q", *words, "--submit").stdout.split()[
                2
            ]
            subprocess.run(["scancel", job.rstrip(".")], check=True)
        assert_succeeds(sweep)
    until(lambda: not jobs())
