"""Write ../format-1.zip: a store, its results, and the programs of the manual.

Run it in an empty folder, with a checkout of commit 339b7f3 installed in editable mode.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

import pmg_dask as pmg

CODE = '''

def width(x):
    """Range of the first feature."""
    return x[:, 0].max() - x[:, 0].min()


def accepts(points):
    return (points**2).sum(1) > 0.3
'''
Path("mine.py").write_text(CODE)
rng = np.random.default_rng(0)
names = ["ant", "bee", "cat", "dog", "eel", "fox"]
for model, sizes in ("even", [40] * 6), ("uneven", [36, 40, 44, 48, 52, 3]):
    for seed in range(2):
        labels = rng.permutation(np.repeat(np.arange(6), sizes))
        x = rng.normal(size=(len(labels), 8)) * (np.arange(8) < 3 + labels[:, None])
        predictions = np.where(rng.random(len(labels)) < labels / 10, 0, labels)
        axes = {"model": model, "seed": seed, "split": "test", "layer": "pool"}
        pmg.add_run("store.zarr", x.astype("f2"), labels, predictions, class_names=names, **axes)


def command(line):
    subprocess.run([sys.executable, "-m", "pmg_dask", *line.split()], check=True)


command("run store.zarr --out results --measures default,mine.py:width --null-cloud --sensitivity")
command("run store.zarr --out even --models even")
command("parallax store.zarr --out parallax --model mine.py:accepts --models even --seeds 0")
for folder in "results", "parallax":
    command(f"export {folder} -o {folder}.csv")
command("export results --table diagrams -o diagrams.csv")
command("export results --table sensitivity -o sensitivity.csv")
for page in "README", "docs/python", "docs/parallax", "docs/extract", "docs/regularisation":
    text = (Path(pmg.__file__).parents[1] / f"{page}.md").read_text("utf-8")
    blocks = re.findall("```python\n(.*?)```", text, re.DOTALL)
    # These need a download, or the reader's own files.
    blocks = [code for code in blocks if "from_pretrained" not in code and "nets/" not in code]
    Path(f"{Path(page).name}.program").write_text("\n".join(blocks), "utf-8")
shutil.make_archive("../format-1", "zip")
