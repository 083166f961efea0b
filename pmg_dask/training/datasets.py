"""A study's datasets: finding them, splitting them, and decoding them once into memory."""

import contextlib
import os
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import xxhash
from PIL import Image
from torchvision import datasets

from pmg_dask._base.arrays import cpu_count
from pmg_dask._base.validation import unknown
from pmg_dask.errors import InputError
from pmg_dask.models.images import SPLITS, ImageFolder, read_image
from pmg_dask.models.networks import square
from pmg_dask.training.settings import Data

_TORCHVISION = {
    "cifar10": (datasets.CIFAR10, "https://www.cs.toronto.edu/~kriz/cifar.html"),
    "cifar100": (datasets.CIFAR100, "https://www.cs.toronto.edu/~kriz/cifar.html"),
    "caltech101": (datasets.Caltech101, "https://data.caltech.edu/records/20086"),
}
_DECODED_TOGETHER = 256
_DECODING_THREADS = 8


@dataclass(frozen=True)
class Split:
    items: np.ndarray  # file names, or (n, height, width, 3) bytes
    labels: np.ndarray  # each one's class, by name

    def take(self, rows: np.ndarray) -> Split:
        return Split(self.items[rows], self.labels[rows])


@dataclass(frozen=True)
class Listing:
    """What a dataset holds. No image file has been opened yet."""

    classes: list[str]
    splits: dict[str, Split]
    remarks: list[str]

    def fingerprint(self) -> str:
        """Changes with the images, though not when their folder moves."""
        state = xxhash.xxh3_64()
        for split in self.splits.values():
            state.update(repr(split.labels.tolist()).encode())
            if split.items.dtype != object:
                state.update(np.ascontiguousarray(split.items).data)
                continue
            for path in split.items:
                size = os.path.getsize(path) if os.path.exists(path) else None
                state.update(repr((os.path.basename(path), size)).encode())
        return state.hexdigest()


@dataclass(frozen=True)
class Decoded:
    classes: list[str]
    images: dict[str, np.ndarray]  # (n, size, size, 3) bytes
    labels: dict[str, np.ndarray]  # positions in `classes`
    mean: tuple[float, ...]
    std: tuple[float, ...]


def list_dataset(data: Data) -> Listing:
    """Find a dataset, downloading it if that is allowed and needed."""
    remarks: list[str] = []
    parts = _parts(data, remarks)
    if data.classes:
        for name in data.classes:
            if name not in parts[0].labels:
                raise unknown("class", name, np.unique(parts[0].labels).tolist())
        parts = [part.take(np.isin(part.labels, data.classes)) for part in parts]
    train, test = parts if len(parts) == 2 else _hold_out(parts[0], data.test_share)
    if data.per_class:
        train = train.take(_ranks(train.labels)[0] < data.per_class)
    classes = np.unique(train.labels).tolist()
    if unseen := sorted(set(test.labels.tolist()) - set(classes)):
        raise InputError(
            f"the class {unseen[0]!r} has no training images: give both splits the same classes, "
            "or put all the class folders in one folder"
        )
    if len(classes) < 2 or not len(test.labels):
        raise InputError(f"{data.path} needs at least two classes, and images to test on")
    return Listing(classes, {"train": train, "test": test}, remarks)


@lru_cache(1)  # a worker's next training is most often on the same dataset
def decode(data: Data, fingerprint: str) -> Decoded:
    listing = list_dataset(data)
    if listing.fingerprint() != fingerprint:
        raise InputError(f"the images in {data.path} are not those that the study started with")
    images = {name: _pixels(split.items, data.size) for name, split in listing.splits.items()}
    labels = {
        name: np.searchsorted(listing.classes, split.labels)
        for name, split in listing.splits.items()
    }
    sample = images["train"][:: 1 + images["train"].size // 2**23].reshape(-1, 3) / 255
    mean, std = sample.mean(0), np.maximum(sample.std(0), 1e-3)
    return Decoded(listing.classes, images, labels, tuple(mean.tolist()), tuple(std.tolist()))


def _parts(data: Data, remarks: list[str]) -> list[Split]:
    """The training and test splits, or all the images if the dataset has no splits."""
    if data.source == "digits":
        from sklearn.datasets import load_digits

        digits = load_digits()
        grey = np.round(digits.images * 255 / 16).astype(np.uint8)
        return [Split(np.repeat(grey[..., None], 3, axis=3), digits.target.astype(str))]
    if data.source == "caltech101":
        # torchvision's own listing counts files, so one stray file breaks it.
        root = Path(data.path, "caltech101", "101_ObjectCategories")
        if not root.is_dir():
            _from_torchvision(data, str(root))
        whole = _folder(root, remarks)
        return [whole.take(whole.labels != "BACKGROUND_Google")]
    if data.source != "folder":
        sets = [_from_torchvision(data, data.path, train=train) for train in (True, False)]
        return [Split(each.data, np.array(each.classes)[each.targets]) for each in sets]
    root = Path(data.path)
    if not root.is_dir():
        raise InputError(
            f"{root}: no such folder: put the images there as CLASS/1.jpg, or as "
            "train/CLASS/1.jpg and test/CLASS/1.jpg, or set the dataset's path"
        )
    inside = {entry.name.lower(): entry for entry in root.iterdir() if entry.is_dir()}
    named = [inside[name] for name in SPLITS if name in inside]
    # CIFAR-100 has a class named train, so that name alone is no sign of a split.
    split = "train" in inside and len(named) > 1
    return [_folder(folder, remarks) for folder in (named[:2] if split else [root])]


def _from_torchvision(data: Data, where: str, **options: Any) -> Any:
    loader, address = _TORCHVISION[data.source]
    try:
        if not data.download and not Path(where).is_dir():
            raise FileNotFoundError  # before torchvision makes folders for it
        with contextlib.redirect_stdout(sys.stderr):
            return loader(data.path, download=data.download, **options)
    except (RuntimeError, OSError, ImportError) as error:
        remedy = f"the download failed ({error}):" if data.download else "set download = true, or"
        raise InputError(
            f"{data.source} is missing or damaged: {remedy} unpack it from {address} into {where}"
        ) from error


def _folder(root: Path, remarks: list[str]) -> Split:
    folder = ImageFolder(root)
    remarks += folder.remarks()
    paths, labels = zip(*folder.samples, strict=True)
    return Split(np.array(paths, object), np.array(folder.classes)[list(labels)])


def _ranks(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each row's place in a fixed shuffle of its class, and the size of that class."""
    _, codes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    # NumPy keeps only RandomState's numbers the same from version to version.
    order = np.lexsort((np.random.RandomState(0).rand(len(codes)), codes))
    ranks = np.empty_like(order)
    ranks[order] = np.arange(len(order)) - (np.cumsum(sizes) - sizes)[codes[order]]
    return ranks, sizes[codes]


def _hold_out(whole: Split, share: float) -> tuple[Split, Split]:
    """The same share of each class, whatever the training's seed."""
    ranks, sizes = _ranks(whole.labels)
    test = ranks < np.minimum(np.maximum(1, np.round(sizes * share)), sizes - 1)
    return whole.take(~test), whole.take(test)


def _pixels(items: np.ndarray, size: int) -> np.ndarray:
    if items.shape[1:] == (size, size, 3):
        return np.ascontiguousarray(items)
    pixels = np.empty((len(items), size, size, 3), np.uint8)
    opened: Any = read_image if items.dtype == object else Image.fromarray

    def fill(start: int) -> None:
        for row, item in enumerate(items[start : start + _DECODED_TOGETHER], start):
            pixels[row] = square(opened(item), size)

    # Small images are decoded faster than threads can take turns.
    with ThreadPoolExecutor(min(cpu_count(), _DECODING_THREADS) if size > 32 else 1) as pool:
        list(pool.map(fill, range(0, len(items), _DECODED_TOGETHER)))
    return pixels
