"""The same data gives the same run, however it was saved."""

import json
import tracemalloc

import h5py
import ml_dtypes
import numpy as np
import pandas as pd
import pytest
import safetensors.numpy
import zarr

import pmg_dask as pmg
from pmg_dask._base import spool
from pmg_dask.store.embeddings import Store
from pmg_dask.store.runs import embeddings_path
from tests.helpers import assert_same, command, refused, small_run

NAMES = np.array(["NA", "007", "a/b", "猫", "7", "x, y"])
_, LABELS, PREDICTIONS = small_run().values()
X = small_run()["embeddings"].astype(ml_dtypes.bfloat16).astype("f2").astype("f4")  # exact in all
LOGITS = np.eye(6, dtype="f4")[PREDICTIONS] * 3 - 1
ACCURACY = [np.mean(PREDICTIONS[i == LABELS] == i) for i in range(6)]


def frame(names=None):
    names = np.arange(6) if names is None else names
    features = pd.DataFrame(X.astype(float)).add_prefix("f")
    return features.assign(label=names[LABELS], prediction=names[PREDICTIONS])


def npz(folder):
    np.savez_compressed(
        folder / "m.npz", test_features=X.astype("f2"), y_true=LABELS, logits=LOGITS
    )


def npz_unnamed(folder):
    np.savez(folder / "m.npz", X.astype(ml_dtypes.bfloat16), LABELS, PREDICTIONS)
    return "m.npz", "--labels", "arr_1", "--predictions", "arr_2"


def npy(folder):
    np.save(folder / "m_features.npy", X[:, :, None, None])
    np.save(folder / "labels.npy", np.eye(6)[LABELS])
    np.savetxt(folder / "m_preds.txt", PREDICTIONS)
    np.save(folder / "other_preds.npy", LABELS)
    return "m_features.npy", folder / "labels.npy"


def npy_transposed(folder):
    np.save(folder / "m.npy", X.T)
    np.save(folder / "truth.npy", LABELS)
    (folder / "m.json").write_text(json.dumps(ACCURACY))
    files = "--labels", folder / "truth.npy", "--accuracy", folder / "{model}.json"
    return "m.npy", "--transpose", *files


def folder_of_arrays(folder):
    (folder / "m").mkdir()
    for name, values in {"X_test": X, "y_test": LABELS, "y_pred": PREDICTIONS}.items():
        np.save(folder / "m" / name, values)


def folder_of_classes(folder):
    (folder / "m").mkdir()
    for label in range(6):
        np.save(folder / "m" / str(label), X[label == LABELS].astype("f4" if label else "f2"))
    (folder / "m" / "._0.npy").write_text("junk")
    table = pd.DataFrame({"Class": range(6), "Accuracy": [f"{a:.0%}" for a in ACCURACY]})
    table[::-1].to_csv(folder / "m" / "accuracy.csv", sep=";")


def torch_dict(folder):
    torch = pytest.importorskip("torch")
    inner = {"feats": torch.tensor(X).bfloat16(), "targets": LABELS.tolist()}
    torch.save({"out": inner, "logits": torch.tensor(LOGITS), "accuracy": 0.6}, folder / "m.pt")


def torch_tuple(folder):
    torch = pytest.importorskip("torch")
    torch.save(tuple(map(torch.tensor, (X, LABELS, PREDICTIONS))), folder / "m.pth")


def safe(folder):
    arrays = {"embeddings": X.astype(ml_dtypes.bfloat16), "labels": LABELS, "logits": LOGITS}
    safetensors.numpy.save_file(arrays, folder / "m.safetensors")


def hdf5_maps(folder):
    with h5py.File(folder / "m.h5", "w") as file:
        file["test/features"] = X[:, :, None, None] * np.array([[0, 2], [1, 1]], "f4")
        file["test/labels"] = LABELS.astype(str).astype(object)
        file["test/predictions"] = PREDICTIONS
    return "m.h5", "--pool", "channels-first"


def zarr_tokens(folder):
    root = zarr.open_group(folder / "m.zarr")
    root["hidden_states"] = np.stack([X, X * 0 + 1], axis=1)
    root["labels"], root["predictions"] = LABELS, PREDICTIONS
    return "m.zarr", "--pool", "first-token"


def parquet_columns(folder):
    frame().astype({"label": "category"}).set_axis(np.arange(300) ** 2).to_parquet(folder / "m.pq")


def parquet_lists(folder):
    columns = {"text": "a", "vector": list(X), "label": LABELS, "logits": list(LOGITS), "loss": 1.0}
    pd.DataFrame(columns).to_parquet(folder / "m.parquet")


def csv_with_index(folder):
    frame().rename(columns=lambda name: name.removeprefix("f")).to_csv(folder / "m.csv")


def csv_with_logits(folder):
    logits = pd.DataFrame(LOGITS).add_prefix("logit_")
    table = frame().drop(columns="prediction").join(logits).assign(path="a.png", loss=0.5)
    table.astype({"label": float}).to_csv(folder / "m.tsv", sep="\t", index=False)
    return "m.tsv", "--ignore", "loss"


def csv_from_a_spreadsheet(folder):
    lines = frame().rename(columns=str.upper).to_csv(sep=";", decimal=",").splitlines()
    lines[100:100] = ["", ";" * 14, "  "]
    text = "\r\n".join(["Embeddings; run 3" + ";" * 13, "", *lines, ";" * 14, ""])
    (folder / "m.csv").write_bytes(text.encode("utf-8-sig"))


def csv_in_utf16(folder):
    frame().to_csv(folder / "m.txt", sep="\t", encoding="utf-16")
    return "m.txt", "--encoding", "utf-16"


def text_without_a_header(folder):
    np.savetxt(folder / "m.txt", X)
    frame()[["label"]].to_csv(folder / "m_labels.csv")
    frame()[["prediction"]].to_csv(folder / "m_predictions.csv", index=False)
    return ("m.txt",)


WRITERS = [
    *(npz, npz_unnamed, npy, npy_transposed, folder_of_arrays, folder_of_classes, torch_dict),
    *(torch_tuple, safe, hdf5_maps, zarr_tokens, parquet_columns, parquet_lists, csv_with_index),
    *(csv_with_logits, csv_from_a_spreadsheet, csv_in_utf16, text_without_a_header),
]


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    return tmp_path / "in"


def imported(file, *options):
    store = file.parent.parent / "s"
    result = command("import", file, *options, "--store", store, "--model", "m")
    assert result.code == 0, result.err
    return store


@pytest.mark.parametrize("write", WRITERS)
def test_every_format_gives_the_same_dataset(write, folder, client, monkeypatch):
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", 2000)
    monkeypatch.setattr(spool, "_BLOCK_VALUES", 1000)
    name, *options = write(folder) or [next(folder.iterdir()).name]
    store = imported(folder / name, *options)
    found = pmg.sweep(store, folder / "r", client, progress=False)
    with_logits = write in (npz, torch_dict, safe, parquet_lists, csv_with_logits)
    expected = pmg.analyze(X, LABELS, LOGITS if with_logits else PREDICTIONS, model="m")
    if write in (npy_transposed, folder_of_classes):  # their accuracy is a table's
        expected["same_rows"] = ~expected["same_rows"]
        assert pmg.table(found, "confusions").empty
        expected["n_effective"] *= np.nan
        del expected.attrs["table_confusions"]
    assert_same(found, expected)
    assert {path.name for path in folder.parent.iterdir()} == {"in", "s"}


@pytest.mark.parametrize("form", ["m.csv", "m.parquet", "m.h5", "m.npy"])
def test_labels_stay_as_written(folder, form):
    if form == "m.h5":
        with h5py.File(folder / form, "w") as file:
            file.update(
                x=X, y=NAMES[LABELS].astype(object), y_pred=NAMES[PREDICTIONS].astype(object)
            )
    elif form == "m.npy":
        for name, values in {"m": X, "m_labels": LABELS, "m_logits": LOGITS}.items():
            np.save(folder / name, values)
        (folder / "classes.txt").write_text("\n".join(NAMES), encoding="utf-8")
    else:
        getattr(frame(NAMES), f"to_{form[2:]}")(folder / form)
    (run,) = Store(imported(folder / form)).runs()
    assert dict(zip(run.labels, run.accuracies, strict=True)) == dict(
        zip(NAMES, ACCURACY, strict=True)
    )


@pytest.mark.parametrize("header", [True, False])
@pytest.mark.parametrize("numbered", [True, False])
def test_a_table_of_class_names(folder, header, numbered):
    np.savez(folder / "m.npz", x=X, y=LABELS, preds=PREDICTIONS)
    names = pd.Series(list("fedcba"), name="name")
    (names[::-1] if numbered else names).to_csv(folder / "n.csv", header=header, index=numbered)
    (run,) = Store(imported(folder / "m.npz", "--class-names", folder / "n.csv")).runs()
    assert (run.labels, run.accuracies) == (list("abcdef"), ACCURACY[::-1])


def test_splits_in_one_file_are_never_mixed(folder):
    arrays = {
        "train_x": X,
        "train_y": LABELS,
        "test_x": X,
        "test_y": LABELS,
        "test_preds": PREDICTIONS,
    }
    np.savez(folder / "m.npz", **arrays)
    for split in "test", "train":
        store = imported(folder / "m.npz", "--embeddings", f"{split}_x", "--split", split)
    assert [run.accuracies for run in Store(store).runs()] == [ACCURACY, [None] * 6]


def test_runs_align_by_name_and_datasets_share_a_store(tmp_path, client):
    store, flipped = tmp_path / "s", (5 - LABELS, 5 - PREDICTIONS)
    pmg.add_run(store, X, LABELS, PREDICTIONS, class_names=NAMES, dataset="a", seed=0)
    pmg.add_run(store, X, *flipped, class_names=NAMES[::-1], dataset="a", seed=1)
    part = LABELS > 0
    pmg.add_run(store, X[part], NAMES[LABELS[part]], NAMES[PREDICTIONS[part]], dataset="a", seed=2)
    pmg.add_run(store, **small_run(1, (50,) * 9), dataset="b")
    found = pmg.sweep(store, tmp_path / "r", client, measures="tle", progress=False)
    a = found.sel(dataset="a", model="model", label=NAMES)[["tle", "accuracy"]]
    assert_same(a.sel(seed=0, drop=True), a.sel(seed=1, drop=True))
    assert_same(*(a.sel(seed=seed, drop=True).drop_sel(label="NA") for seed in (0, 2)))
    assert a.tle.sel(seed=2, label="NA").isnull()
    assert pmg.correlate(found).n_classes.values.ravel().tolist() == [6, 9]
    assert len(command("export", tmp_path / "r").out.splitlines()) == 1 + 6 + 6 + 5 + 9
    listing = command("info", store).out.splitlines()
    assert listing[3].split()[:7] == ["a", "model", "2", "250", "12", "5", "50"]
    assert listing[-1] == "4 runs, 26 cells"


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"x": X.T, "y": LABELS}, "--transpose"),
        ({"x": np.ones((300, 4, 3, 3)), "y": LABELS}, "shape (300, 4, 3, 3), like feature maps"),
        ({"train_features": X, "test_features": X, "y": LABELS}, "choose one with --embeddings"),
        ({"a": X, "b": X, "y": LABELS}, "Say with --embeddings"),
        ({"x": X, "labels": LABELS, "targets": LABELS}, "choose one with --labels"),
        ({"x": X}, "--labels"),
        ({"x": X, "y": LABELS + 1, "logits": LOGITS}, "give class_names in the columns' order"),
        ({"x": X, "y": LABELS + 1, "accuracy": ACCURACY}, "for classes 0 to 5"),
        ({"x": X, "y": LABELS, "accuracies": np.linspace(0, 1, 90)}, "for classes 0 to 89"),
    ],
)
def test_ambiguous_arrays(folder, arrays, message):
    np.savez(folder / "m.npz", **arrays)
    assert message in refused("import", folder / "m.npz", "--store", folder / "s")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b"label,f0,f1\n", "no rows"),
        (b"\n \n", "empty"),
        (b"label,f0,f1\na,1,2\nb,3,x\n", "line 3 has 'x' in column 'f1', not a number"),
        (b"label,f0,f1\na,1,2\nb,3,\n", "column 'f1' is empty in data row 2"),
        (b"label,f0,f1\na,1,2\nb,nan,2\n", "column 'f0' is nan in data row 2"),
        (b"label,f0,f1\na,1,2\nb,1,2\nc,3\nd,1,2\n", "line 4 has 2 cells, not 3"),
        (b"label,f0,f1,loss\na,1,2,3\n", "'loss' may not belong with the features"),
        (b"label,f0,f0\na,1,2\n", "2 columns are named 'f0'"),
        (b"label;f0;f1\na;1,5;2,5\nb;1.234,5;2\n", "'1.234,5' in column 'f0'"),
        (b"label,f0,f1\ncaf\xe9,1,2\n", "--encoding"),
    ],
)
def test_bad_tables(folder, text, message):
    (folder / "m.csv").write_bytes(text)
    assert message in refused("import", folder / "m.csv", "--store", folder / "s")


@pytest.mark.parametrize("name", ["m.npy", "m.h5", "m.parquet", "m.safetensors", "m.xlsx"])
def test_files_that_are_not_what_they_say(folder, name):
    (folder / name).write_text("hello, world")
    assert f"{name}: " in refused("import", folder / name, "--store", folder / "s")


def test_a_lost_zarr_chunk_is_not_filled_in(folder):
    root = zarr.open_group(folder / "m.zarr")
    root.create_array("x", data=X, chunks=(100, 12))
    root["y"] = LABELS
    (folder / "m.zarr" / "x" / "c" / "1" / "0").unlink()
    assert "row 100 is all filler" in refused("import", folder / "m.zarr", "--store", folder / "s")


class Trap:
    def __init__(self, file):
        self.file = file

    def __reduce__(self):
        return open, (self.file, "w")


def test_code_in_a_file_never_runs(folder):
    trap = Trap(str(folder / "ran"))
    np.save(folder / "m.npy", np.array([trap]))
    assert "unsafe" in refused("import", folder / "m.npy", "--store", folder / "s")
    pytest.importorskip("torch").save({"features": trap}, folder / "m.pt")
    assert "could run code" in refused("import", folder / "m.pt", "--store", folder / "s")
    assert not (folder / "ran").exists()


@pytest.mark.parametrize("form", ["m.npz", "m.h5", "m.parquet"])
def test_large_files_stream(folder, form):
    rng = np.random.default_rng(0)
    x, labels = rng.random((60_000, 1024), "f4"), rng.integers(0, 50, 60_000)
    if form == "m.npz":
        np.savez(folder / form, x=x, y=labels)
    elif form == "m.h5":
        with h5py.File(folder / form, "w") as file:
            file.update(x=x, y=labels)
    else:
        table = pd.DataFrame({"x": list(x), "y": labels})
        table.to_parquet(folder / form, use_dictionary=False, compression=None)
    tracemalloc.start()
    store = Store(imported(folder / form))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < x.nbytes / 2
    (run,) = store.runs()
    (first,) = store.read(embeddings_path(run), [(0, run.sizes[0], run.digests[0])])
    np.testing.assert_array_equal(first, x[labels == 0])


def test_many_files_at_once(folder):
    for seed in range(12):
        np.savez(folder / f"m_{seed}.npz", **small_run(seed))
    words = *sorted(folder.iterdir()), "--pattern", "{model}_{seed}.npz", "--store", folder / "s"
    assert "[12/12]" in command("import", *words).err
    assert len({run.digest for run in Store(folder / "s").runs()}) == 12
