"""Less usual forms, and any order of rows and columns: the run or a refusal, never another run."""

from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pytest
import scipy.io
import xarray as xr

import pmg_dask as pmg
from tests.helpers import command
from tests.importing.helpers import (
    ACCURACY,
    IDS,
    LABELS,
    LOGITS,
    NAMES,
    PREDICTIONS,
    X,
    assert_is_the_run,
    receipt,
    refusal,
    runs,
    table,
)
from tests.models.helpers import stored

pytestmark = pytest.mark.usefixtures("here")


@pytest.mark.parametrize(
    "spell",
    [
        lambda row: str(row.tolist()),
        lambda row: np.array2string(row, 40, floatmode="unique"),  # over several lines
        lambda row: " ".join(map(str, row)),
        lambda row: f"tensor({row.tolist()}, device='cuda:0')",
    ],
)
def test_vectors_inside_a_cell(spell):
    cells = {"words": "a, b", "score": 0.5, "ada": list(map(spell, X)), "label": LABELS}
    pd.DataFrame(cells).to_csv("m.csv")
    receipt("m.csv")
    assert_is_the_run(predicted=False)


def test_vectors_that_were_cut_short_when_printed():
    pd.DataFrame({"embedding": list(np.tile(X, 100)), "label": LABELS}).to_csv("m.csv")
    assert "cut short with '...'" in refusal("m.csv")


@pytest.mark.parametrize("name", ["m.jsonl", "m.jsonl.gz", "m.csv.gz"])
def test_json_lines_and_compressed_text(name):
    if "csv" in name:
        table(label=LABELS, pred=PREDICTIONS).to_csv(name)
    else:
        rows = pd.DataFrame({"embedding": X.tolist(), "label": LABELS, "pred": PREDICTIONS})
        rows.to_json(name, orient="records", lines=True, double_precision=15)
    receipt(name)
    assert_is_the_run(model="m")


@pytest.mark.parametrize("turned", [False, True])
def test_matlab(turned):
    arrays = {"features": X.T if turned else X, "labels": NAMES[LABELS], "pred": NAMES[PREDICTIONS]}
    scipy.io.savemat("m.mat", arrays)
    receipt("m.mat")
    assert_is_the_run(names=NAMES)


def test_anndata():
    with h5py.File("m.h5ad", "w") as file:
        file["X"], file["obsm/X_scvi"] = X[:, :3], X
        file["obs/_index"] = IDS.astype(object)
        file["obs/cell_type/codes"] = (7 - LABELS).astype("i1")
        file["obs/cell_type/categories"] = NAMES[::-1].astype(object)
    assert "'X', 'obsm/X_scvi' holds the embeddings?" in refusal("m.h5ad")
    receipt("m.h5ad", "--embeddings", "obsm/X_scvi", "--labels", "obs/cell_type")
    assert_is_the_run(names=NAMES, predicted=False)


def test_projector_files_and_a_chosen_column():
    np.savetxt("tensors.tsv", X, delimiter="\t")
    metadata = pd.DataFrame({"colour": LABELS % 2, "species": NAMES[LABELS]})
    metadata.to_csv("metadata.tsv", sep="\t", index=False)
    assert "--labels metadata.tsv:COLUMN" in refusal("tensors.tsv", "--labels", "metadata.tsv")
    receipt("tensors.tsv", "--labels", "metadata.tsv:species")
    assert_is_the_run(names=NAMES, predicted=False)


@pytest.mark.parametrize("form", ["zarr 2", "zarr 3", "netcdf", "python"])
def test_named_axes_give_a_run_for_each_seed(form):
    study = xr.Dataset(
        {
            "embeddings": (("seed", "sample", "feature"), np.stack([X + 1, X])),
            "predictions": (("seed", "sample"), np.stack([LABELS, PREDICTIONS])),
            "labels": ("sample", LABELS),
        },
        {"seed": [7, 42], "feature": range(12)},
    )
    if form == "python":
        pmg.add_run("s", study.embeddings, study.labels, study.predictions)
    elif form == "netcdf":
        study.to_netcdf("m.nc", engine="h5netcdf")
        receipt("m.nc")
    else:
        study = study.transpose("feature", "seed", "sample")
        study.to_zarr("m.zarr", zarr_format=int(form[-1]), consolidated=False)
        receipt("m.zarr")
    assert [run.axes["seed"] for run in runs()] == ["7", "42"]
    assert runs()[0].accuracies == [1] * 8
    assert_is_the_run(seed="42")


def write_in_some_form(rng):
    """Save the run with a seeded choice of every detail, and return the command's words."""

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def save(frame, name):
        frame = frame.sample(frac=1, random_state=rng).sample(frac=1, axis=1, random_state=rng)
        frame = frame.reset_index(drop=True) if rng.random() < 0.5 else frame
        name += pick(".csv", ".tsv", ".csv.gz", ".parquet", ".jsonl")
        if name.endswith(".parquet"):
            frame.to_parquet(name)
        elif name.endswith(".jsonl"):
            frame.to_json(name, orient="records", lines=True, double_precision=15)
        else:
            frame.to_csv(
                name, sep="\t" if ".tsv" in name else pick(",", ";"), index=pick(True, False)
            )
        return name

    names = pick(np.arange(8), NAMES)
    ids = {pick("id", "path", "image_id", "filename"): pick(IDS, rng.permutation(len(X)))}
    features = pick(
        table(),
        table().rename(columns=lambda name: name[1:]),
        pd.DataFrame({pick("embedding", "clip"): X.tolist()}),
    ).assign(**ids)
    labels = {pick("label", "target", "y_true"): names[LABELS]}
    outputs = pick(
        {pick("pred", "y_pred"): names[PREDICTIONS]},
        {f"logit_{i}": LOGITS[:, i] for i in range(8)},
        {"logits": LOGITS.tolist()},
        None,
    )
    options = []
    for option, columns in ("--labels", labels), ("--predictions", outputs):
        if columns and rng.random() < 0.5:
            options += [option, save(pd.DataFrame(ids | columns), option[2:6])]
        elif columns:
            features = features.assign(**columns)
    if outputs is None:
        accuracies = pd.DataFrame({"class": names, "accuracy": ACCURACY, "support": 40})
        options += ["--accuracy", save(accuracies, "scores")]
    return save(features, "m"), *options


def test_any_form_gives_the_run_or_a_refusal(here, monkeypatch):
    imported = 0
    for seed in range(150):
        (here / str(seed)).mkdir()
        monkeypatch.chdir(here / str(seed))
        words = write_in_some_form(np.random.default_rng(seed))
        if (result := command("import", *words, "--store", "s")).code:
            assert result.err.startswith(f"error: {words[0]}: "), seed
            assert "--" in result.err, (seed, result.err)
            assert not list(Path().glob("s/*"))
            continue
        imported += 1
        found = stored("s")
        order, expected = np.argsort(found.embeddings[:, 0]), np.argsort(X[:, 0])
        np.testing.assert_allclose(found.embeddings[order], X[expected], 1e-6, err_msg=f"{seed}")
        names = np.array(runs()[0].labels)
        assert found.labels[order].tolist() == names[LABELS[expected]].tolist(), seed
        assert runs()[0].accuracies == pytest.approx(ACCURACY), seed
    assert imported >= 90
