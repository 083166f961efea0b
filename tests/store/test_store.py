"""Importing, and what the store promises."""

import json
import shutil

import numpy as np
import pytest
import zarr

import pmg_dask as pmg
from pmg_dask._base.files import Folder
from pmg_dask.store import layout
from pmg_dask.store.embeddings import Store
from pmg_dask.store.runs import embeddings_path
from tests.helpers import assert_same, command, refused, small_run


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_plain_zarr_reads_the_rows_sorted_by_class(tmp_path):
    run = small_run()
    pmg.add_run(tmp_path / "s", **run, model="../up", seed=3)
    (stored,) = Store(tmp_path / "s").runs()
    assert stored.axes == {"model": "../up", "seed": "3"}
    assert [path.name for path in tmp_path.iterdir()] == ["s"]
    root = zarr.open_group(tmp_path / "s", mode="r")
    assert root.attrs["pmg"]["format"] == 1
    group = root[embeddings_path(stored).removesuffix("/embeddings")]
    for name, values in run.items():
        np.testing.assert_array_equal(group[name][:], values[group["rows"][:]])
    assert (np.diff(group["labels"][:]) >= 0).all()


def test_a_class_is_read_without_the_rest(tmp_path, monkeypatch):
    monkeypatch.setattr(layout, "_CHUNK_BYTES", 1200)  # 25 rows
    run = small_run()
    pmg.add_run(tmp_path / "s", **run)
    (stored,) = Store(tmp_path / "s").runs()
    for chunk in (tmp_path / "s" / embeddings_path(stored) / "c").iterdir():
        if chunk.name not in ("4", "5"):
            shutil.rmtree(chunk)
    (cloud,) = Store(tmp_path / "s").read(embeddings_path(stored), [(100, 50, stored.digests[2])])
    np.testing.assert_array_equal(cloud, run["embeddings"][run["labels"] == 2])


def test_adding_a_run_leaves_the_others_untouched(store):
    before = contents(store)
    assert pmg.add_run(store, **small_run(9), model="c")
    assert before.items() < contents(store).items()


def test_the_same_run_again_changes_nothing(store):
    before = contents(store)
    assert not pmg.add_run(store, **small_run(0), model="a", seed=0)
    assert contents(store) == before


@pytest.mark.parametrize("changed", ["embeddings", "labels", "predictions"])
def test_different_data_needs_replace(store, tmp_path, changed):
    np.savez(tmp_path / "a.npz", **small_run(0) | {changed: small_run(9)[changed]})
    before, runs = contents(store), Store(store).runs()
    line = refused("import", tmp_path / "a.npz", "--store", store)
    assert "a.npz: the store already has the run model=a seed=0, with different data" in line
    assert contents(store) == before
    assert command("import", tmp_path / "a.npz", "--store", store, "--replace").code == 0
    assert [a != b for a, b in zip(runs, Store(store).runs(), strict=True)] == [1, 0, 0, 0]
    assert len(contents(store)) == len(before)


@pytest.mark.parametrize("model", ["new", "a"])
def test_an_interrupted_import_leaves_the_store_as_it_was(store, tmp_path, monkeypatch, model):
    """Stop at every write in turn."""
    runs = Store(store).runs()
    set_chunk, write = zarr.storage.LocalStore.set, Folder.write
    for allowed in range(100):
        copy = shutil.copytree(store, tmp_path / f"copy{allowed}")
        budget = iter(range(allowed))

        def limited(original, budget=budget):
            def call(*arguments):
                if next(budget, None) is None:
                    raise OSError("No space left on device")
                return original(*arguments)

            return call

        with monkeypatch.context() as patch:
            patch.setattr(zarr.storage.LocalStore, "set", limited(set_chunk))
            patch.setattr(Folder, "write", limited(write))
            try:
                pmg.add_run(copy, **small_run(9), model=model, replace=True)
                break
            except OSError:
                pass
        assert Store(copy).runs() == runs
        assert not pmg.add_run(copy, **small_run(0), model="a")  # which reads all of it
        assert pmg.add_run(copy, **small_run(9), model=model, replace=True)
    assert 5 < allowed < 99


def test_a_url_is_a_store_too(client, tmp_path):
    url = f"memory://{tmp_path.name}"
    pmg.add_run(f"{url}/store", **small_run())
    found = pmg.sweep(f"{url}/store", f"{url}/results", client, progress=False)
    assert_same(found, pmg.analyze(**small_run()))
    assert_same(pmg.open_results(f"{url}/results"), found)


def test_a_pattern_names_the_axes(tmp_path):
    files = [tmp_path / "cifar" / name for name in ("se_resnet50_7_test.npz", "vit_10_train.npz")]
    files[0].parent.mkdir()
    for file in files:
        np.savez(file, **small_run())
    pattern = "{dataset}/{model}_{seed}_{split}.npz"
    assert command("import", *files, "--store", tmp_path / "s", "--pattern", pattern).code == 0
    assert [list(run.axes.values()) for run in Store(tmp_path / "s").runs()] == [
        ["cifar", "se_resnet50", "7", "test"],
        ["cifar", "vit", "10", "train"],
    ]
    common = "import", *files, "--store", tmp_path / "t"
    assert "does not fit the pattern" in refused(*common, "--pattern", "{model}-{seed}.npz")
    assert "did you mean 'model'" in refused(*common, "--pattern", "{modle}.npz")
    assert "would both be the run" in refused(*common, "--model", "m", "--split", "a")
    assert not (tmp_path / "t").exists()


def with_value(value):
    x = small_run()["embeddings"]
    x[123, 4] = value
    return x


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"embeddings": with_value(np.nan)}, "nan in row 123, column 4"),
        ({"embeddings": with_value(np.inf)}, "inf in row 123, column 4"),
        ({"embeddings": np.empty((0, 4)), "labels": []}, "(0, 4)"),
        ({"labels": np.arange(299)}, "300 rows of embeddings but 299 labels"),
        ({"predictions": np.arange(3)}, "300 rows of embeddings but 3 predictions"),
        ({"labels": np.r_[np.ones(299), 0.5]}, "labels hold 0.5 in row 299"),
        ({"labels": np.array(["a"] * 300, object)}, "Python objects"),
        ({"labels": np.array(["a", "b"] * 150)}, "no prediction names a class"),
        ({"class_names": ["a", "b"]}, "class_names runs from 0 to 1"),
    ],
)
def test_bad_arrays_are_named_and_nothing_is_lost(store, tmp_path, change, message):
    np.savez(tmp_path / "bad.npz", **small_run() | change)
    before = contents(store)
    line = refused("import", tmp_path / "bad.npz", "--store", store)
    assert "bad.npz: " in line
    assert message in line
    assert contents(store) == before


def test_bad_files_are_named(tmp_path):
    file = tmp_path / "bad.npz"
    common = "import", file, "--store", tmp_path / "s"
    assert "bad.npz: no such file" in refused(*common)
    np.savez(file, **small_run())
    whole = file.read_bytes()
    damaged = whole[:2000] + bytes(100) + whole[2100:]
    for data, message in (b"", "is empty"), (whole[:999], "cut short"), (damaged, "damaged"):
        file.write_bytes(data)
        assert message in refused(*common)
    np.savez(file, other=np.eye(3), junk=np.eye(3))
    assert "junk" in refused(*common)
    assert not (tmp_path / "s").exists()


def test_other_folders_and_later_formats_are_left_alone(store, tmp_path):
    (tmp_path / "thesis").mkdir()
    (tmp_path / "thesis" / "draft.tex").write_text("x")
    with pytest.raises(pmg.StoreError, match="something other than a store"):
        pmg.add_run(tmp_path / "thesis", **small_run())
    for out in tmp_path / "thesis", store:
        assert "something other than results" in refused("run", store, "--out", out)
    assert len(contents(tmp_path / "thesis")) == 1
    assert "there is no store" in refused("run", tmp_path / "nothing", "--out", tmp_path / "r")

    root = json.loads((store / "zarr.json").read_text())
    root["attributes"]["pmg"]["format"] = 99
    (store / "zarr.json").write_text(json.dumps(root))
    assert "upgrade pmg-dask" in refused("run", store, "--out", tmp_path / "r")


@pytest.mark.parametrize("names", [None, list("fedcba")])
def test_a_run_is_read_back_in_its_files_order(tmp_path, monkeypatch, names):
    monkeypatch.setattr("pmg_dask.pipeline.read_run.READ_VALUES", 1000)
    run, ids = small_run(), np.array([f"{i}.png" for i in range(300)])
    x, logits = run["embeddings"].astype("f2"), 3 * np.eye(6)[run["predictions"]] + np.arange(6) / 9
    labels = np.where(np.arange(300) % 50 == 7, -100, run["labels"])
    for split in "train", "test":
        pmg.add_run(tmp_path, x, labels, logits, ids=ids, class_names=names, split=split)
    read, classes = pmg.read_run(tmp_path, split="test"), np.array(names or range(6))
    np.testing.assert_array_equal(read.rows, np.flatnonzero(labels >= 0))
    assert read.embeddings.dtype == np.float16
    np.testing.assert_array_equal(read.embeddings, x[read.rows])
    assert read.labels.tolist() == classes[labels[read.rows]].tolist()
    assert read.predictions.tolist() == classes[run["predictions"][read.rows]].tolist()
    assert read.top_classes[:, 0].tolist() == read.predictions.tolist()
    np.testing.assert_allclose(read.top_logits, -np.sort(-logits[read.rows]), rtol=1e-6)
    assert read.ids.tolist() == ids[read.rows].tolist()
    for axes, words in ({}, "name more"), ({"split": "val"}, "val"), ({"label": 1}, "axis"):
        with pytest.raises(pmg.InputError, match=words):
            pmg.read_run(tmp_path, **axes)
