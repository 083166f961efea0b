"""The objects that a sweep would create. test_kubernetes_sweeps.py creates them."""

import re
import tomllib
from pathlib import Path

import pytest
import yaml

from tests.helpers import command, refused

pytest.importorskip("dask_kubernetes", reason="needs the kubernetes extra")

ROOT = Path(__file__).parents[2]
EXAMPLE = "--config", ROOT / "deploy" / "sweep.toml", "--cluster", "kubernetes"


@pytest.fixture
def name():
    return "sweep"


@pytest.fixture
def config(tmp_path, name):
    file = tmp_path / "sweep.toml"
    file.write_text(
        f'cluster = "kubernetes"\n[kubernetes]\nname = "{name}"\nimage = "pmg"\n'
        f'volumes = {{"{tmp_path}" = "data"}}\n'
    )
    return file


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


def test_a_slice_of_a_gpu_and_an_assigned_user(store, tmp_path, config):
    mig = "nvidia.com/mig-1g.10gb"
    with config.open("a") as file:
        file.write(f'user = "assigned"\n[kubernetes.gpu]\nresource = "{mig}"\n')
    text = command("run", store, "--out", tmp_path / "r", "--config", config, "--dry-run").out
    _, cluster = yaml.safe_load_all(text)
    pod = cluster["spec"]["worker"]["spec"]
    assert pod["containers"][0]["resources"]["limits"] == {
        "cpu": "4",
        "memory": "16384Mi",
        mig: "1",
    }
    assert pod["securityContext"].keys() == {"runAsNonRoot", "seccompProfile"}


def test_a_gpu_pod_needs_main_memory_too(store, tmp_path, config):
    with config.open("a") as file:
        file.write('[kubernetes.gpu]\ngpus = 4\nmemory = "1Gi"\n')
    line = refused("run", store, "--out", tmp_path / "r", "--config", config, "--dry-run")
    assert "each GPU worker, beside its GPU, has 0.2 GiB" in line
