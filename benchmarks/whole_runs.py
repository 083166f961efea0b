"""The time and memory of what sees a whole run."""

import tempfile
from pathlib import Path

import numpy as np

import pmg_dask as pmg
from benchmarks.common import PMG, process, show, synthetic, timed
from benchmarks.studies import pairs


def neighbours(quick):
    import faiss

    rng, rows = np.random.default_rng(0), []
    runs = {name: train.x for name, (train, _) in pairs().items()}
    runs["like a ReLU layer"] = synthetic(50_000, 512)
    runs["noise"] = rng.standard_normal((50_000, 512), "f4")  # no axis is longer than another
    for name, x in runs.items():
        x = np.ascontiguousarray(x[::5] if quick else x, "f4")
        pmg.neighbours(x[:2000], 10)
        ours, (_, distances) = timed(pmg.neighbours, x, 10)
        theirs, (squared, _) = timed(faiss.knn, x, x, 11)
        np.testing.assert_allclose(distances**2, squared[:, 1:], atol=1e-4 * squared.max())
        shape = " × ".join(map(str, x.shape))
        rows.append(
            {"run": name, "size": shape, "s": ours, "faiss": theirs, "ratio": theirs / ours}
        )
    show("10 exact neighbours of every row, on one core", rows)


def growth(quick):
    """Ten times the rows are ten times the classes: the same ones, turned in other directions."""
    rows, rng = [], np.random.default_rng(0)
    splits = dict(zip(("train", "test"), pairs()["resnet"], strict=True))
    for times in (1,) if quick else (1, 10):
        turns = [np.linalg.qr(rng.normal(size=(128, 128)))[0].astype("f4") for _ in range(times)]
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            for split, (x, labels, logits) in splits.items():
                scores = np.full((times * len(x), times * 100), -20, "f2")
                for i in range(times):
                    scores[i * len(x) : (i + 1) * len(x), 100 * i : 100 * (i + 1)] = logits
                x = np.vstack([(x @ turn).astype("f2") for turn in turns])
                labels = np.concatenate([labels + 100 * i for i in range(times)])
                pmg.add_run(folder / "store", x, labels, scores, split=split)
            commands = {
                "run": ["run", folder / "store", "--out", folder / "results", "--cluster", "local"],
                "classes": ["classes", folder / "results"],
                "balance": ["balance", folder / "store", "--results", folder / "results"],
                "improve": ["improve", folder / "store"],
            }
            for command, words in commands.items():
                seconds, peak, _ = process([*PMG, *words])
                rows.append({"rows": 60_000 * times, "pmg": command, "s": seconds, "MB": peak})
    show("The default sweep of resnet's two splits; memory is the largest process's", rows)
