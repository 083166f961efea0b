"""The GPU path beside torch, on a second GPU, on odd shapes, and after a fault."""

import warnings
from contextlib import nullcontext
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import pmg_dask as pmg
from pmg_dask._base import arrays, devices
from pmg_dask._base.arrays import to_host
from pmg_dask.geometry.nearest import NO_ROW, Nearest
from pmg_dask.kernels import kernel
from pmg_dask.kernels.primitives import first_item, item_step
from pmg_dask.parallax import check, farthest_points, stability, survey
from pmg_dask.store.embeddings import Store
from tests.diagnosis.helpers import brute_force, classifier
from tests.helpers import assert_same, gaussian, small_run
from tests.parallax.shapes import circle, ring


@kernel
def twice(start, stop, x, out):
    for i in range(first_item(start), stop, item_step()):
        for j in range(x.shape[1]):
            line = x[i][j]
            for k in range(len(line)):
                out[i, j][k] = 2 * line[k]


def index_width(request, bits):
    """Only the simulator can give a small array the 64-bit indices of one over 2 GiB."""
    if not request.config.getoption("--simulate-gpu"):
        return nullcontext()
    return mock.patch("tests.simulator.hardware.state.index_32_bits", bits == 32)


@pytest.mark.gpu
@settings(max_examples=200)
@given(
    shape=st.lists(st.integers(0, 3), min_size=3, max_size=3),
    axes=st.permutations(range(3)),
    step=st.sampled_from([1, 2, 5]),
    bits=st.sampled_from([32, 64]),
)
def test_a_kernel_takes_any_view(request, cupy, shape, axes, step, bits):
    x = np.arange(np.prod(shape), dtype=float).reshape(shape)
    with index_width(request, bits):
        view = cupy.asarray(x).transpose(*axes)[:, ::step]
        out = cupy.empty(view.shape)
        twice(len(view), view, out)
    np.testing.assert_array_equal(out.get(), 2 * x.transpose(axes)[:, ::step])


@pytest.mark.gpu
@given(
    n=st.sampled_from([1, 2, 3, 40]),
    p=st.sampled_from([1, 2, 100]),
    tangent_dim=st.sampled_from([1, 2]),
    is_transposed=st.booleans(),
    bits=st.sampled_from([32, 64]),
)
def test_any_shape_gives_the_cpus_results(request, cupy, n, p, tangent_dim, is_transposed, bits):
    x = gaussian(n, p).astype("f4")
    options = {"tangent_dim": tangent_dim, "curvature_k": 12, "k": 2}
    with index_width(request, bits):
        on_gpu = cupy.asarray(x.T.copy()).T if is_transposed else cupy.asarray(x)
        on_gpu = cupy.asarray(x[:, 0])[:, None] if p == 1 else on_gpu
        measured = pmg.measure(on_gpu, **options)
        rows = pmg.neighbours(on_gpu, 1)[0].get() if n > 1 else np.empty((1, 0))
    assert measured == pytest.approx(pmg.measure(x, **options), rel=1e-3, abs=1e-4, nan_ok=True)
    np.testing.assert_array_equal(rows, brute_force(x, min(1, n - 1))[0])


def test_empty_inputs(xp):
    for shape in (0, 3), (3, 0):
        for function in pmg.measure, pmg.diagram, pmg.pointwise:
            with pytest.raises(pmg.InputError, match="shape"):
                function(xp.zeros(shape))
    nearest = Nearest(xp.ones((2, 3)), np.arange(2), 1)
    nearest.offer(xp.zeros((0, 3)), np.arange(0), np.arange(0))
    assert (to_host(nearest.rows) == NO_ROW).all()
    assert pmg.diagram(xp.ones((5, 3))).shape == (0, 2)


@pytest.mark.gpu
def test_compiling_warns_of_nothing(cupy):
    from pmg_dask.kernels import gpu

    gpu._compile.cache_clear()
    gpu._compile_inline.cache_clear()
    with warnings.catch_warnings(action="error"):
        assert pmg.measure(cupy.asarray(gaussian(50, 8)))["tle"] > 0
        assert pmg.neighbours(cupy.asarray(gaussian(50, 8)), 2)[0].shape == (50, 2)


X, LABELS, LOGITS = classifier(40, classes=3)


def stored(put, folder):
    pmg.add_run(folder, put(X), put(LABELS), put(LOGITS), ids=put(np.arange(120) % 119))
    return int(Store(folder).runs()[0].digest[:3], 16)


def accepts(points):
    return ring(0.8)(points.reshape(len(points), -1))


CALLS = {
    "measure": lambda put, _: pmg.measure(put(X), "tle")["tle"],
    "diagram": lambda put, _: pmg.diagram(put(X)).sum(),
    "pointwise": lambda put, _: pmg.pointwise(put(X))["tle"].sum(),
    "neighbours": lambda put, _: to_host(pmg.neighbours(put(X), 2)[0]).tolist()[0],
    "analyze": lambda put, _: float(pmg.analyze(put(X), put(LABELS), put(LOGITS)).risk.sum()),
    "balance": lambda put, _: list(pmg.balance(put(X), put(LABELS), put(LOGITS))),
    "improve": lambda put, _: list(
        pmg.improve(
            put(X), put(LABELS), put(LOGITS), held_out=(put(X + 1), LABELS, LOGITS)
        ).table.accuracy
    ),
    "add_run": stored,
    "shape_similarity": lambda put, _: pmg.shape_similarity(X[:60], put(X[60:].astype(int))),
    "check": lambda put, _: check(put(circle()[:, None]), accepts).edges_kept,
    "survey": lambda put, _: survey(put(circle()), accepts).n_samples,
    "stability": lambda put, _: stability(put(circle()), accepts, 0.01, trials=1).agreeing,
    "farthest_points": lambda put, _: list(farthest_points(put(circle()), 5).rows),
}


@pytest.mark.gpu
@pytest.mark.parametrize("name", CALLS)
def test_an_array_on_the_last_gpu(cupy, tmp_path, name):
    def on_last_gpu(x):
        with cupy.cuda.Device(cupy.cuda.runtime.getDeviceCount() - 1):
            return cupy.asarray(x)

    expected = CALLS[name](np.asarray, tmp_path / "a")
    assert CALLS[name](on_last_gpu, tmp_path / "b") == pytest.approx(expected, rel=1e-4)
    assert cupy.cuda.Device().id == 0


@pytest.mark.gpu
def test_a_tensor_is_taken_as_torch_allows(cupy, simulated, monkeypatch):
    """Torch's own `__dlpack__` decides, on a stand-in for a tensor and for torch's CUDA state."""
    torch = pytest.importorskip("torch", reason="torch is not installed")
    x, waited = gaussian(50, 8).astype("f4"), []
    with cupy.cuda.Device(1):
        memory = cupy.asarray(x)
    stream = SimpleNamespace(synchronize=lambda: waited.append(simulated.current_device()))
    monkeypatch.setattr(torch.cuda, "current_device", simulated.current_device)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: stream)
    monkeypatch.setattr(torch.cuda, "device", simulated.Device)
    monkeypatch.setattr(torch._C, "_to_dlpack", lambda *_, **__: memory)

    class Tensor:
        is_cuda, requires_grad = True, False
        device, layout = torch.device("cuda:1"), torch.strided
        __dlpack__ = torch.Tensor.__dlpack__

        def __dlpack_device__(self):
            return 2, 1

        def detach(self):
            return self

        def is_conj(self):
            return False

        is_floating_point = is_conj

    with pytest.raises(BufferError, match="per-thread default stream"):
        cupy.from_dlpack(Tensor())
    with simulated.counting() as counts:
        assert pmg.measure(Tensor(), "tle") == pytest.approx(pmg.measure(x, "tle"))
    assert waited == [1]
    assert counts["pool of device 1 freed"] == 1


@pytest.mark.gpu
def test_a_batch_is_halved_until_it_fits(cupy, simulated):
    run = small_run(sizes=(200,) * 8)
    x = cupy.asarray(run.pop("embeddings"))
    expected = pmg.analyze(x, **run, measures="tle")
    simulated.state.memory = simulated.state.peak_bytes // 2
    assert_same(pmg.analyze(x, **run, measures="tle"), expected)


@pytest.mark.gpu
def test_a_fault_that_lasts_ends_an_analysis_at_once(cupy, simulated):
    def faulty(x):
        twice(2, cupy.zeros((1, 1, 1)), cupy.zeros((1, 1, 1)))
        return cupy.zeros(1).sum()

    run = small_run()
    with pytest.raises(pmg.ClusterError, match=r"until Python is started again: .* out of range"):
        pmg.analyze(cupy.asarray(run.pop("embeddings")), **run, measures=[faulty])
    simulated.reset()


@pytest.mark.gpu
def test_a_diagram_seldom_waits_for_the_device(cupy, simulated):
    x = cupy.asarray(gaussian(1281, 128).astype("f4"))
    with simulated.counting() as counts:
        pmg.diagram(x)
    assert counts["waits"] <= 20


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
    if not torch.cuda.is_available():
        pytest.skip("no GPU: torch finds none")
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


def test_a_cupy_for_another_cuda_is_explained(monkeypatch):
    error = TypeError("C function cuda.bindings.cyruntime.cudaMemAdvise has wrong signature")
    monkeypatch.setattr("importlib.import_module", mock.Mock(side_effect=error))
    with pytest.raises(ImportError, match="extras in one command"):
        arrays._cupy.__wrapped__()
