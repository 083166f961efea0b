"""Real studies and reported cases, where their data are at hand."""

import io

import numpy as np
import pandas as pd
import pytest

import pmg_dask as pmg
from tests.diagnosis.helpers import flagged, recalls, run_of
from tests.helpers import command, study


def load(file):
    with np.load(file) as arrays:
        x, scores = arrays["embeddings"], arrays.get("logits", arrays.get("probs"))
        if scores is None:
            scores = x.astype("f4") @ arrays["head_weight"].T + arrays["head_bias"]
        return x, arrays["labels"], scores


def case(data, name):
    files = (data / "more-cases" / name).glob("*.npz")
    return study([run_of(*load(file), split=file.stem[2:]) for file in files], measures="purity")


def test_heavy_label_noise(data):
    rows = flagged(case(data, "heavy_label_noise"), "wrong label").row
    assert (rows < 600).sum() > 500
    assert (rows >= 600).sum() < 20


@pytest.mark.parametrize(("name", "leaks"), [("leak_augmented", 120), ("leak_shifted_copies", 20)])
def test_leaks(data, name, leaks):
    assert sorted(flagged(case(data, name), "leak").row) == list(range(leaks))


@pytest.mark.parametrize("name", ["masked_rows", "probs_sigmoid", "probs_with_zeros"])
def test_offsets_from_odd_scores_keep_to_their_budget(data, name, tmp_path):
    train, test = (data / "more-cases" / name / f"m_{split}.npz" for split in ("train", "test"))
    command("import", train, test, "--store", tmp_path / "s")
    done = command("balance", tmp_path / "s", "--training-only")
    offsets, (_, labels, scores) = pd.read_csv(io.StringIO(done.out)).offset.values, load(test)
    with np.errstate(divide="ignore"):
        logits = scores if name == "masked_rows" else np.log(scores)
        logits = logits - np.log1p(-scores) if name == "probs_sigmoid" else logits
    before, after = recalls(labels, logits), recalls(labels, logits + offsets)
    assert after.mean() > before.mean() - 0.013
    assert after.min() >= before.min()


@pytest.mark.parametrize("name", ["binary_one_score", "binary_coef"])
def test_binary_models_have_offsets(data, name, tmp_path):
    command("import", data / "more-cases" / name / "m_train.npz", "--store", tmp_path / "s")
    done = command("balance", tmp_path / "s")
    assert pd.read_csv(io.StringIO(done.out)).label.tolist() == [0, 1]


def trained(data, name):
    return pmg.analyze(
        *load(data / "studies" / name / "train.npz"), split="train", measures="purity"
    )


@pytest.mark.slow
def test_the_forecast_of_eleven_studies(data):
    sizes = []
    for folder in sorted((data / "studies").glob("*/")):
        if folder.name not in ("usps", "mammography"):
            risk = trained(data, folder.name).risk.squeeze()
            sizes.append(-np.corrcoef(risk, recalls(*load(folder / "test.npz")[1:]))[0, 1])
    assert np.mean(sizes) >= 0.85
    assert min(sizes) >= 0.45


@pytest.mark.slow
def test_real_label_noise(data):
    results, folder = trained(data, "cifar10n"), data / "studies" / "cifar10n"
    is_wrong = np.load(folder / "truth.npz")["train_clean"] != load(folder / "train.npz")[1]
    rows = flagged(results, "wrong label").row
    assert 2 * is_wrong[rows].sum() / (len(rows) + is_wrong.sum()) >= 0.65
    assert float(results.label_noise.mean()) == pytest.approx(0.17, abs=0.04)
    for name, by_cleanlab in ("fashion", 447), ("superclasses", 6231):
        assert len(flagged(trained(data, name), "wrong label")) < by_cleanlab / 2
