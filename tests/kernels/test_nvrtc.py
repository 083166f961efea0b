"""Every kernel compiles for real GPUs, with the compiler and options that CuPy would use."""

import importlib
import inspect
import pkgutil
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import pytest

import pmg_dask as pmg
from pmg_dask import geometry, topology
from pmg_dask.kernels.launch import Kernel
from tests.helpers import gaussian

pytestmark = pytest.mark.gpu

ARCHITECTURES = "80", "90"
HOST_ONLY = "geometry.duplicates", "topology.annotation", "topology.spanning"


def gpu_kernels():
    modules = [
        each.name
        for package in (geometry, topology)
        for each in pkgutil.iter_modules(package.__path__, f"{package.__name__}.")
        if not each.name.endswith(HOST_ONLY)
    ]
    members = [each for name in modules for each in vars(importlib.import_module(name)).values()]
    return {each.function.__name__ for each in members if isinstance(each, Kernel)}


@pytest.fixture
def sources(simulated, cupy, monkeypatch):
    """The CUDA of each kernel, for narrow rows in float64 and for wide ones in float32."""
    from tests.simulator import kernels

    monkeypatch.setattr(kernels, "sources", {})
    monkeypatch.setattr("pmg_dask.geometry.nearest.GPU_BLOCK", (64, 64))
    for x in gaussian(70, 8), gaussian(70, 128).astype("f4"):
        pmg.measure(cupy.asarray(x))
        pmg.measure(cupy.asarray(x), "mle")
        pmg.neighbours(cupy.asarray(x), 3)
    return kernels.sources


def test_every_kernel_compiles(sources, cupy, monkeypatch):
    from cupy._core import core
    from cupy.cuda import compiler

    # CuPy remembers this for each device, and there is none to ask.
    choose = inspect.unwrap(compiler._get_arch_for_options_for_nvrtc)
    monkeypatch.setattr(compiler, "_get_arch_for_options_for_nvrtc", choose)
    headers = "".join(f"#include <{name}>\n" for name in core._cupy_header_list)

    def compile_for(job):
        source, architecture = job
        options = (*core.assemble_cupy_compiler_options(sources[source][1]), "-ftz=true")
        options = core.add_cupy_include_dirs(core.add_runtime_include_dirs(options))
        return compiler.compile_using_nvrtc(headers + source, options, architecture)[0]

    assert {name for name, _ in sources.values()} == gpu_kernels()
    with ThreadPoolExecutor(2) as pool:
        binaries = list(pool.map(compile_for, product(sources, ARCHITECTURES)))
    assert all(binary.startswith(b"\x7fELF") for binary in binaries)
    sources["this is no CUDA"] = "broken", ()
    with pytest.raises(compiler.CompileException):
        compile_for(("this is no CUDA", "90"))
