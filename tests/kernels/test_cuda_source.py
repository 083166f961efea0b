"""With CuPy but no GPU, check that every kernel still translates to CUDA that compiles."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

import pmg_dask as pmg
from pmg_dask.kernels import Scratch, cpu
from tests.helpers import gaussian


def test_kernels_translate_to_cuda(monkeypatch, tmp_path):
    cupy = pytest.importorskip("cupy", reason="CuPy is not installed")
    from cupyx.jit import _compile, _cuda_typerules, _cuda_types

    from pmg_dask.kernels import gpu

    calls, of_lanes, run = {}, [], cpu.run

    def recording(function, lanes, items, arguments):
        given = [0, items, *arguments(lambda shape: Scratch(*shape))]
        calls[function, *(getattr(each, "dtype", None) for each in given)] = given
        of_lanes.extend(each for each in given if lanes and isinstance(each, Scratch))
        return run(function, lanes, items, arguments)

    def cuda_type(argument):
        if isinstance(argument, Scratch):
            dtype = np.dtype("f8" if argument in of_lanes else "i4")
            return _cuda_types.CArray(
                dtype, len(argument.shape) + 1, argument not in of_lanes, True
            )
        if isinstance(argument, np.ndarray):
            return _cuda_types.CArray(argument.dtype, argument.ndim, True, True)
        return _cuda_typerules.get_ctype_from_scalar("numpy", argument)

    monkeypatch.setattr(cpu, "run", recording)
    monkeypatch.setattr("pmg_dask.topology.homology._is_crowded", lambda graph: False)  # on a CPU
    pmg.measure(gaussian(100, 8))
    pmg.measure(gaussian(100, 128).astype("f4"))
    pmg.measure(gaussian(100, 8), "mle")
    pmg.neighbours(gaussian(1100, 8).astype("f4"), 3)
    headers = "complex.cuh", "carray.cuh", "atomics.cuh", "math_constants.h", "float16.cuh"
    source = "".join(f"#include <cupy/{header}>\n" for header in headers)
    for i, ((function, *_), arguments) in enumerate(calls.items()):
        linked, types = gpu.compile_kernel(function)._func, map(cuda_type, arguments)
        code = _compile.transpile(linked, ["__global__"], "numpy", types, _cuda_types.void).code
        source += f"namespace kernel{i} {{\n{code}\n}}\n"
    assert source.count("__global__") == len(calls) > 10

    if not shutil.which("nvcc"):
        pytest.skip("the kernels translate, and compiling them takes nvcc")
    (tmp_path / "all.cu").write_text(source)
    include = Path(cupy.__file__).parent / "_core" / "include"
    folders = [f"-I{folder}" for folder in (include, *include.glob("cupy/_cccl/*"))]
    options = "-cubin -arch=sm_80 -w --std=c++17 --expt-relaxed-constexpr"
    modes = "-DCUPY_JIT_MODE", "-DCUPY_JIT_NVCC"
    subprocess.run(["nvcc", *options.split(), *modes, *folders, "all.cu"], cwd=tmp_path, check=True)
