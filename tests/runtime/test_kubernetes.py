"""Manifests anywhere, and a real API server, operator and object store under .ci/servers.

There is no kubelet, so the tests stand in for one: they run each pod's command as a process.
"""

import base64
import json
import os
import re
import subprocess
import sys
import tomllib
import uuid
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, nullcontext
from pathlib import Path
from types import SimpleNamespace

import fsspec
import pytest
import xarray as xr
import yaml
from distributed import Client

import pmg_dask as pmg
from pmg_dask.runtime.clusters import kubernetes
from tests.helpers import assert_matches_study, assert_same, command, import_study, refused
from tests.runtime.watching import assert_succeeds, listening, running, until

pytest.importorskip("dask_kubernetes", reason="needs the kubernetes extra")

ROOT = Path(__file__).parents[2]
EXAMPLE = "--config", ROOT / "deploy" / "sweep.toml", "--cluster", "kubernetes"


@pytest.fixture
def name():
    return f"t{uuid.uuid4().hex[:8]}"


@pytest.fixture
def config(tmp_path, name):
    file = tmp_path / "sweep.toml"
    file.write_text(
        f'cluster = "kubernetes"\n[kubernetes]\nname = "{name}"\nimage = "pmg"\n'
        f'volumes = {{"{tmp_path}" = "data"}}\n'
        "[kubernetes.cpu]\ncores = 1\n[kubernetes.gpu]\nemulate = true\n"
    )
    return file


def kubectl(*words):
    return subprocess.run(["kubectl", *words], capture_output=True, text=True, check=True).stdout


def get(kind, name=None, cluster=None):
    which = [name, "--ignore-not-found"] if name else ["-l", f"dask.org/cluster-name={cluster}"]
    found = json.loads(kubectl("get", kind, *which, "-o", "json") or "null")
    return found if name else found["items"]


def run_pod(stack, spec, folder, **options):
    """Do what a kubelet would, with its mounts under `folder` and its service on loopback."""

    def localise(text):
        text = re.sub(r"[\w-]+-scheduler\.default\.svc", "127.0.0.1", text)
        return text.replace("/etc/pmg", str(folder))

    (container,) = spec["containers"]
    volumes = {volume["name"]: volume for volume in spec["volumes"]}
    for mount in container["volumeMounts"]:
        volume, files = volumes[mount["name"]], {}
        if "secret" in volume:
            data = get("secret", volume["secret"]["secretName"])["data"]
            files = {key: base64.b64decode(value).decode() for key, value in data.items()}
        elif "configMap" in volume:
            files = get("configmap", volume["configMap"]["name"])["data"]
        for key, text in files.items():
            path = Path(localise(mount["mountPath"]), key)
            if not path.exists():
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(localise(text))
    assert container["command"] == ["python"]
    words = [localise(word).replace("$$", "$") for word in container["args"]]
    environment = os.environ | {each["name"]: each["value"] for each in container["env"]}
    return stack.enter_context(running([sys.executable, *words], env=environment, **options))


def run_deployments(stack, name, folder):
    until(lambda: len(get("deployments", cluster=name)) == 3)
    deployments = get("deployments", cluster=name)
    return [run_pod(stack, each["spec"]["template"]["spec"], folder) for each in deployments]


def test_the_example_manifest_is_what_a_dry_run_prints():
    result = command(
        "run", "/data/s.zarr", "--out", "/data/results", *EXAMPLE, "--submit", "--dry-run"
    )
    assert result.out == (ROOT / "deploy" / "kubernetes.yaml").read_text()
    job, _, group = yaml.safe_load_all(result.out)
    assert job["spec"]["job"]["spec"]["restartPolicy"] == "Never"
    (worker,) = group["spec"]["worker"]["spec"]["containers"]
    assert worker["resources"]["limits"]["nvidia.com/gpu"] == "1"
    assert "dask_cuda.cli" in worker["args"]


def test_text_stays_text_in_a_manifest():
    out = "/data/a: b\n- $(HOME)"
    text = command("run", "/data/s", "--out", out, *EXAMPLE, "--submit", "--dry-run").out
    (runner,) = next(yaml.safe_load_all(text))["spec"]["job"]["spec"]["containers"]
    assert "/data/a: b\n- $$(HOME)" in runner["args"]


def test_the_container_file_installs_what_exists():
    text = (ROOT / "deploy" / "Containerfile").read_text()
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    assert set(re.search("EXTRAS=(.*)", text)[1].split(",")) <= set(
        project["optional-dependencies"]
    )
    for line in re.findall("^COPY (.*) ", text, re.MULTILINE):
        assert all((ROOT / source).exists() for source in line.split())


@pytest.mark.parametrize("name", ["My_Sweep", "a.b", "x" * 54, "1st"])
def test_invalid_names(store, tmp_path, config, name):
    assert "kubernetes.name" in refused("run", store, "--out", tmp_path / "r", "--config", config)


def test_paths_that_pods_cannot_see(store, config):
    line = refused("run", store, "--out", "/elsewhere/r", "--config", config, "--submit")
    assert "pods cannot see /elsewhere/r" in line
    assert "names an image" in refused("run", store, "--out", "r", "--cluster", "kubernetes")


@pytest.mark.servers
def test_the_api_server_accepts_the_example():
    file = str(ROOT / "deploy" / "kubernetes.yaml")
    assert kubectl("create", "--dry-run=server", "--validate=strict", "-f", file).count("\n") == 3


@pytest.mark.servers
def test_a_job_on_an_object_store(data, tmp_path, config, name, client):
    fsspec.filesystem("s3").mkdir(name)
    store, out = import_study(data, f"s3://{name}/store"), f"s3://{name}/results"
    words = "run", store, "--out", out, "--config", config, "--submit"
    assert f"Submitted DaskJob {name}" in command(*words).out
    assert "already exists" in refused(*words)
    with ExitStack() as stack:
        pods = run_deployments(stack, name, tmp_path / "mounts")
        assert get("service", f"{name}-scheduler")["spec"]["type"] == "ClusterIP"
        runner = until(lambda: get("pod", f"{name}-runner"))["spec"]
        assert_succeeds(run_pod(stack, runner, tmp_path / "mounts", stderr=subprocess.PIPE))
        assert ("127.0.0.1", 8787) in listening(pods)
        with pytest.raises(OSError, match=r"reset by peer|Timed out"):
            Client("tcp://127.0.0.1:8786", timeout=1)
    assert_matches_study(data, out)
    local = pmg.sweep(import_study(data, tmp_path / "s"), tmp_path / "r", client, progress=False)
    assert_same(xr.open_zarr(out, chunks=None), local)

    done = json.dumps({"status": {"phase": "Succeeded"}})
    kubectl("patch", "pod", f"{name}-runner", "--subresource=status", "--type=merge", "-p", done)
    until(lambda: get("daskjob", name)["status"]["jobStatus"] == "Successful")
    until(lambda: not get("daskcluster", name))
    for kind, suffix in ("secret", "keys"), ("configmap", "config"), ("daskworkergroup", "gpu"):
        assert get(kind, f"{name}-{suffix}")["metadata"]["ownerReferences"][0]["name"] == name


@pytest.mark.servers
def test_a_cluster_on_a_shared_volume(store, tmp_path, config, name, client, monkeypatch):
    # Forwarding a port takes a kubelet. The pod's own ports are on loopback here.
    pod = SimpleNamespace(portforward=lambda port, local_port: nullcontext(port))
    real = kubernetes._ready_scheduler
    monkeypatch.setattr(kubernetes, "_ready_scheduler", lambda kube: real(kube) or pod)
    with ThreadPoolExecutor() as pool, ExitStack() as stack:
        sweep = pool.submit(pmg.sweep, store, tmp_path / "r", config=config, progress=False)
        run_deployments(stack, name, tmp_path / "mounts")
        found = sweep.result(timeout=120)
    assert_same(found, pmg.sweep(store, tmp_path / "local", client, progress=False))
    until(lambda: not get("daskcluster", name))
