"""Sharing GPUs with torch: the logic against a stand-in for CuPy, and the real thing on a GPU."""

from contextlib import contextmanager
from types import SimpleNamespace

import numpy as np
import pytest

import pmg_dask as pmg
from pmg_dask._base import arrays, devices
from tests.helpers import gaussian


class Stream:
    def __init__(self, ptr, log):
        self.ptr, self.log = ptr, log

    def __enter__(self):
        self.log.append(f"stream {self.ptr}")

    def __exit__(self, *error):
        pass


@pytest.mark.parametrize(("current", "used"), [(7, 7), (2, 0)])
def test_a_tensor_is_taken_by_dlpack_on_its_own_device(monkeypatch, current, used):
    log = []

    @contextmanager
    def device(number):
        log.append(f"on {number}")
        yield

    cuda = SimpleNamespace(Device=device, get_current_stream=lambda: Stream(current, log))
    cuda.Stream = SimpleNamespace(null=Stream(0, log), ptds=Stream(2, log))
    pool = SimpleNamespace(free_all_blocks=lambda: log.append("released"))
    cupy = SimpleNamespace(cuda=cuda, get_default_memory_pool=lambda: pool)
    cupy.from_dlpack = lambda x: log.append("dlpack")
    monkeypatch.setattr(arrays, "_cupy", lambda: cupy)
    monkeypatch.setattr("importlib.util.find_spec", lambda name: True)
    monkeypatch.setitem(devices.sys.modules, "torch", devices.sys.modules.get("torch"))
    tensor = SimpleNamespace(is_cuda=True, device=SimpleNamespace(index=1))
    tensor.detach, tensor.is_floating_point = lambda: tensor, lambda: False
    devices.on_own_device(arrays.as_array)(x=tensor)
    assert log == ["on 1", "on 1", f"stream {used}", "dlpack", "released"]


@pytest.mark.parametrize("per_thread", [21_000, 528_000])
@pytest.mark.parametrize("memory", [4 * 2**30, 80 * 2**30])
def test_scratch_stays_within_what_a_worker_sets_aside(per_thread, memory):
    pytest.importorskip("cupy", reason="CuPy is not installed")
    from pmg_dask.kernels.gpu import count_blocks

    room = devices.scratch_limit(memory)
    assert room / 2 < 64 * count_blocks(2**16, per_thread, room) * per_thread <= room
    assert count_blocks(100, per_thread, room) == 2


@pytest.mark.gpu
def test_a_tensor_on_a_side_stream_of_the_last_gpu(cupy):
    torch = pytest.importorskip("torch")
    x, last = gaussian(500, 128).astype("f4"), torch.cuda.device_count() - 1
    given = torch.from_numpy(x).to(f"cuda:{last}")
    torch.cuda.synchronize(last)
    with torch.cuda.stream(torch.cuda.Stream(last)):
        late = torch.zeros_like(given)
        torch.cuda._sleep(10**9)
        found = pmg.measure(late.copy_(given), "tle")["tle"]
    np.testing.assert_allclose(found, pmg.measure(x, "tle")["tle"], rtol=1e-4)
    with cupy.cuda.Device(last):
        assert not cupy.get_default_memory_pool().free_bytes() > 2**22
