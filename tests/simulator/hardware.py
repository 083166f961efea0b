"""The state of the simulated GPUs, and CuPy's ways of asking about it."""

import threading
import weakref
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from types import SimpleNamespace

import cupy
from cupy.cuda import runtime
from cupy.cuda.memory import OutOfMemoryError

DEVICES = 2
_ILLEGAL_ADDRESS = 700


@dataclass
class State:
    """Tests may change the settings. Each test begins with the defaults."""

    memory: int = 16 * 2**30
    compute_capability: str = "90"
    index_32_bits: bool = True  # CuPy compiles for 64-bit indices only where an array has 2 GiB

    fault: str = ""  # of a kernel. As on a GPU, it fails every later call of the process.
    counts: Counter = field(default_factory=Counter)
    launches: list = field(default_factory=list)  # the kernel's name, and its threads
    peak_bytes: int = 0


state = State()
_held = Counter()  # bytes, by device
_thread = threading.local()


def reset():
    vars(state).update(vars(State()))


@contextmanager
def counting():
    """Counts of waits, launches and bytes moved, from here on."""
    state.counts, state.launches = Counter(), []
    yield state.counts


class KernelFault(runtime.CUDARuntimeError):
    def __init__(self, message):
        RuntimeError.__init__(self, message)
        self.status = _ILLEGAL_ADDRESS

    def __reduce__(self):
        return KernelFault, self.args


def check_context():
    if state.fault:
        raise KernelFault(state.fault)


def wait():
    check_context()
    state.counts["waits"] += 1


def current_device():
    return getattr(_thread, "device", 0)


def allocate(memory):
    """Count a NumPy array against the current device, for as long as it or a view of it lives."""
    device, size = current_device(), memory.nbytes
    if _held[device] + size > state.memory:
        raise OutOfMemoryError(size, _held[device], state.memory)
    _held[device] += size
    state.peak_bytes = max(state.peak_bytes, _held[device])
    weakref.finalize(memory, _held.subtract, {device: size})


class Device:
    def __init__(self, device=None):
        self.id = current_device() if device is None else int(device)
        assert 0 <= self.id < DEVICES
        self._before = []

    def __enter__(self):
        self._before.append(current_device())
        _thread.device = self.id
        return self

    def __exit__(self, *error):
        _thread.device = self._before.pop()

    @property
    def mem_info(self):
        check_context()
        return state.memory - _held[self.id], state.memory

    @property
    def compute_capability(self):
        return state.compute_capability

    @property
    def cublas_handle(self):
        return self.id


def _free_all_blocks():
    state.counts[f"pool of device {current_device()} freed"] += 1


def install():
    cupy.cuda.Device, cupy.cuda.get_device_id = Device, current_device
    runtime.getDeviceCount = lambda: DEVICES
    runtime.getDeviceProperties = lambda device: {"name": b"Simulated GPU"}
    runtime.deviceSynchronize = wait
    cupy.get_default_memory_pool = lambda: SimpleNamespace(free_all_blocks=_free_all_blocks)
    cupy._core._full_mask = lambda: 0xFFFFFFFF
