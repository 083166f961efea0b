"""Each command and function as users call it, start-up included."""

import sys
import tempfile
from pathlib import Path

import numpy as np

import pmg_dask as pmg
from benchmarks import peers
from benchmarks.common import ONLY_PER_CLASS, PER_CLASS, PMG, many_classes, process, show, timed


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


def small(quick):
    """Classes like those of ImageNet's validation set, on one core."""
    count = 100 if quick else 1000
    x, labels, predictions = many_classes(50, 2048, count, 0)
    clouds = np.split(x, count)
    pmg.analyze(x[:500], labels[:500])
    stack, expected = timed(lambda: [peers.best_stack(each) for each in clouds], patience=0)
    seconds, found = timed(lambda: [pmg.measure(each) for each in clouds])
    assert all(map(peers.same_measures, found, expected, strict=True))
    times = {"measure": seconds}
    times["analyze"] = timed(lambda: pmg.analyze(x, labels, predictions, measures=PER_CLASS))[0]
    with tempfile.TemporaryDirectory() as name:
        pmg.add_run(f"{name}/s", x, labels, predictions)
        words = [*PMG, "run", f"{name}/s", "--workers", 1, "--out"]
        times["pmg run"] = process([*words, f"{name}/a", *ONLY_PER_CLASS])[0]
        times["pmg run, with purity"] = process([*words, f"{name}/b"])[0]
    rows = [{"by": key, "seconds": each, "× stack": stack / each} for key, each in times.items()]
    show(f"{count:,} classes of 50 × 2,048", rows)
