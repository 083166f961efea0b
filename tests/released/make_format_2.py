"""Write ../format-2.zip: a store, its results and tables, and the programs of the manual.

Run it in an empty folder, with a checkout of commit d67a083 installed in editable mode.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

import pmg_dask as pmg

Path("mine.py").write_text("def width(x):\n    return x[:, 0].max() - x[:, 0].min()\n")
names = ["ant", "bee", "cat", "dog", "eel", "fox: a; b"]
centres = np.eye(6, 12) * np.array([2, 2, 9, 9, 9, 9])[:, None]
for model in "scored", "plain":
    for seed in range(2):
        rng = np.random.default_rng(seed)
        for split, sizes in ("train", [45] * 6), ("test", [25] * 5 + [3]):
            labels = np.random.default_rng(0).permutation(np.repeat(np.arange(6), sizes))
            x = centres[labels] + rng.normal(size=(len(labels), 12))
            if split == "train":
                own = np.flatnonzero(labels == 2)
                x[own[1]], x[own[2]] = x[own[0]], x[own[3]] + 0.03  # a duplicate, and a near one
                x[own[4]] *= 50  # a wild row
                x[own[5], 11] += 11  # an outlier
                x[own[6]] = centres[3] + rng.normal(size=12)  # a wrong label
                leaked = x[labels == 4][0]
            else:
                x[np.flatnonzero(labels == 4)[0]] = leaked
            logits = x @ centres.T - (centres**2).sum(axis=1) / 2
            given = {"predictions": logits.argmax(axis=1)}
            if model == "scored":
                given = {"predictions": logits, "ids": [f"{split}/{i}" for i in range(len(x))]}
            axes = {"model": model, "seed": seed, "split": split}
            pmg.add_run("store.zarr", x.astype("f2"), labels, class_names=names, **given, **axes)


def command(line):
    return subprocess.check_output([sys.executable, "-m", "pmg_dask", *line.split()])


command("run store.zarr --out results --measures default,mine.py:width,few_shot_snr")
command("run store.zarr --out geometry --measures tle --models plain --intervals --sensitivity")
for table in "measures", "classes", "confusions", "rows", "verdicts", "diagrams":
    command(f"export results --table {table} -o results-{table}.csv")
for table in "measures", "rows", "sensitivity":
    command(f"export geometry --table {table} -o geometry-{table}.csv")
command("export results -o results.nc")
command("balance results --models scored -o offsets.csv")
for page in "README", "docs/python":
    text = (Path(pmg.__file__).parents[1] / f"{page}.md").read_text("utf-8")
    blocks = re.findall("```python\n(.*?)```", text, re.DOTALL)
    Path(f"{Path(page).name}.program").write_text("\n".join(blocks), "utf-8")
shutil.rmtree("__pycache__", ignore_errors=True)
shutil.make_archive("../format-2", "zip")
