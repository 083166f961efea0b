"""Two GPUs, simulated on the CPU: `pytest -m gpu --simulate-gpu`.

The package runs unchanged, on the real CuPy with its hardware parts replaced. CuPy's own JIT still
translates each kernel to CUDA. docs/internals.md says what this can and cannot show.

| Module | Stands in for |
| --- | --- |
| `hardware` | Devices, their memory, and errors that last |
| `arrays` | `cupy.ndarray` |
| `library` | CuPy's functions, cuBLAS and DLPack |
| `kernels`, `cuda/` | NVRTC and the launch of a kernel, through g++ |
"""

PRELOAD = "--preload", __name__
"""The options that give a Dask worker the simulated GPUs."""


def install():
    """What is not replaced here fails, for want of a driver."""
    from tests.simulator import hardware, kernels, library

    for part in hardware, library, kernels:
        part.install()


def dask_setup(worker):
    install()
