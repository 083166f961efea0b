"""Cut mosaics of CIFAR-100, {train,test}/CLASS.jpg with 32 × 32 tiles, into image folders.

python -m benchmarks.cifar_images MOSAICS data/cifar100-images
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from itertools import islice, product, repeat
from pathlib import Path

from PIL import Image

TILE = 32


def cut(mosaic: Path, out: Path, most: int | None = None) -> None:
    """Write the first `most` tiles to out/SPLIT/CLASS/, losslessly."""
    folder = out / mosaic.parent.name / mosaic.stem
    folder.mkdir(parents=True, exist_ok=True)
    with Image.open(mosaic) as image:
        corners = product(range(0, image.height, TILE), range(0, image.width, TILE))
        for i, (top, left) in enumerate(islice(corners, most)):
            tile = image.crop((left, top, left + TILE, top + TILE))
            tile.save(folder / f"{i:03}.png", compress_level=0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mosaics", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--per-class", type=int, help="by default, all")
    given = parser.parse_args()
    mosaics = sorted(given.mosaics.glob("*/*.jpg"))
    if not mosaics:
        parser.error(f"{given.mosaics} has no train/CLASS.jpg or test/CLASS.jpg")
    with ProcessPoolExecutor() as pool:
        list(pool.map(cut, mosaics, repeat(given.out), repeat(given.per_class)))
