"""Those of CuPy's functions that the package and its tests call, computed by NumPy."""

import ctypes
import inspect
from contextlib import suppress
from functools import partial

import cupy
import numpy as np
from cupy.cuda import cublas, runtime

from tests.simulator import hardware
from tests.simulator.arrays import compute, ndarray, on_device, operand, view
from tests.simulator.hardware import state

_MAKING = "zeros", "zeros_like", "ones", "full", "arange", "eye"
_COMPUTING = "where", "concatenate", "stack", "sort", "argsort", "cumsum", "einsum", "matmul"
_LINEAR_ALGEBRA = "norm", "eigh", "det"


def empty(shape, dtype=float):
    """Filled with NaN, or with numbers that are far out of range as indices."""
    memory = np.empty(shape, dtype)
    memory.reshape(-1).view(np.uint8)[:] = 0xFF if memory.dtype.kind == "f" else 0xA5
    return ndarray(memory)


def asarray(a, dtype=None):
    if not isinstance(a, ndarray):
        return on_device(a, dtype)
    if a.device.id != hardware.current_device():
        return on_device(a.memory, dtype)
    return a.astype(dtype or a.dtype, copy=False)


def ascontiguousarray(a, dtype=None):
    if not isinstance(a, ndarray):
        raise TypeError(f"Argument 'a' has incorrect type: {type(a)}")
    return a.astype(dtype or a.dtype, "C", copy=False)


def from_dlpack(array):
    """A test's producer gives a simulated array as its capsule.

    Dask's GPU workers have a default stream for each thread, which CuPy names to the producer as 2.
    """
    if hasattr(array, "__dlpack_device__"):
        with hardware.Device(array.__dlpack_device__()[1]):
            return array.__dlpack__(stream=runtime.streamPerThread)
    operand(array)
    return array


def gemm_ex(
    handle, turn_a, turn_b, m, n, k, alpha, a, a_type, lda, b, b_type, ldb, beta, c, c_type, ldc,
    compute_type, algorithm,
):  # fmt: skip
    """cuBLAS's C = α op(A) op(B), of column-major float32 matrices, on tensor cores.

    They keep ten bits of each input. Cutting the others off is the worst that rounding may do.
    """
    hardware.check_context()
    assert handle == hardware.Device().cublas_handle
    assert int(state.compute_capability) >= 80
    assert a_type == b_type == c_type == runtime.CUDA_R_32F
    assert compute_type == cublas.CUBLAS_COMPUTE_32F_FAST_TF32
    assert ctypes.c_float.from_address(beta).value == 0
    assert lda % 4 == ldb % 4 == ldc % 4 == 0, "tensor cores need 16-byte columns for full speed"

    def matrix(address, rows, columns, leading):
        assert leading >= rows
        memory = (ctypes.c_float * (columns * leading)).from_address(address)
        return np.ctypeslib.as_array(memory).reshape(columns, leading).T[:rows]

    def factor(address, turn, rows, columns, leading):
        if turn == cublas.CUBLAS_OP_T:
            return factor(address, cublas.CUBLAS_OP_N, columns, rows, leading).T
        bits = matrix(address, rows, columns, leading).view(np.int32)
        return (bits & ~0x1FFF).view(np.float32)

    product = factor(a, turn_a, m, k, lda) @ factor(b, turn_b, k, n, ldb)
    matrix(c, m, n, ldc)[...] = ctypes.c_float.from_address(alpha).value * product
    state.counts["multiplications on tensor cores"] += m * n * k


def _replace(module, name, function):
    """A call must still fit the signature of CuPy's function, where Python can read that."""
    signature = None
    with suppress(ValueError, TypeError):
        signature = inspect.signature(getattr(module, name))

    def checked(*arguments, **options):
        if signature:
            signature.bind(*arguments, **options)
        return function(*arguments, **options)

    setattr(module, name, checked)


def install():
    cupy.ndarray = ndarray
    for name in *_MAKING, *_COMPUTING:
        _replace(cupy, name, partial(compute, getattr(np, name)))
    for name in _LINEAR_ALGEBRA:
        _replace(cupy.linalg, name, partial(compute, getattr(np.linalg, name)))
    for function in empty, asarray, ascontiguousarray, from_dlpack:
        _replace(cupy, function.__name__, function)
    _replace(cupy, "empty_like", lambda prototype: empty(prototype.shape, prototype.dtype))
    _replace(cupy, "count_nonzero", partial(compute, lambda a: np.intp(np.count_nonzero(a))))
    _replace(cupy, "moveaxis", partial(view, np.moveaxis))
    _replace(cupy.lib.stride_tricks, "as_strided", partial(view, np.lib.stride_tricks.as_strided))
    _replace(cublas, "gemmEx", gemm_ex)
