"""Compiled kernels on a read-only or shared disk, and the limits of a job's memory."""

import os
import subprocess
import sys

import numba
import numpy as np
import pytest

import pmg_dask as pmg
from pmg_dask._base import memory
from pmg_dask.kernels import cache


def total(x):
    return x[0] + x[1]


def compiled_anew(x):
    dispatcher = numba.njit(total)
    dispatcher._cache = cache.KernelCache("total")
    assert dispatcher(x) == 3
    return not dispatcher.stats.cache_hits


def test_each_signature_has_its_own_file_which_is_checked(tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path))
    single, double = np.array([1, 2], "f4"), np.array([1, 2], "f8")
    assert [compiled_anew(x) for x in (single, double, single, double)] == [1, 1, 0, 0]
    for file in tmp_path.glob("*/*"):
        file.write_bytes(file.read_bytes()[:-5])
    assert [compiled_anew(x) for x in (single, single)] == [1, 0]


def test_another_cpu_has_other_files(tmp_path):
    script = f"from {__name__} import *; assert compiled_anew(np.array([1, 2]))"
    for cpu in {}, {"NUMBA_CPU_NAME": "generic"}:
        environment = os.environ | cpu | {"NUMBA_CACHE_DIR": str(tmp_path)}
        subprocess.run([sys.executable, "-c", script], env=environment, check=True)
    assert len(list(tmp_path.glob("*/*"))) == 2


def test_with_nowhere_to_write_kernels_still_run(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setattr(cache, "folders", lambda: [tmp_path / "file" / "cache"])
    assert all(compiled_anew(np.array([1, 2])) for _ in range(2))


@pytest.mark.parametrize(
    ("own", "files", "variables"),
    [
        ("0::/", {"memory.max": 2**28}, {}),  # a container
        ("0::/job/step", {"job/memory.max": 2**28, "job/step/memory.max": "max"}, {}),
        ("4:cpu,memory:/job/step", {"memory/job/memory.limit_in_bytes": 2**28}, {}),
        ("0::/", {}, {"SLURM_MEM_PER_NODE": "256"}),
        ("0::/", {}, {"SLURM_MEM_PER_CPU": "64", "SLURM_CPUS_ON_NODE": "4"}),
    ],
)
def test_parallax_sees_the_limit_of_a_job(tmp_path, monkeypatch, own, files, variables):
    for name, content in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(memory, "_OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(memory, "_GROUPS", tmp_path)
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert memory.memory_limit() == 2**28
    x = np.random.default_rng(0).random((2000, 3))
    with pytest.raises(pmg.InputError, match="GiB of memory and has 0"):
        pmg.parallax.check(x, lambda points: np.ones(len(points), bool))
