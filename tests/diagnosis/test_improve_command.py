"""`pmg improve` on a store."""

import numpy as np
import pandas as pd
import pytest

import pmg_dask as pmg
from pmg_dask.importing.costs import read_costs
from tests.diagnosis.test_improve import gaussians, rings
from tests.helpers import command, refused

NAMES = ["cat", "=dog", "ox, wild"]


@pytest.fixture
def store(tmp_path):
    for split, rows in ("train", 300), ("val", 400), ("test", 500):
        pmg.add_run(tmp_path / "s", *rings(rows, rows), split=split, class_names=NAMES)
    return tmp_path / "s"


def test_it_is_fitted_to_the_validation_split_and_saves_what_python_gives(store, tmp_path):
    files = [tmp_path / name for name in ("remedy.npz", "table.csv", "classes.csv")]
    done = command("improve", store, "-o", files[0], "--table", files[1], "--by-class", files[2])
    assert "on 400 val rows" in " ".join(done.out.split())
    assert "pmg.load_remedy(" in done.err
    expected = pmg.improve(*rings(300, 300), held_out=rings(400, 400))
    x, _, logits = rings(100, 0)
    saved = pmg.load_remedy(files[0])
    np.testing.assert_allclose(saved.apply(x, logits), expected.apply(x, logits), atol=1e-3)
    assert f"Use {expected.name}" in done.out
    np.testing.assert_allclose(pd.read_csv(files[1]).worst, expected.table.worst, atol=1e-5)
    assert saved.outputs == NAMES
    assert len(pd.read_csv(files[2])) == 3


def test_seeds_fan_out(tmp_path, client):
    for seed, bias in enumerate([3, 0]):
        for split, rows in ("train", 400), ("val", 900):
            pmg.add_run(tmp_path / "s", *gaussians(rows, rows, bias=bias), split=split, seed=seed)
    remote = pmg.improve(tmp_path / "s", objective="accuracy", client=client)
    assert [(x.verdict.axes["seed"], x.name == "no_change") for x in remote] == [
        ("0", False),
        ("1", True),
    ]
    command("improve", tmp_path / "s", "--objective", "accuracy", "-o", tmp_path / "r.npz")
    for seed, remedy in enumerate(remote):
        local = pmg.load_remedy(tmp_path / f"r-model-{seed}.npz")
        np.testing.assert_allclose(local.table.accuracy, remedy.table.accuracy, atol=2e-3)


def test_costs_and_floors(store, tmp_path):
    (costs := tmp_path / "costs.csv").write_text('Label;Predicted;Cost\ncat;"ox, wild";2,5\n')
    assert read_costs(costs) == {("cat", "ox, wild"): 2.5}
    assert "cost per 100 rows" in command("improve", store, "--costs", costs).out
    said = " ".join(command("improve", store, "--min-recall", "=dog=0.9").out.split())
    assert "with recall of 0.9 for '=dog'" in said
    assert "such as cat=0.9" in refused("improve", store, "--min-recall", "0.9")
    assert "use --table" in refused("improve", store, "-o", tmp_path / "offsets.csv")
    for text, words in [
        ("a,b\n1,2\n", "needs the columns"),
        ("label,predicted,cost\ncat,cow,2\n", "cow"),
        ("label,predicted,cost\ncat,cat,2\ncat,cat,3\n", "one cost"),
    ]:
        costs.write_text(text)
        assert words in refused("improve", store, "--costs", costs)


@pytest.mark.parametrize("form", ["probabilities.log()", "sigmoids.logit()"])
def test_the_printed_recipe_runs(form, tmp_path):
    torch = pytest.importorskip("torch", reason="torch is not installed")
    for split, rows in ("train", 400), ("val", 900):
        x, labels, logits = map(torch.tensor, gaussians(rows, rows, bias=3))
        scores = logits.sigmoid() if "sigmoids" in form else logits.softmax(1)
        pmg.add_run(tmp_path / "s", x, labels, scores, split=split)
    done = command("improve", tmp_path / "s", "--candidates", "offsets", "-o", tmp_path / "r.npz")
    line = done.err.partition("Or in torch: ")[2].strip()
    assert line.startswith(form)
    result = eval(line, {"np": np, form.partition(".")[0]: scores})
    np.testing.assert_allclose(
        result, pmg.load_remedy(tmp_path / "r.npz").apply(None, scores), atol=1e-2
    )
