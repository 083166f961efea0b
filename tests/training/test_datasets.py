# ruff: noqa: E402
import hashlib
import pickle
import shutil
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import pmg_dask as pmg
from tests.models.helpers import need_torch

torch = need_torch()

import torchvision

from pmg_dask.training.batches import training_batches
from pmg_dask.training.datasets import decode, list_dataset
from pmg_dask.training.settings import Data


def decoded(**settings):
    data = Data(**settings)
    return decode(data, list_dataset(data).fingerprint())


@pytest.mark.parametrize("source", ["cifar10", "cifar100"])
def test_cifar_in_its_published_layout(source, tmp_path, monkeypatch):
    loader = getattr(torchvision.datasets, source.upper())
    (tmp_path / loader.base_folder).mkdir()
    planes = np.random.default_rng(0).integers(0, 256, (4, 3 * 32 * 32), dtype="u1")

    def write(name, content):
        (tmp_path / loader.base_folder / name).write_bytes(pickled := pickle.dumps(content))
        return hashlib.md5(pickled).hexdigest()

    batch = {"data": planes, "labels" if source == "cifar10" else "fine_labels": [1, 0, 0, 1]}
    for files in "train_list", "test_list":
        listed = [[name, write(name, batch)] for name, _ in getattr(loader, files)]
        monkeypatch.setattr(loader, files, listed)
    names = {loader.meta["key"]: ["zebra", "ant"]}
    monkeypatch.setitem(loader.meta, "md5", write(loader.meta["filename"], names))

    found = decoded(source=source, path=str(tmp_path))
    assert [found.classes[i] for i in found.labels["test"]] == ["ant", "zebra", "zebra", "ant"]
    assert (found.images["test"] == planes.reshape(4, 3, 32, 32).transpose(0, 2, 3, 1)).all()
    assert len(found.images["train"]) == 4 * len(loader.train_list)


def test_caltech_is_split_by_class_without_its_background(pictures, tmp_path):
    root = shutil.copytree(
        pictures / "train", tmp_path / "a" / "caltech101" / "101_ObjectCategories"
    )
    (root / "green").rename(root / "BACKGROUND_Google")
    (root / "red" / ".DS_Store").touch()
    listing = list_dataset(Data(source="caltech101", path=str(tmp_path / "a"), test_share=0.25))
    train, test = listing.splits.values()
    assert Counter(train.labels) == {"blue": 9, "red": 9}
    assert Counter(test.labels) == {"blue": 3, "red": 3}
    assert len({*train.items, *test.items}) == 24

    fingerprint = listing.fingerprint()
    (tmp_path / "a").rename(tmp_path / "b")
    moved = Data(source="caltech101", path=str(tmp_path / "b"), test_share=0.25)
    assert list_dataset(moved).fingerprint() == fingerprint
    assert decode(moved, fingerprint).images["test"].shape == (6, 224, 224, 3)


def test_a_folder_with_splits_and_a_subset(pictures):
    found = decoded(path=str(pictures), image_size=16, classes="red,blue", per_class=5)
    assert found.classes == ["blue", "red"]
    assert np.bincount(found.labels["train"]).tolist() == [5, 5]
    brightest = found.images["test"].mean((1, 2)).argmax(1)
    assert (
        brightest.tolist() == [2 - 2 * label for label in found.labels["test"]] == [2] * 6 + [0] * 6
    )


def test_a_missing_dataset_says_how_to_get_it(pictures, tmp_path):
    few_shot = shutil.copytree(pictures, tmp_path / "few-shot")
    (few_shot / "test" / "red").rename(few_shot / "test" / "pink")
    for settings, words in [
        ({"source": "cifar100"}, "set download = true, or unpack it from https://www.cs.toronto"),
        ({"source": "caltech101"}, "101_ObjectCategories"),
        ({}, "no such folder: put the images there as CLASS/1.jpg"),
        ({"path": str(few_shot)}, "'pink' has no training images"),
        ({"path": str(pictures), "classes": "rad"}, "did you mean 'red'"),
    ]:
        with pytest.raises(pmg.InputError, match=words):
            list_dataset(Data(**{"path": str(tmp_path / "none")} | settings))


@given(st.integers(0, 99), st.sampled_from([0, 0.125, 0.5]), st.booleans())
def test_augmentation_is_a_crop_of_the_reflected_image(seed, shift, flip):
    torch.manual_seed(seed)
    images, reach = torch.randint(256, (7, 8, 8, 3), dtype=torch.uint8), round(8 * shift)
    seen = []
    for batch, labels in training_batches(images, torch.arange(7), 3, shift, flip):
        for image, label in zip(batch.numpy(), labels.tolist(), strict=True):
            padded = np.pad(images[label], [(reach,) * 2, (reach,) * 2, (0, 0)], "reflect")
            crops = np.lib.stride_tricks.sliding_window_view(padded, (8, 8, 3))
            forms = [image, image[:, ::-1]][: 1 + flip]
            assert any((crops == form).all((3, 4, 5)).any() for form in forms)
            seen.append(label)
    assert len(set(seen)) == len(seen) == 6
