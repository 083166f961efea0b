"""`cupy.ndarray`, over NumPy's memory. It refuses what CuPy refuses, and a little more.

Stricter than CuPy: an index out of range raises instead of wrapping around, and an array of
another device is refused as it is between GPUs that have no peer access.
"""

import functools
import re
from types import SimpleNamespace

import cupy
import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from tests.simulator import hardware
from tests.simulator.hardware import state

_REAL = cupy.ndarray


class ndarray(NDArrayOperatorsMixin):
    __module__ = "cupy"

    def __init__(self, memory, base=None):
        """`memory` is new, or a view of that of `base`."""
        if memory.dtype.kind not in "biufc" or memory.dtype.char in "gG":
            raise ValueError(f"Unsupported dtype {memory.dtype}")
        self.memory = memory
        if base is None:
            hardware.check_context()
            hardware.allocate(memory)
            self.device = hardware.Device()
            self._index_32_bits = state.index_32_bits and memory.nbytes <= 2**31
        else:
            self.device, self._index_32_bits = base.device, base._index_32_bits

    @property
    def _c_contiguous(self):
        return self.memory.flags.c_contiguous

    @property
    def data(self):
        return SimpleNamespace(ptr=self.memory.ctypes.data)

    @property
    def T(self):
        return self.transpose()

    # Between host and device

    def get(self):
        hardware.wait()
        state.counts["bytes to host"] += self.nbytes
        return np.array(self.memory, order="C")

    def set(self, arr):
        if not isinstance(arr, np.ndarray) or (arr.dtype, arr.shape) != (self.dtype, self.shape):
            raise TypeError("set takes a NumPy array of the same type and shape")
        if not self.flags.forc:
            raise RuntimeError("Cannot set to non-contiguous array")
        state.counts["bytes to device"] += arr.nbytes
        operand(self)[...] = arr

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __reduce__(self):
        return on_device, (self.get(),)

    def __repr__(self):
        return f"simulated {self.memory!r}"

    def __format__(self, spec):
        return format(self.get(), spec)

    # Computing

    def __array_ufunc__(self, ufunc, method, *inputs, out=(None,), **options):
        if method != "__call__" or not hasattr(cupy, ufunc.__name__):
            return NotImplemented
        return compute(ufunc, *inputs, out=out[0], **options)

    def __cupy_override_elementwise_kernel__(self, ufunc, *inputs, **options):
        """CuPy's own ufuncs, which its JIT needs, hand their calls to this."""
        return compute(getattr(np, ufunc.name.removeprefix("cupy_")), *inputs, **options)

    def __array_function__(self, function, types, arguments, options):
        module = cupy.linalg if function.__module__ == "numpy.linalg" else cupy
        own = getattr(module, function.__name__, function)
        if own is function or set(types) != {ndarray}:
            return NotImplemented
        return own(*arguments, **options)

    def astype(self, dtype, order="K", copy=True):
        with np.errstate(all="ignore"):
            memory = self.memory.astype(dtype, order, copy=copy)
        if memory is self.memory:
            return self
        operand(self)
        state.counts["library calls"] += 1
        return ndarray(memory)

    # Indexing

    def __len__(self):
        return len(self.memory)

    def __iter__(self):
        return (self[i] for i in range(len(self)))

    def __getitem__(self, key):
        key = _index(key)
        if _is_basic(key):  # with the ellipsis, even a single element is a view
            return ndarray(self.memory[key if ... in key else (*key, ...)], self)
        return compute(lambda memory: memory[key], self)

    def __setitem__(self, key, value):
        key = _index(key)
        if isinstance(value, ndarray):
            value = operand(value)
        elif _is_basic(key) and np.ndim(value):
            raise ValueError("non-scalar numpy.ndarray cannot be used for fill")
        state.counts["library calls"] += 1
        with np.errstate(all="ignore"):
            operand(self)[key] = value


def operand(x):
    """The memory of an array on the current device. Anything else but a host array passes."""
    if isinstance(x, np.ndarray):
        raise TypeError(f"Unsupported type {type(x)}")
    if isinstance(x, list | tuple):
        return type(x)(map(operand, x))
    if not isinstance(x, ndarray):
        return x
    hardware.check_context()
    if x.device.id != hardware.current_device():
        raise ValueError(
            f"The device where the array resides ({x.device.id}) is different from the current "
            f"device ({hardware.current_device()})."
        )
    return x.memory


def compute(function, *arguments, out=None, **options):
    """A NumPy function as CuPy has it: its results are new arrays in C order, and never scalars."""
    state.counts["library calls"] += 1
    if out is not None:
        options["out"] = out
    with np.errstate(all="ignore"):
        result = function(*operand(arguments), **{k: operand(v) for k, v in options.items()})
    if out is not None:
        return out
    if isinstance(result, tuple):
        return tuple(ndarray(np.array(each, order="C")) for each in result)
    return None if result is None else ndarray(np.array(result, order="C"))


def view(function, x, *arguments, **options):
    """The same, for a function that copies only where it must."""
    memory = function(x.memory, *arguments, **options)
    if memory.size and not np.may_share_memory(memory, x.memory):
        return compute(lambda _: memory, x)
    return ndarray(memory, x)


def on_device(x, dtype=None):
    """A copy of host data."""
    memory = np.array(x, dtype, order="F" if isinstance(x, np.ndarray) and x.flags.fnc else "C")
    state.counts["bytes to device"] += memory.nbytes
    return ndarray(memory.astype(memory.dtype.newbyteorder("="), copy=False))


def _index(key):
    """Host arrays may be indices. For a mask, CuPy waits to hear how large the result is."""
    parts = key if isinstance(key, tuple) else (key,)
    parts = tuple(operand(part) if isinstance(part, ndarray) else part for part in parts)
    if any(isinstance(part, np.ndarray) and part.dtype == bool for part in parts):
        hardware.wait()
    return parts


def _is_basic(key):
    return not any(isinstance(part, np.ndarray | list) for part in key)


def _method(name, run):
    """It takes only the keywords of CuPy's method, whose docstring begins with its signature."""
    signature = getattr(_REAL, name).__doc__.partition("\n")[0]

    def method(self, *arguments, **options):
        for keyword in options:
            if not re.search(rf"\b{keyword}\b", signature):
                raise TypeError(f"{name}() got an unexpected keyword argument {keyword!r}")
        return run(getattr(np.ndarray, name), self, *arguments, **options)

    return method


def _on_host(self, name):
    return getattr(self.get(), name)()


_ATTRIBUTES = "shape", "dtype", "ndim", "size", "itemsize", "nbytes", "strides", "flags"
_READS = "__bool__", "__int__", "__float__", "item", "tolist", "tobytes"
_VIEWS = "reshape", "ravel", "transpose", "swapaxes", "diagonal", "view"
_REDUCTIONS = "all", "any", "min", "max", "argmin", "argmax", "sum", "mean", "trace"
_OTHERS = "clip", "copy", "take", "fill"

for _name in _ATTRIBUTES:
    setattr(ndarray, _name, property(lambda self, name=_name: getattr(self.memory, name)))
for _name in _READS:
    setattr(ndarray, _name, functools.partialmethod(_on_host, _name))
for _name in _VIEWS:
    setattr(ndarray, _name, _method(_name, view))
for _name in *_REDUCTIONS, *_OTHERS:
    setattr(ndarray, _name, _method(_name, compute))
