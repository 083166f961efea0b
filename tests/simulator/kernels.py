"""Compiling the CUDA that CuPy writes with g++, and launching it on `cuda/scheduler.cpp`."""

import ctypes
import hashlib
import os
import re
import subprocess
import tempfile
import threading
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import cupy
import numpy as np
from cupyx.jit import _interface

from tests.simulator import hardware
from tests.simulator.arrays import ndarray, operand
from tests.simulator.hardware import state

_CUDA = Path(__file__).with_name("cuda")
_CUPY_HEADERS = Path(cupy.__file__).parent / "_core" / "include"
_CACHE = Path(__file__).with_name("__pycache__")
# Kernels view floats as integers. The scheduler jumps between stacks, which fortified code refuses.
_FLAGS = "-std=c++17 -O2 -w -fPIC -fno-strict-aliasing -fno-exceptions -U_FORTIFY_SOURCE".split()  # noqa: SIM905

# How CuPy writes `a[i] += x`: the value is read and written in the second statement.
_UPDATE = re.compile(r"(&(_tmp_\d+) = [^;]*(?:\[|_indexing)[^;]*;) \2 = ([^;]*);")

sources = {}
"""The kernel's name and CuPy's options, for each source that was launched."""

_lock = threading.RLock()


def _build(target, *arguments, source=None):
    """Processes share the cache, so a file appears whole or not at all."""
    if target.exists():
        return
    with tempfile.TemporaryDirectory(dir=target.parent) as folder:
        folders = [f"-I{each}" for each in (target.parent, _CUDA, _CUPY_HEADERS)]
        words = ["g++", *_FLAGS, *folders, *arguments, "-o", Path(folder, "out")]
        done = subprocess.run(words, input=source, text=True, capture_output=True)
        if done.returncode:
            raise RuntimeError(f"g++ cannot compile {target.name}:\n{done.stderr[:3000]}")
        os.replace(Path(folder, "out"), target)


def _digest(text):
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@cache
def _scheduler():
    """Its library, and the folder for all that is compiled with it."""
    texts = [file.read_text() for file in sorted(_CUDA.rglob("*.*"))]
    folder = _CACHE / f"cuda-{_digest(repr([texts, _FLAGS, cupy.__version__]))}"
    folder.mkdir(parents=True, exist_ok=True)
    _build(folder / "device.h.gch", "-x", "c++-header", _CUDA / "device.h")
    _build(folder / "scheduler.so", "-shared", _CUDA / "scheduler.cpp")
    library = ctypes.CDLL(str(folder / "scheduler.so"), ctypes.RTLD_GLOBAL)
    library.launch.argtypes = ctypes.c_void_p, ctypes.c_void_p, *[ctypes.c_long] * 3
    library.launch.restype = ctypes.c_char_p
    return library, folder


@cache
def _entry(source, name):
    """The kernel, as a function of a list of pointers to its arguments."""
    interruptible = _UPDATE.sub(r"\1 \2 = sim::interrupted(\3);", source)
    entry = f'extern "C" void entry(void** arguments) {{ sim::call({name}, arguments); }}'
    text = f'#include "device.h"\n{interruptible}\n{entry}\n'
    target = _scheduler()[1] / f"{name}-{_digest(text)}.so"
    _build(target, "-shared", "-Wl,-Bsymbolic", "-x", "c++", "-", source=text)
    return ctypes.CDLL(str(target)).entry


def _packed(argument):
    """An array is passed by value: its address, size, shape and strides."""
    if not isinstance(argument, ndarray):
        return np.array(argument)
    memory = operand(argument)
    return np.array([memory.ctypes.data, memory.size, *memory.shape, *memory.strides], np.int64)


def _launch(source, options, name, grid, block, arguments, *stream_and_sharing):
    """A fault is raised by the next call, since a GPU runs its kernels in the background."""
    hardware.check_context()
    (blocks,), (threads,) = grid, block
    assert 0 < blocks < 2**31
    assert 0 < threads <= 1024
    assert threads % 32 == 0
    packed = list(map(_packed, arguments))
    pointers = np.array([each.ctypes.data for each in packed], np.int64)
    with _lock:
        sources[source] = name, options
        state.counts["launches"] += 1
        state.launches.append((name, blocks * threads))
        entry, seed = _entry(source, name), len(state.launches)
        if fault := _scheduler()[0].launch(entry, pointers.ctypes.data, blocks, threads, seed):
            state.fault = f"{name}: {fault.decode()}"


def _compile_with_cache(source, options, backend, jitify):
    return SimpleNamespace(get_function=lambda name: partial(_launch, source, options, name))


def install():
    _interface.core = SimpleNamespace(compile_with_cache=_compile_with_cache)
