"""Each command and function as users call it, start-up included."""

import sys
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.common import ONLY_PER_CLASS, PMG, many_classes, process, show


def study(folder, models, seeds, count, n, p):
    """Seconds for each stage of a study of this size."""
    folder.mkdir()
    for i, (model, seed) in enumerate(np.ndindex(models, seeds)):
        x, labels, predictions = many_classes(n, p, count, i)
        np.savez(folder / f"m{model}_{seed}", embeddings=x, labels=labels, predictions=predictions)
    files, store, out = sorted(folder.iterdir()), folder / "s", folder / "r"
    commands = {
        "import": ["import", *files, "--pattern", "{model}_{seed}.npz", "--store", store],
        "run, no purity": [
            "run",
            store,
            "--out",
            folder / "p",
            "--cluster",
            "local",
            *ONLY_PER_CLASS,
        ],
        "run": ["run", store, "--out", out, "--cluster", "local"],
        "run again": ["run", store, "--out", out],
        "export": ["export", out, "-o", folder / "m.csv"],
        "statistics": ["export", out, "--table", "correlations"],
        "report": ["report", out, "-o", folder / "r.html"],
    }
    row = {"models × seeds × classes": f"{models} × {seeds} × {count}", "class": f"{n} × {p}"}
    row |= {name: process([*PMG, *words])[0] for name, words in commands.items()}
    return row | {"report MB": (folder / "r.html").stat().st_size / 1e6}


def interfaces(quick):
    def python(script, **environment):
        start = "import pmg_dask as pmg, numpy as np; x = np.random.rand(10_000, 512);"
        return process([sys.executable, "-c", start + script], **environment)[0]

    with tempfile.TemporaryDirectory() as name:
        folder, cold = Path(name), {"NUMBA_CACHE_DIR": f"{name}/cache"}
        times = {
            "pmg --help": min(process([*PMG, "--help"])[0] for _ in range(3)),
            "measure, 500 × 512, compiling the kernels": python("pmg.measure(x[:500])", **cold),
            "measure, 500 × 512": python("pmg.measure(x[:500])", **cold),
            "diagram, 500 × 512": python("pmg.diagram(x[:500])", **cold),
            "analyze, 100 classes of 100 × 512": python("pmg.analyze(x, np.arange(10_000) % 100)"),
            "pmg demo": process([*PMG, "demo", "--out", folder / "demo"])[0],
        }
        show("Seconds in a new process", [{"call": k, "seconds": v} for k, v in times.items()])
        sizes = [(3, 3, 100, 100, 512)]
        if not quick:
            sizes += [(1, 1, 1000, 100, 512), (7, 10, 100, 40, 16), (7, 10, 1000, 40, 16)]
        show("Seconds for each command", [study(folder / f"s{i}", *s) for i, s in enumerate(sizes)])
