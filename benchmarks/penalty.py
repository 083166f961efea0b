"""What geometric regularisation does to accuracy: trains a study, measures it, and reports.

python -m benchmarks.penalty deploy/studies/penalty.toml --out penalty

The study's first model is the control. Each row is the mean ± standard deviation over seeds.
"""

import argparse
import time
from pathlib import Path

import pandas as pd
import xarray as xr

import pmg_dask as pmg
from pmg_dask.training import train


def by_seed(results):
    accuracy = 100 * results["accuracy"].sel(split="test")
    columns = {
        "accuracy": accuracy.mean("label"),
        "worst class": accuracy.min("label"),
        "accuracy sd": accuracy.std("label"),
    }
    for split in "train", "test":
        tle = results["tle"].sel(split=split)
        columns |= {f"{split} tle": tle.mean("label"), f"{split} tle sd": tle.std("label")}
    for name in "curvature", "paper_curvature":
        columns[f"train {name}"] = results[name].sel(split="train").mean("label")
    columns = {name: column.drop_vars("split") for name, column in columns.items()}
    return xr.Dataset(columns).to_dataframe()[list(columns)]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("study", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    parser.add_argument("--workers", type=int, help="trainings at a time")
    given = parser.parse_args()

    start = time.perf_counter()
    trainings = train(given.study, given.out / "store.zarr", workers=given.workers)
    trained = time.perf_counter()
    results = pmg.sweep(given.out / "store.zarr", given.out / "results")
    pmg.write_report(results, given.out / "report.html")
    print(f"Training took {trained - start:.0f} s, the rest {time.perf_counter() - trained:.0f} s.")

    table = by_seed(results)
    table.to_csv(given.out / "by-seed.csv")
    groups = table.groupby("model")
    summary = groups.mean().map("{:.3f}".format) + " ± " + groups.std().map("{:.3f}".format)
    with pd.option_context("display.width", 200):
        print(summary.loc[trainings["model"].unique()].T.to_string())
