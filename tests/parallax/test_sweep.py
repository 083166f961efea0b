import io
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.svm import OneClassSVM

import pmg_dask as pmg
from pmg_dask.parallax import check, sweep_step
from pmg_dask.parallax import step as cells
from pmg_dask.pipeline.parallax_results import verdicts
from tests.helpers import command, refused
from tests.parallax.shapes import circle, ring

MODELS = """
def build(weights, label):
    text = open(weights).read()
    size = {"small": 1, "large": 2}[label]
    return lambda points: (points**2).sum(1) >= (size * float(text)) ** 2
"""
INNER = {("tight", 0): 0.8, ("tight", 1): 0.51, ("loose", 0): 0.3, ("loose", 1): 0}
MODEL = {"model": "models.py:build", "weights": "{model}_{seed}.txt"}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    """Every run has the same two circles, so only its model tells it apart."""
    monkeypatch.chdir(tmp_path)
    Path("models.py").write_text(MODELS)
    x, labels = np.concatenate([circle(), 2 * circle()]), ["small"] * 60 + ["large"] * 60
    for (model, seed), inner in INNER.items():
        pmg.add_run("store", x, labels, labels, model=model, seed=seed)
        Path(f"{model}_{seed}.txt").write_text(str(inner))


@pytest.fixture
def surveyed(monkeypatch):
    calls, original = [], cells.survey
    monkeypatch.setattr(cells, "survey", lambda *a, **k: calls.append(1) or original(*a, **k))
    return calls


def sweep(client, model=MODEL, others=(), **settings):
    step = sweep_step(**model, **{"max_dim": 1} | settings)
    return pmg.sweep("store", "results", client, measures=[*others, step], progress=False)


def test_each_cell_is_the_check_of_its_own_class_and_model(client):
    dataset = sweep(client, others=["holes"])
    assert (dataset.status == "done").all()
    assert (dataset.holes == 1).all()
    for (model, seed), inner in INNER.items():
        for label, size in ("small", 1), ("large", 2):
            cell = dataset.sel(model=model, seed=seed, label=label)
            alone = check(circle(), ring(inner), max_dim=1)
            assert cell.lambda_lo == pytest.approx(size * alone.lambda_lo)
            assert cell.lambda_hi == pytest.approx(size * alone.lambda_hi)
            assert (cell.n_matched, cell.n_filled) == (model == "tight", model == "loose")
    convex = pmg.open_results("results").sel(model="loose", seed=1, label="small")
    assert np.isnan(convex.lambda_sup)
    assert "no edge leaves the model" in convex.reason.item()


def test_only_what_has_changed_is_done_again(client, surveyed):
    sweep(client)
    sweep(client, batch_size=500)
    assert len(surveyed) == 8
    Path("loose_0.txt").write_text("0.7")
    assert (sweep(client).n_matched.sel(model="loose", seed=0) == 1).all()
    assert len(surveyed) == 8 + 2
    sweep(client, samples=3)
    assert len(surveyed) == 8 + 2 + 8


def test_a_broken_model_fails_its_own_cells_only(client):
    Path("loose_0.txt").write_text("rubbish")
    Path("loose_1.txt").write_text("9")
    dataset = sweep(client).sel(label="small")
    assert dataset.status.sel(model="tight").values.tolist() == ["done", "done"]
    assert dataset.status.sel(model="loose").values.tolist() == ["failed", "undefined"]
    raised, rejects = dataset.reason.sel(model="loose").values
    assert "the model raised ValueError" in raised
    assert "rejects 60 of its 60 data points" in rejects
    table = verdicts(pmg.open_results("results")).set_index("model")
    assert table.loc["loose", "not checked"].tolist() == [2, 2]


def test_each_class_may_have_a_detector_of_its_own(client):
    for label, size in ("small", 1), ("large", 2):
        band = np.concatenate([r * size * circle() for r in (0.9, 1, 1.1)])
        detector = OneClassSVM(gamma=4 / size**2, nu=0.1).fit(band)
        Path(f"{label}.pkl").write_bytes(pickle.dumps(detector))
    model = {"model": "{label}.pkl", "unpickle": True}
    assert (sweep(client, model, samples=3, directions=2).n_matched == 1).all()


def test_the_command_sweeps_resumes_and_exports():
    arguments = "parallax", "store", "--out", "results", "--model", MODEL["model"], "--weights"
    arguments += MODEL["weights"], "--cluster", "local", "--workers", 1, "--classes", "small"
    assert "4 of 4 cells to compute" in command(*arguments, "--dry-run").out
    assert not Path("results").exists()
    done = command(*arguments, "--dashboard", "127.0.0.1:0", "--pairs", "pairs.csv")
    assert done.code == 0, done.err
    table = pd.read_fwf(io.StringIO(done.out), skiprows=1).groupby("model").sum()
    assert table[["matched", "filled"]].to_numpy().tolist() == [[0, 2], [2, 0]]
    pairs = pd.read_csv("pairs.csv").groupby(["model", "seed"]).radius.min()
    assert pairs.tolist() == pytest.approx([0.9659, 0.6293, 0.8660], abs=1e-4)

    again = command(*arguments, "--json")
    assert "already done" in again.err
    lines = list(map(json.loads, again.out.splitlines()))
    assert [line["verdict"] for line in lines] == ["filled", "filled", "matched", "matched"]
    Path("models.py").unlink()
    exported = pd.read_csv(io.StringIO(command("export", "results").out))
    assert exported.lambda_lo.tolist() == pytest.approx([0.9511, 1, 0.5878, 0.8387], abs=1e-4)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--model models.py:build", "add --out"),
        ("--model models.py:build --workers 2", "--workers is for a sweep"),
        ("--out results --model models.py:build --class small", "--class is for one dataset"),
        ("--out results --model models.py:build --weights {seed}.txt", "0.txt: no such file"),
        ("--out results --model {layer}.npz", "there is no layer"),
        ("--out results --model models.py:build --threshold 2", "between 0 and 1"),
    ],
)
def test_mistakes_are_refused_before_the_sweep_starts(arguments, message):
    assert message in refused("parallax", "store", *arguments.split())
    assert not Path("results").exists()


def test_a_class_too_large_for_the_workers_is_refused_before_the_sweep_starts(client, surveyed):
    pmg.add_run("store", circle(20_000), ["small"] * 20_000, model="tight", seed=0, replace=True)
    with pytest.raises(pmg.InputError, match="GiB"):
        sweep(client, landmarks="all", max_dim=2)
    assert not surveyed


def test_pmg_run_takes_a_step_from_a_file(client):
    imports = "from pmg_dask.parallax import sweep_step"
    Path("study.py").write_text(f"{imports}\nstep = sweep_step(**{MODEL}, max_dim=1)")
    dataset = pmg.sweep("store", "results", client, measures="study.py:step", progress=False)
    assert dataset.n_matched.sum() == 4


def test_a_name_in_the_store_cannot_choose_another_folder():
    pmg.add_run("store", circle(), [0] * 60, model="../elsewhere")
    arguments = "--out", "results", "--model", "{model}.py:build", "--models", "../elsewhere"
    assert "another folder" in refused("parallax", "store", *arguments)


NETWORK = """
import torch

class Network(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = torch.nn.Parameter(torch.tensor(0.8))

    def forward(self, x):
        assert x.device.type == "{device}"
        r = x.norm(dim=1)
        return torch.stack([0 * r, torch.minimum(r - self.inner, 1.5 - r), r - 1.5], dim=1)

def build():
    return Network(), ["neither", "small", "large"]
"""


def test_a_module_finds_its_class_by_name(client):
    pytest.importorskip("torch", reason="torch is not installed")
    Path("network.py").write_text(NETWORK.format(device="cpu"))
    dataset = sweep(client, {"model": "network.py:build"})
    assert (dataset.n_matched == 1).all()
    np.testing.assert_allclose(dataset.lambda_lo.sel(label="small"), 0.5878, atol=1e-4)


@pytest.mark.gpu
def test_a_module_runs_on_the_gpu_workers(dask_cuda):
    pytest.importorskip("torch", reason="torch is not installed")
    Path("network.py").write_text(NETWORK.format(device="cuda"))
    step = sweep_step("network.py:build")
    dataset = pmg.sweep("store", "results", measures=[step], cluster="cuda", workers=2)
    assert (dataset.n_matched == 1).all(), dataset.reason.values
    np.testing.assert_allclose(dataset.lambda_lo.sel(label="small"), 0.5878, atol=1e-4)


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_a_linear_head_accepts_its_class_on_either_device(request, device):
    if device == "cuda":
        request.getfixturevalue("cupy")
    np.savez("head.npz", head_weight=np.eye(2), head_bias=[0.01, 0], class_names=["u", "v"])
    np.save("x.npy", circle())
    arguments = "x.npy", "--model", "head.npz", "--class", "v", "--device", device, "--json"
    for threshold, margin in ([], 0), (["--threshold", 0.7], np.log(7 / 3)):
        found = json.loads(command("parallax", *arguments, *threshold).out)
        assert found["n_points"] == (circle() @ [-1, 1] - 0.01 >= margin).sum()
        assert found["rejected_fraction"] == 0
