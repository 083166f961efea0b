import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, settings

import pmg_dask as pmg
from tests import simulator
from tests.helpers import small_run

settings.register_profile(
    "quick",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=30,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("quick")


def pytest_addoption(parser):
    parser.addoption("--simulate-gpu", action="store_true", help="run the GPU path on the CPU")


def pytest_configure(config):
    # Some hosts set this to years, which the hub's HTTP client cannot wait for, and it then raises.
    os.environ["HF_HUB_ETAG_TIMEOUT"] = "300"
    if config.getoption("--simulate-gpu"):
        simulator.install()
    if config.getoption("numprocesses", None):  # for the processes of -n, which share the cores
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        os.environ.setdefault("MKL_NUM_THREADS", "1")


def pytest_runtest_setup(item):
    """Before any fixture, since some take long."""
    if item.get_closest_marker("servers") and not os.environ.get("PMG_TEST_SERVERS"):
        pytest.skip("needs SLURM, Kubernetes and S3 servers: run it under .ci/servers")


@pytest.fixture(autouse=True)
def _sound_gpus(pytestconfig):
    """A kernel's fault fails the test that caused it, and no other."""
    yield
    if pytestconfig.getoption("--simulate-gpu"):
        from tests.simulator import hardware

        fault = hardware.state.fault
        hardware.reset()
        assert not fault


@pytest.fixture
def simulated(pytestconfig):
    """The simulator's `hardware`, for a test that needs its counts, its faults or two GPUs."""
    if not pytestconfig.getoption("--simulate-gpu"):
        pytest.skip("it needs --simulate-gpu")
    from tests.simulator import hardware

    return hardware


@pytest.fixture
def dask_cuda(cupy, pytestconfig):
    if pytestconfig.getoption("--simulate-gpu"):
        pytest.skip("dask-cuda is not simulated")
    return pytest.importorskip("dask_cuda", reason="dask-cuda is not installed")


@pytest.fixture(scope="session")
def cupy():
    cupy = pytest.importorskip("cupy", reason="no GPU: CuPy is not installed")
    try:
        cupy.cuda.runtime.getDeviceCount()
    except RuntimeError:
        pytest.skip("no GPU: CuPy finds none")
    return cupy


@pytest.fixture(scope="session", params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def xp(request):
    """NumPy, then CuPy."""
    return np if request.param == "cpu" else request.getfixturevalue("cupy")


@pytest.fixture(scope="session")
def data():
    folder = Path(os.environ.get("PMG_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the real embeddings are absent: set PMG_DATA to their folder")
    return folder


@pytest.fixture(scope="session")
def client():
    """Workers in this process, so that tests can watch what they do."""
    from distributed import Client

    options = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with Client(
        processes=False, n_workers=2, threads_per_worker=1, set_as_default=False, **options
    ) as client:
        yield client


@pytest.fixture
def store(tmp_path):
    """Two models × two seeds × six classes."""
    path = tmp_path / "store.zarr"
    for i, (model, seed) in enumerate([("a", 0), ("a", 1), ("b", 0), ("b", 1)]):
        pmg.add_run(path, **small_run(i), model=model, seed=seed)
    return path


@pytest.fixture
def computed(monkeypatch):
    """The steps of every cloud that the workers of `client` compute."""
    from pmg_dask.measures import engine

    calls = []
    original = engine.geometry

    def counting(clouds, steps, *args):
        calls.extend([tuple(step.name for step in steps)] * len(clouds))
        return original(clouds, steps, *args)

    monkeypatch.setattr(engine, "geometry", counting)
    return calls


@pytest.fixture
def page():
    """A page in headless Chromium. Errors in its console fail the test."""
    playwright = pytest.importorskip("playwright.sync_api")
    if not (chromium := shutil.which("chromium") or shutil.which("google-chrome")):
        pytest.skip("Chromium is not installed")
    with playwright.sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=chromium)
        page = browser.new_page(viewport={"width": 1280, "height": 900}, has_touch=True)
        errors = []
        page.on("console", lambda said: said.type == "error" and errors.append(said.text))
        page.on("pageerror", errors.append)
        yield page
        browser.close()
    assert not [
        each for each in errors if "net::ERR_" not in each
    ]  # a live page outlives its server


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    import torch

    if request.param == "cuda" and not torch.cuda.is_available():
        pytest.skip("no GPU: torch finds none")
    return request.param


@pytest.fixture(scope="session")
def pictures(tmp_path_factory):
    """train/ and test/, each with noisy 16 × 16 images of three colours."""
    from PIL import Image

    root, rng = tmp_path_factory.mktemp("pictures"), np.random.default_rng(0)
    for split, n in ("train", 12), ("test", 6):
        for name, channel in ("blue", 2), ("green", 1), ("red", 0):
            (root / split / name).mkdir(parents=True)
            for i in range(n):
                pixels = rng.integers(0, 128, (16, 16, 3)) + 127 * (np.arange(3) == channel)
                Image.fromarray(pixels.astype("u1")).save(root / split / name / f"{i:02}.png")
    return root
