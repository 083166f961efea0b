"""The CPU backend: Numba, with compiled code cached on disk."""

import hashlib
import math
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from pmg_dask._base.arrays import cpu_count
from pmg_dask.kernels import simd
from pmg_dask.kernels.cache import KernelCache
from pmg_dask.kernels.launch import Kernel
from pmg_dask.kernels.source import Inline, callees, link

# Kernels allocate nothing, so they do without reference counts.
_OPTIONS: Any = dict(nogil=True, error_model="numpy", no_cfunc_wrapper=True, _nrt=False)
_WORD = ir.VectorType(ir.IntType(32), 64)
_THREADED_FROM = 2048  # work items; fewer are done before a thread would have started

# Once glibc has freed a block this large, it reuses the memory of smaller arrays instead of
# returning it to the system. Faulting it in again for each class took a sixth of the time.
np.empty(2**25 - 2**16, np.uint8)


@intrinsic
def whole(typing: Any, x: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, args: args[0]


first_item = whole


@intrinsic
def wide(typing: Any, x: Any) -> Any:
    def from_half(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        """By its bits, since not every CPU can convert one. A power of two mends the exponent."""
        single, word = ir.FloatType(), ir.IntType(32)
        bits = builder.and_(builder.shl(builder.sext(args[0], word), word(13)), word(0x8FFFE000))
        value = builder.fmul(builder.bitcast(bits, single), single(2.0**112))
        return builder.fpext(value, ir.DoubleType())

    if x == types.uint16:
        return types.float64(x), from_half
    return types.float64(types.float64), lambda context, builder, signature, args: args[0]


@intrinsic
def item_step(typing: Any) -> Any:
    return types.int64(), lambda context, builder, signature, args: ir.IntType(64)(1)


team_size = item_step


@intrinsic
def member(typing: Any) -> Any:
    return types.int64(), lambda context, builder, signature, args: ir.IntType(64)(0)


@intrinsic
def team_sum(typing: Any, x: Any) -> Any:
    return types.float64(types.float64), lambda context, builder, signature, args: args[0]


@intrinsic
def team_wait(typing: Any) -> Any:
    return types.void(), lambda context, builder, signature, args: None


@intrinsic
def lowest_bit(typing: Any, word: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.cttz(args[0], ir.IntType(1)(1))

    return types.int64(types.int64), emit


@intrinsic
def count_bits(typing: Any, word: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, _, args: builder.ctpop(args[0])


def _address(context: Any, builder: Any, signature: Any, args: Any) -> Any:
    return builder.gep(
        context.make_array(signature.args[0])(context, builder, args[0]).data, args[1:2]
    )


def _bits_below(builder: Any, row: Any, limits: Any) -> Any:
    values = builder.load(builder.bitcast(row, _WORD.as_pointer()), align=4)
    return builder.bitcast(builder.icmp_signed("<", values, limits), ir.IntType(64))


@intrinsic
def bits_below_each(typing: Any, row: Any, start: Any, limits: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        first = builder.gep(context.make_array(limits)(context, builder, args[2]).data, args[1:2])
        each = builder.load(builder.bitcast(first, _WORD.as_pointer()), align=4)
        return _bits_below(builder, _address(context, builder, signature, args), each)

    return types.int64(row, types.int64, limits), emit


@intrinsic
def bits_below(typing: Any, row: Any, start: Any, limit: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        zeros = ir.Constant(_WORD, None)
        limits = builder.insert_element(zeros, args[2], ir.IntType(32)(0))
        limits = builder.shuffle_vector(limits, zeros, zeros)
        return _bits_below(builder, _address(context, builder, signature, args), limits)

    return types.int64(row, types.int64, types.int32), emit


@intrinsic
def set_bits(typing: Any, row: Any, index: Any, bits: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.atomic_rmw("or", _address(context, builder, signature, args), args[2], "monotonic")

    return types.void(row, types.int64, types.int64), emit


@cache
def _compile_inline(lanes: int, callee: Inline) -> Any:
    if callee.primitive:
        return (simd.primitives(lanes or 8) | globals())[callee.function.__name__]
    linked = link(callee.function, partial(_compile_inline, lanes))
    freedom = {"fastmath": {"reassoc", "contract"}} if callee.any_order else {}
    return numba.njit(forceinline=True, no_cpython_wrapper=True, **_OPTIONS, **freedom)(linked)


def _source_files(function: FunctionType) -> set[str]:
    files = {function.__code__.co_filename}
    return files.union(*(_source_files(f.function) for f in callees(function).values()))


@cache
def _compile(function: FunctionType, lanes: int) -> Any:
    files = sorted(_source_files(function) | {__file__, simd.__file__})
    digest = hashlib.sha256(b"".join(Path(file).read_bytes() for file in files))
    dispatcher = numba.njit(**_OPTIONS)(link(function, partial(_compile_inline, lanes)))
    dispatcher._cache = KernelCache(
        f"{function.__module__}.{function.__name__} {lanes} {digest.hexdigest()}"
    )
    return dispatcher


def _scratch(lanes: int, shape: tuple[int, ...]) -> np.ndarray:
    if not lanes:
        return np.empty((1, *shape), np.int32)
    size = math.prod(shape) * simd.VECTOR_BYTES
    buffer = np.empty(size + simd.VECTOR_BYTES, np.uint8)
    skip = -buffer.ctypes.data % simd.VECTOR_BYTES  # vectors are loaded from aligned addresses
    return buffer[skip : skip + size].view(f"f{lanes}").reshape(*shape, -1)


def _threads() -> int:
    """Kernels follow OMP_NUM_THREADS like BLAS does. Dask sets it to 1 in its workers."""
    wanted = os.environ.get("OMP_NUM_THREADS", "")
    return max(1, int(wanted)) if wanted.isdecimal() else cpu_count()


def run(kernel: Kernel, items: int, arguments: Callable[..., Any]) -> bool:
    lanes = kernel.lanes
    compiled = _compile(kernel.function, lanes)
    steps = -(-items * lanes // simd.VECTOR_BYTES) if lanes else items

    def run_part(start: int, stop: int) -> None:
        compiled(start, stop, *arguments(partial(_scratch, lanes)))

    if items < _THREADED_FROM or (threads := _threads()) == 1:
        run_part(0, steps)
        return True
    parts = 4 * threads  # items differ in cost
    cuts = [steps * part // parts for part in range(parts + 1)]
    with ThreadPoolExecutor(threads) as pool:
        list(pool.map(run_part, cuts, cuts[1:]))
    return False
