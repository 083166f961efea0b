"""What a real controller or API server does only on a bad day, from stand-ins for them."""

import json
import os
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from types import SimpleNamespace

import pytest

import pmg_dask as pmg
from pmg_dask.runtime.clusters import slurm_jobs
from pmg_dask.runtime.clusters.kube_api import connect
from pmg_dask.runtime.notices import Notices

TIMEOUT = "echo 'error: Socket timed out on send/recv operation' >&2; exit 1"
SUBMIT = 'echo "${@: -1}" >>submitted; echo "$(wc -l <submitted);far"'
PENDING = (
    """[[ $* == *--clusters=far* ]] && awk -F= '{print NR "|" $2 "|PENDING|Priority"}' submitted"""
)


@pytest.fixture
def slurm(tmp_path, monkeypatch):
    """A pool of two jobs, with a clock that `pass_time` moves, and commands that are scripts."""
    clock, said = SimpleNamespace(now=0.0), []
    fake_time = SimpleNamespace(monotonic=lambda: clock.now)
    monkeypatch.setattr(slurm_jobs, "time", fake_time)
    monkeypatch.setattr("pmg_dask.runtime.notices.time", fake_time)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")
    monkeypatch.chdir(tmp_path)
    workers = []
    jobs = slurm_jobs.Jobs({"cpu": ""}, {"cpu": 2}, tmp_path, lambda: workers, Notices(said.append))

    def pass_time(seconds, **scripts):
        for name, text in scripts.items():
            (tmp_path / name).write_text(f"#!/usr/bin/env bash\n{text}\nexit 0\n")
            (tmp_path / name).chmod(0o755)
        for _ in range(seconds):
            clock.now += 1
            jobs.look()

    def count(name):
        return len((tmp_path / name).read_text().splitlines())

    for name in "submitted", "cancelled":
        (tmp_path / name).touch()
    pass_time(0, sbatch=SUBMIT, squeue=PENDING, scancel="echo $* >>cancelled")
    return SimpleNamespace(pass_time=pass_time, count=count, said=said, workers=workers)


def test_jobs_on_another_cluster_wait_as_long_as_it_takes(slurm):
    slurm.pass_time(600)
    assert slurm.count("submitted") == 2
    assert slurm.said == ["Waiting: the cpu pool has jobs in SLURM's queue: Priority"]


def test_jobs_that_squeue_hides_are_cancelled_before_they_are_replaced(slurm):
    with pytest.raises(pmg.ClusterError, match="squeue does not list them"):
        slurm.pass_time(120, squeue="")
    assert slurm.count("submitted") == slurm.count("cancelled") == 4


def test_hidden_jobs_with_workers_are_left_alone(slurm):
    slurm.workers += ["cpu-1-77-0", "cpu-2-78"]
    slurm.pass_time(300, squeue="")
    assert (slurm.count("submitted"), slurm.count("cancelled")) == (2, 0)


def test_jobs_that_die_without_a_log(slurm):
    with pytest.raises(pmg.ClusterError, match="state as FAILED, and they left no log"):
        slurm.pass_time(30, squeue=PENDING.replace("PENDING", "FAILED"))
    assert slurm.count("submitted") == 4


def test_a_submit_limit_is_waited_out(slurm):
    limit = "echo 'sbatch: error: QOSMaxSubmitJobPerUserLimit' >&2; exit 1"
    slurm.pass_time(300, sbatch=limit, squeue="")
    assert "QOSMaxSubmitJobPerUserLimit" in slurm.said[0]
    slurm.pass_time(60, sbatch=SUBMIT, squeue=PENDING)
    assert slurm.count("submitted") == 2


def test_a_submission_that_timed_out_may_have_gone_through(slurm):
    local = PENDING.partition("&& ")[2]
    slurm.pass_time(20, sbatch=f"{SUBMIT}; {TIMEOUT}", squeue=local)
    slurm.pass_time(200, squeue=TIMEOUT)
    slurm.pass_time(60, sbatch=SUBMIT, squeue=local)
    assert slurm.count("submitted") == 2


def test_a_controller_that_never_answers(slurm):
    with pytest.raises(pmg.ClusterError, match="Socket timed out"):
        slurm.pass_time(120, sbatch=TIMEOUT, squeue=TIMEOUT)


@pytest.fixture
def api_server(tmp_path, monkeypatch):
    """It answers with the `statuses` that a test gives it, and then refuses everything."""
    pytest.importorskip("kr8s", reason="needs the kubernetes extra")

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            server.paths.append(self.path)
            self.send_response(server.statuses.pop(0) if server.statuses else 403)
            self.end_headers()
            self.wfile.write(b'{"gitVersion": "v1.34.3", "items": [1], "message": "no"}')

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.statuses, server.paths = [], []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        config = {
            "clusters": [
                {"name": "a", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}
            ],
            "users": [{"name": "a", "user": {"token": "t"}}],
            "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
            "current-context": "a",
        }
        (tmp_path / "config").write_text(json.dumps(config))
        monkeypatch.setenv("KUBECONFIG", str(tmp_path / "config"))
        monkeypatch.setenv("NO_PROXY", "127.0.0.1")
        yield server
        server.shutdown()


def test_a_busy_api_server_is_asked_again(api_server):
    api_server.statuses = [200, 429, 200]
    with connect("default") as api:
        assert api.items("v1", "pods") == [1]
        with pytest.raises(pmg.ClusterError, match="Kubernetes refuses: no"):
            api.items("v1", "pods")


def test_a_refused_forwarding_closes_its_connection(api_server):
    api_server.statuses = [200, 200]
    with connect("default") as api:
        api.items("v1", "pods")
        with api.forwarding("gone", 8787) as port:
            for _ in range(2):
                with socket.create_connection(("127.0.0.1", port), timeout=10) as tab:
                    assert tab.recv(1) == b""
    assert sum("portforward" in path for path in api_server.paths) == 2
