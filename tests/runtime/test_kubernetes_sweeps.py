"""Sweeps through a real control plane and operator, under .ci/servers.

The namespace enforces Pod Security "restricted" and a quota. The user has only the shipped role.
"""

import json
import os
import re
import socket
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import fsspec
import numpy as np
import pytest
import xarray as xr
import yaml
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
    small_run,
)
from tests.runtime.watching import assert_gone, driver, listening, until, wait_for_results

pytest.importorskip("dask_kubernetes", reason="needs the kubernetes extra")

from tests.runtime.kubelet import kubectl, node

pytestmark = pytest.mark.servers
DEPLOY = Path(__file__).parents[2] / "deploy"


def admin(*words, **options):
    return kubectl("--kubeconfig", os.environ["PMG_TEST_ADMIN"], *words, **options)


@pytest.fixture
def namespace(tmp_path, monkeypatch):
    name = f"t{uuid.uuid4().hex[:8]}"
    labels = {"pod-security.kubernetes.io/enforce": "restricted"}
    hard = {f"{end}.cpu": "16" for end in ("requests", "limits")} | {"limits.memory": "64Gi"}
    claim = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
    objects = [
        {"kind": "Namespace", "metadata": {"name": name, "labels": labels}},
        {"kind": "ResourceQuota", "metadata": {"name": "quota"}, "spec": {"hard": hard}},
        {"kind": "PersistentVolumeClaim", "metadata": {"name": "data"}, "spec": claim},
        {"kind": "Secret", "metadata": {"name": "bucket"}},
    ]
    text = yaml.safe_dump_all({"apiVersion": "v1"} | each for each in objects)
    admin("create", "-n", name, "-f", "-", "-f", DEPLOY / "kubernetes-rbac.yaml", input=text)
    until(lambda: "used" in admin("get", "-n", name, "quota", "-o", "json"))
    config = json.loads(admin("config", "view", "--flatten", "-o", "json"))
    config["users"][0]["user"] = {"token": admin("create", "-n", name, "token", "pmg").strip()}
    (tmp_path / "kubeconfig").write_text(json.dumps(config))
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    return name


@pytest.fixture
def kubelet(namespace, tmp_path):
    with node(namespace, tmp_path / "node") as running:
        yield running


@pytest.fixture
def config(tmp_path, namespace):
    def write(more=""):
        (tmp_path / "sweep.toml").write_text(
            f'cluster = "kubernetes"\n[kubernetes]\nnamespace = "{namespace}"\nimage = "pmg"\n'
            f'volumes = {{"{tmp_path.parent}" = "data"}}\n{more}\n'
            "[kubernetes.cpu]\ncores = 1\n[kubernetes.gpu]\nemulate = true\n"
        )
        return "--config", tmp_path / "sweep.toml"

    return write


def assert_nothing_is_left(kubelet):
    kinds = "pods,jobs,deployments,services,daskclusters,daskworkergroups,secrets"
    left = "get", "-n", kubelet.namespace, kinds, "-o", "name"
    until(lambda: time.sleep(0.3) or admin(*left).split() == ["secret/bucket"], 60)
    assert_gone(kubelet.processes.values())


def test_the_api_server_accepts_the_example():
    words = "create", "--dry-run=server", "--validate=strict", "-f", DEPLOY / "kubernetes.yaml"
    assert admin(*words).count("\n") == 3


def test_a_job_on_an_object_store(data, tmp_path, namespace, config, kubelet, client):
    fsspec.filesystem("s3").mkdir(namespace)
    store, out = import_study(data, f"s3://{namespace}/store"), f"s3://{namespace}/results"
    settings = config('secrets = ["bucket"]\nservice_account = "pmg"')
    words = "run", store, "--out", out, *settings, "--submit"
    assert "Submitted DaskJob pmg" in command(*words).out
    assert "already exists" in refused(*words)
    assert kubelet.get("services/pmg-scheduler")["spec"]["type"] == "ClusterIP"
    assert ("127.0.0.1", 8787) in listening(kubelet.processes.values())
    with pytest.raises(OSError, match=r"reset by peer|Timed out"):
        Client("tcp://127.0.0.1:8786", timeout=1)
    code = kubelet.processes["pmg-runner"].wait(240)
    assert not code, (kubelet.folder / "pmg-runner.log").read_text()
    assert_matches_study(data, out)
    local = pmg.sweep(import_study(data, tmp_path / "s"), tmp_path / "r", client, progress=False)
    assert_same(xr.open_zarr(out, chunks=None), local, FLOAT32_ROUNDING)
    until(lambda: len(kubelet.get("pods")["items"]) == 1)
    admin("delete", "-n", namespace, "daskjob", "pmg")
    assert_nothing_is_left(kubelet)


def test_a_sweep_with_a_tab_open_and_a_pull_that_fails_once(
    long_store, undisturbed, tmp_path, config, kubelet
):
    failure, first_seen = {"state": {"waiting": {"reason": "ErrImagePull"}}}, {}

    def fails_at_first(pod):
        since = first_seen.setdefault(pod["metadata"]["name"], time.monotonic())
        return failure if time.monotonic() < since + 2 else None

    kubelet.stuck = fails_at_first
    with driver(long_store, tmp_path / "r", *config()) as sweep:
        port = next(m[1] for line in sweep.stderr if (m := re.search(r":(\d+)/sweep", line)))
        with socket.create_connection(("127.0.0.1", int(port))) as tab:
            tab.sendall(b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert b"200 OK" in tab.recv(1000)
            errors = sweep.communicate(timeout=200)[1]
    assert sweep.returncode == 0, errors
    assert "Traceback" not in errors
    assert_same(pmg.open_results(tmp_path / "r"), undisturbed)
    assert_nothing_is_left(kubelet)


def test_a_killed_driver_leaves_nothing(long_store, tmp_path, config, kubelet):
    kubelet.edit = lambda words: [*words[:-1], "8"] if "kube_keeper" in words[1] else words
    with driver(long_store, tmp_path / "r", *config()) as sweep:
        wait_for_results(tmp_path / "r")
        sweep.kill()
    assert_nothing_is_left(kubelet)


def test_a_gpu_pool_that_keeps_crashing(store, tmp_path, config, kubelet, hasty):
    ended = {"exitCode": 1, "reason": "Error", "message": "Traceback\nCUDA driver is too old\n"}
    crash = {"state": {"waiting": {"reason": "CrashLoopBackOff"}}}
    crash["lastState"] = {"terminated": ended}
    kubelet.stuck = lambda pod: crash if "-gpu-" in pod["metadata"]["name"] else None
    line = refused("run", store, "--out", tmp_path / "r", *config())
    assert re.search("GPU worker pod .* keeps crashing: .* CUDA driver is too old", line)
    assert_nothing_is_left(kubelet)


def test_a_full_quota_is_a_wait_that_is_named(store, tmp_path, namespace, config, kubelet, hasty):
    hard = json.dumps({"spec": {"hard": {"limits.cpu": "0"}}})
    admin("patch", "-n", namespace, "quota", "quota", "-p", hard)
    result = command("run", store, "--out", tmp_path / "r", *config("wait = 4"))
    assert "Waiting: a scheduler pod cannot be created: exceeded quota" in result.err
    assert "error: after 4 s, the scheduler is not ready: " in result.err
    assert_nothing_is_left(kubelet)


def test_what_could_never_start_is_refused_first(store, tmp_path, namespace, config):
    def refusal(more=""):
        return refused("run", store, "--out", tmp_path / "r", *config(more))

    assert "has no secret 'buckett'" in refusal('secrets = ["buckett"]')
    assert "violates PodSecurity" in refusal("user = 0")
    assert 'serviceaccount "nobody" not found' in refusal('service_account = "nobody"')
    claims = "patch", "-n", namespace, "pvc", "data", "-p", '{"metadata": {"finalizers": null}}'
    admin(*claims)
    admin("delete", "-n", namespace, "pvc", "data")
    assert "has no volume claim 'data'" in refusal()
    assert not admin("get", "-n", namespace, "jobs,daskclusters", "-o", "name")


def test_each_right_of_the_shipped_role_is_tried_first(store, tmp_path, namespace, config):
    _, role, _ = yaml.safe_load_all((DEPLOY / "kubernetes-rbac.yaml").read_text())
    rights = [
        rule | {"resources": [resource], "verbs": [verb]}
        for rule in role["rules"]
        for resource in rule["resources"]
        for verb in rule["verbs"]
    ]
    for right in rights:
        (resource,), (verb,) = right["resources"], right["verbs"]
        others = json.dumps({"rules": [each for each in rights if each != right]})
        admin("patch", "-n", namespace, "role", "pmg", "-p", others)
        submit = ["--submit"] if resource in ("daskjobs", "configmaps") else []
        line = refused("run", store, "--out", tmp_path / "r", *config(), *submit)
        assert f'cannot {verb} resource "{resource}"' in line
        assert "deploy/kubernetes-rbac.yaml has the role" in line
    assert not admin("get", "-n", namespace, "jobs,daskjobs,daskclusters,events", "-o", "name")


def test_object_stores_take_turns(store, tmp_path, namespace, client):
    fsspec.filesystem("s3").mkdir(namespace)
    bucket, out = f"s3://{namespace}/store", f"s3://{namespace}/results"
    pmg.add_run(bucket, **small_run(), seed=0)
    assert pmg.sweep(bucket, out, client, measures="tle", progress=False).sizes["seed"] == 1

    np.savez(tmp_path / "run.npz", **small_run(1))
    process("import", tmp_path / "run.npz", "--store", bucket, "--model", "model", "--seed", 1)

    def sweep(k):
        with suppress(pmg.StoreError):  # it is refused if the other takes long
            return pmg.sweep(bucket, out, client, measures="tle", k=k, progress=False)

    with ThreadPoolExecutor() as pool:
        finished = [each for each in pool.map(sweep, [5, 6]) if each is not None]
    assert all(each.sizes["seed"] == 2 for each in finished)
    assert any(map(pmg.open_results(out).identical, finished))
    assert any(map(xr.open_zarr(out, chunks=None).tle.equals, [each.tle for each in finished]))
