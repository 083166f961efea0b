"""Folders of images, one subfolder per class."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from torch.utils.data import Dataset

from pmg_dask._base.arrays import cpu_count
from pmg_dask.errors import InputError

SPLITS = ("train", "test", "val", "valid", "validation")
"""The usual names of folders that hold a split."""

_JPEG = {".jfif", ".jpe", ".jpeg", ".jpg"}
_NETPBM = {".pbm", ".pgm", ".pnm", ".ppm"}
_EXTENSIONS = _JPEG | _NETPBM | {".avif", ".bmp", ".gif", ".png", ".tif", ".tiff", ".webp"}


def read_image(path: str) -> Image.Image:
    """An upright, 8-bit RGB image."""
    try:
        with Image.open(path) as file:
            file.load()
            ImageOps.exif_transpose(file, in_place=True)
            image: Image.Image = file
            if image.mode == "F":
                raise ValueError("its pixels are floats, with no fixed range")
            if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
                image = Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
            elif image.mode == "P":
                image = image.convert("RGBA")
            return image.convert("RGB")
    except Exception as error:  # each of Pillow's decoders has its own ways to fail
        cause = "not an image" if isinstance(error, Image.UnidentifiedImageError) else error
        raise InputError(f"cannot read the image {path} ({cause}): repair or remove it") from error


class ImageFolder(Dataset[tuple[Any, int]]):
    """The images under ``root/CLASS/``, at any depth, in the order of torchvision's `ImageFolder`.

    Hidden files and folders are passed over. ``ignored`` lists whatever else is left out.

    Parameters
    ----------
    root : path
        A folder with one subfolder per class.
    transform : callable, optional
        Turns an RGB image into the network's input.

    Examples
    --------
    >>> from pathlib import Path
    >>> from PIL import Image
    >>> from pmg_dask.models import ImageFolder
    >>> for name in "blue", "red":
    ...     Path("photos", name).mkdir(parents=True)
    ...     Image.new("RGB", (8, 8), name).save(f"photos/{name}/1.png")
    >>> ImageFolder("photos").classes
    ['blue', 'red']
    """

    def __init__(
        self, root: str | os.PathLike[str], transform: Callable[[Image.Image], Any] | None = None
    ) -> None:
        self.root, self.transform = Path(root), transform
        if not self.root.is_dir():
            raise InputError(f"{root}: no such folder")
        entries = [self.root / name for name in _visible(os.listdir(self.root))]
        self.classes = [entry.name for entry in entries if entry.is_dir()]
        self.ignored = [str(entry) for entry in entries if not entry.is_dir()]
        self.samples: list[tuple[str, int]] = []
        if self.classes and all(name.lower() in SPLITS for name in self.classes):
            raise InputError(
                f"{root} holds splits, not classes: choose one, such as "
                f"{self.root / self.classes[0]}"
            )
        for label, name in enumerate(self.classes):
            for path in _files(self.root / name):
                if os.path.splitext(path)[1].lower() in _EXTENSIONS:
                    self.samples.append((path, label))
                else:
                    self.ignored.append(path)
        if not self.samples:
            raise InputError(
                f"{root} has no images in class folders: lay them out as {self.root}/CLASS/1.jpg"
            )

    def __len__(self) -> int:
        return len(self.samples)

    def __getitem__(self, index: int) -> tuple[Any, int]:
        path, label = self.samples[index]
        image = read_image(path)
        return self.transform(image) if self.transform else image, label

    def remarks(self) -> list[str]:
        """What was left out, in words."""
        lines = []
        if n := len(self.ignored):
            files = f"{n:,} files that are not images" if n > 1 else "1 file that is not an image"
            lines.append(f"Ignored {files} of a class: {self.ignored[0]}{', …' if n > 1 else ''}")
        used = {label for _, label in self.samples}
        if empty := [name for label, name in enumerate(self.classes) if label not in used]:
            lines.append(f"Classes of {self.root} with no images: {', '.join(empty)}")
        return lines

    def drop_unreadable(self) -> list[str]:
        """Decode every image, leave out those that fail, and return their names."""

        def fails(sample: tuple[str, int]) -> bool:
            try:
                read_image(sample[0])
            except InputError:
                return True
            return False

        with ThreadPoolExecutor(cpu_count()) as pool:
            verdicts = list(zip(self.samples, pool.map(fails, self.samples), strict=True))
        self.samples = [sample for sample, failed in verdicts if not failed]
        return [path for (path, _), failed in verdicts if failed]


def _visible(names: list[str]) -> list[str]:
    return sorted(name for name in names if not name.startswith(".") and name != "__MACOSX")


def _files(folder: Path) -> Iterator[str]:
    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: {error.strerror}")

    for parent, folders, files in os.walk(folder, onerror=refuse, followlinks=True):
        folders[:] = _visible(folders)
        yield from (os.path.join(parent, name) for name in _visible(files))
