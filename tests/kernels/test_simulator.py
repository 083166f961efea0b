"""The simulator can fail. Each of these faults is planted, and must be caught."""

import numpy as np
import pytest

from pmg_dask.kernels import kernel, team_kernel
from pmg_dask.kernels.primitives import first_item, item_step, member, team_wait

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("simulated")]


@kernel
def count_up(start, stop, x):
    """Right only if the items run in order."""
    for i in range(first_item(start), stop, item_step()):
        x[i + 1] = x[i] + 1


@team_kernel
def pass_on(start, stop, x, out, waiting_members):
    for i in range(first_item(start), stop, item_step()):
        x[i, member()] = member()
        if member() < waiting_members:
            team_wait()
        out[i, member()] = x[i, 31 - member()]


@kernel
def write_at(start, stop, x, row, column):
    for _ in range(first_item(start), stop, item_step()):
        x[row, column] = 1
        x[row][column] = 1


@kernel
def add(start, stop, x, y):
    for i in range(first_item(start), stop, item_step()):
        x[i] += y[i]


@kernel
def tally(start, stop, total):
    for _ in range(first_item(start), stop, item_step()):
        total[0] += 1


def test_a_kernel_that_counts_on_the_order_of_threads(cupy):
    on_cpu, on_gpu = np.zeros(33, int), cupy.zeros(33, int)
    count_up(32, on_cpu)
    count_up(32, on_gpu)
    assert on_cpu[-1] == 32
    assert on_gpu[-1] < 32


def test_a_lost_update(cupy):
    total = cupy.zeros(1, int)
    tally(2000, total)
    assert 0 < total[0] < 2000


def test_a_team_that_does_not_wait(cupy):
    for waiting_members, is_right in (32, True), (0, False):
        x, out = cupy.zeros((2, 20, 32), int)
        pass_on(20, x, out, waiting_members)
        assert (out.get() == np.arange(32)[::-1]).all() == is_right


def assert_faulted(simulated, x, words):
    """As on a GPU, the fault is raised by the next call, and by every later one."""
    for call in x.get, x.sum:
        with pytest.raises(RuntimeError, match=words):
            call()
    simulated.reset()


def test_a_team_of_which_only_some_wait(cupy, simulated):
    x, out = cupy.zeros((2, 20, 32), int)
    pass_on(20, x, out, 16)
    assert_faulted(simulated, out, "wait for different things")


@pytest.mark.parametrize(("row", "column"), [(3, 0), (0, 4), (1, -1)])
def test_an_index_out_of_range(cupy, simulated, row, column):
    """The last two lie within the array's memory."""
    x = cupy.zeros((3, 4))
    write_at(1, x, 2, 3)
    assert x.sum() == 1
    write_at(1, x, row, column)
    assert_faulted(simulated, x, "write_at: index -?[0-9] is out of range")


def test_strides_that_cupy_asserts(cupy, simulated, monkeypatch):
    monkeypatch.setattr("pmg_dask.kernels.gpu._with_standard_strides", lambda x: x)
    x = cupy.zeros(3)[:, None]
    write_at(1, x, 0, 0)
    assert_faulted(simulated, x, "device-side assert")


def test_a_host_array_among_device_arrays(cupy):
    x, host = cupy.zeros(3), np.zeros(3)
    mistakes = [
        lambda: add(3, x, host),
        lambda: x + host,
        lambda: host * x,
        lambda: host @ x,
        lambda: cupy.concatenate([x, host]),
        lambda: cupy.where(x > 0, x, host),
        lambda: np.asarray(x),
        lambda: host[x > 0],
    ]
    for mistake in mistakes:
        with pytest.raises(TypeError):
            mistake()
    with pytest.raises(ValueError, match="non-scalar"):
        x[:] = host


def test_an_array_of_another_device(cupy):
    x = cupy.zeros(3)
    with cupy.cuda.Device(1):
        y = cupy.zeros(3)
    for mistake in lambda: add(3, x, y), lambda: x + y, y.sum:
        with pytest.raises(ValueError, match="different from the current device"):
            mistake()


def test_memory_that_was_never_written(cupy):
    assert np.isnan(cupy.empty(3).get()).all()
