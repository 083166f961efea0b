import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.svm import SVC

from pmg_dask.parallax import check
from pmg_dask.report.parallax import diagrams
from tests.helpers import command, refused
from tests.parallax.shapes import circle, ring

MODELS = """
import numpy as np

def ring(points, inner=0.8):
    return (points**2).sum(1) >= inner**2

def build(weights):
    print("loading")
    return lambda points: ring(points, float(open(weights).read()))

def broken(points):
    raise RuntimeError("out of\\ncheese")
"""


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("models.py").write_text(MODELS)
    np.save("circle.npy", circle())
    x = np.stack([0.5 * circle(), circle()], axis=1).reshape(-1, 2)
    labels = np.arange(120) % 2
    np.savez("two.npz", embeddings=x, labels=labels, class_names=["inner", "<b>outer</b>"])
    frame = pd.DataFrame({"u": x[:, 0], "v": x[:, 1], "label": labels})
    frame.to_csv("two.csv")
    Path("svc.pkl").write_bytes(pickle.dumps(SVC().fit(x, labels)))


def test_it_prints_a_verdict_and_writes_the_report_and_pairs():
    outputs = "-o", "new/r.html", "--pairs", "p.csv"
    done = command("parallax", "circle.npy", "--model", "models.py:ring", *outputs)
    assert done.code == 0
    assert done.out.startswith("The model keeps the data's loop.")
    assert "λ_sup = 0.6293, λ_lo = 0.5878, λ_hi = 0.5878" in done.out
    assert len(pd.read_csv("p.csv")) == 1770 - 720
    page = Path("new/r.html").read_text(encoding="utf-8")
    for part in "The model keeps", "<svg", "λ_lo = 0.5878", "λ_hi = 0.5878", "1,050 of 1,770":
        assert part in page


def test_the_figure_overlays_both_diagrams_and_marks_the_scales():
    result = check(circle(), ring(0.51), path="diagonal")
    panels = diagrams(result).axes
    assert len(panels) == 3
    drawn = dict(zip(*reversed(panels[1].get_legend_handles_labels()), strict=True))
    np.testing.assert_allclose(drawn["data (Rips)"].get_offsets(), result.rips[1])
    assert drawn["model (parallax)"].get_offsets()[0, 1] == panels[1].get_yticks()[-1]  # at ∞
    assert drawn["λ_lo = 0.8387"].get_xdata()[0] == result.lambda_lo
    assert drawn["λ_hi = 0.8387"].get_ydata()[0] == result.lambda_hi
    assert "diagonal path, from below" in drawn


def test_json_is_alone_on_standard_output():
    Path("inner.txt").write_text("0.51")
    model = "--model", "models.py:build", "--weights", "inner.txt"
    done = command("parallax", "circle.npy", *model, "--json", "--stability", 0.001)
    found = json.loads(done.out, parse_constant=pytest.fail)
    assert (found["verdict"], found["stable"]) == ("matched", True)
    assert found["lambda_lo"] == pytest.approx(0.8387, abs=1e-4)
    assert found["diagrams"]["parallax"][1] == [[pytest.approx(0.0523, abs=1e-4), None]]


@pytest.mark.parametrize(
    ("file", "label"), [("two.npz", "<b>outer</b>"), ("two.npz", 1), ("two.csv", 1)]
)
def test_a_class_is_picked_out_and_pairs_name_the_files_rows(file, label):
    options = "--unpickle", "--samples", 3, "--pairs", "p.csv", "-o", "r.html", "--max-dim", 1
    done = command("parallax", file, "--model", "svc.pkl", "--class", label, *options)
    assert "H1 loop (0.05234, 0.866): matched" in done.out
    pairs = pd.read_csv("p.csv")
    assert set(pairs.row_a) | set(pairs.row_b) == set(range(1, 120, 2))
    assert "<b>" not in Path("r.html").read_text(encoding="utf-8")


def test_samples_keep_their_shape_under_any_key():
    Path("maps.py").write_text("def ring(maps): return (maps[:, :, 0] ** 2).sum(1) >= 0.64")
    np.savez("maps.npz", conv3=circle()[:, :, None], other=np.zeros((60, 5)))
    assert "--embeddings" in refused("parallax", "maps.npz", "--model", "maps.py:ring")
    done = command("parallax", "maps.npz", "--model", "maps.py:ring", "--embeddings", "conv3")
    assert "λ_lo = 0.5878" in done.out


def test_a_real_linear_head_equals_rips(data):
    file = data / "cifar100" / "resnet20_0_test.npz"
    done = command("parallax", file, "--model", file, "--class", "apple", "--json", "--samples", 7)
    found = json.loads(done.out)
    with np.load(file) as arrays:
        right = (arrays["predictions"][arrays["labels"] == 0] == 0).sum()
    assert (found["n_points"], found["n_rejected"]) == (right, 100 - right)
    assert found["diagrams"]["parallax"] == found["diagrams"]["rips"]
    assert any("The model is linear" in note for note in found["notes"])


class Touch:
    def __reduce__(self):
        return Path.touch, (Path("unpickled"),)


def test_nothing_is_unpickled_unasked():
    Path("m.pkl").write_bytes(pickle.dumps(Touch()))
    np.save("objects.npy", np.array([Touch()]))
    assert "--unpickle" in refused("parallax", "circle.npy", "--model", "m.pkl")
    assert "unsafe" in refused("parallax", "objects.npy", "--model", "models.py:ring")
    assert not Path("unpickled").exists()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("circle.npy --model models.py:broken", "the model raised RuntimeError: out of cheese"),
        ("circle.npy --model models.py:rign", "did you mean 'ring'"),
        ("circle.npy --model models.py:build", "missing 1 required positional argument"),
        ("circle.npy --model models.py", "a model is FILE.py:NAME"),
        ("circle.npy --model absent.py:f", "absent.py: no such file"),
        ("circle.npy --model absent:f", "no module is named 'absent'"),
        ("circle.npy --model two.npz", "a linear head needs head_weight"),
        ("circle.npy --model models.py:ring --cutoff -1", "setting cutoff"),
        ("circle.npy --model models.py:ring --memory-gib 1e-5", "GiB of memory"),
        ("circle.npy --model models.py:ring --pairs circle.npy", "is an input"),
        ("absent.npy --model models.py:ring", "absent.npy: no such file"),
        ("two.npz --model models.py:ring", "choose one with --class"),
        ("two.npz --model models.py:ring --class iner", "did you mean 'inner'"),
        ("two.npz --model models.py:ring --class inner", "rejects 60 of its 60 data points"),
    ],
)
def test_mistakes_get_one_line(arguments, message):
    assert message in refused("parallax", *arguments.split())
