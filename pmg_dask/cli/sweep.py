"""From embeddings to the report."""

from __future__ import annotations

import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from pmg_dask.cli.app import (
    Cluster,
    Dashboard,
    DryRun,
    Only,
    app,
    option,
    say,
)

if TYPE_CHECKING:
    import xarray as xr

Results = Annotated[str, Argument(metavar="RESULTS", help="The --out of `pmg run`.")]


@app.command()
def demo(
    out: Annotated[Path, Option(help="The folder to write to.")] = Path("pmg-demo"),
) -> None:
    """Train small networks on bundled digits, sweep, and report."""
    from pmg_dask import digits, sweep

    for model, seed, accuracy in digits.train(out / "store.zarr"):
        say(f"Trained {model}, seed {seed}: {accuracy:.1%} of held-out digits right")
    dataset = sweep(out / "store.zarr", out / "results", cluster="local")
    conclude(dataset)
    report(str(out / "results"), out / "report.html")


@app.command()
def run(
    store: Annotated[str, Argument(metavar="STORE", help="The --store of `pmg import`.")],
    out: Annotated[str, Option(help="A path or URL for the results.")],
    config: Annotated[Path | None, option("A TOML file of settings. Options override it.")] = None,
    measures: Annotated[str | None, option("Such as tle,holes or default,my.py:mine.")] = None,
    sample_size: Annotated[
        str | None, option("Points per class: equal (the default), all, or a number.")
    ] = None,
    k: Annotated[str | None, option("Neighbours for dimension: 20, or auto.", "--k")] = None,
    normalize: Annotated[bool, option("Measure rows of length 1.", "--normalize")] = False,
    null_cloud: Annotated[bool, option("Measure a like Gaussian too.", "--null-cloud")] = False,
    sensitivity: Annotated[bool, option("Try other k, τ and sizes.", "--sensitivity")] = False,
    models: Only = None,
    seeds: Only = None,
    classes: Only = None,
    cluster: Cluster = None,
    workers: Annotated[int | None, option("CPU workers to start on this machine.")] = None,
    dashboard: Dashboard = None,
    submit: Annotated[bool, option("Run the driver as a job too, and return.", "--submit")] = False,
    dry_run: DryRun = False,
) -> None:
    """Measure what is missing, and print the correlations."""
    from pmg_dask.pipeline import sweep
    from pmg_dask.pipeline.settings import SweepSettings

    options = dict(measures=measures, sample_size=sample_size, cluster=cluster, workers=workers)
    select = dict(model=models, seed=seeds, label=classes)
    flags = dict(normalize=normalize, null_cloud=null_cloud, sensitivity=sensitivity)
    others = dict(k=k, dashboard=dashboard, select=select)
    settings = SweepSettings.load(config, options | others | {n: True for n in flags if flags[n]})
    if dry_run:
        plan, scripts = sweep.preview(store, out, settings, submit)
        print(plan, file=sys.stderr if scripts else sys.stdout)
        print(scripts, end="")
    elif submit:
        print(sweep.submit(store, out, settings))
    else:
        conclude(sweep.run(store, out, settings))


def conclude(dataset: xr.Dataset) -> None:
    from pmg_dask.report import terminal

    failed = terminal.problems(dataset, "failed")
    notes = [
        terminal.counts(dataset),
        terminal.sampling(dataset),
        *terminal.problems(dataset, "undefined"),
    ]
    say("\n".join(filter(None, notes + failed)))
    print(terminal.correlations(dataset))
    if failed:
        raise typer.Exit(1)


@app.command()
def status(results: Results) -> None:
    """Count the cells that are done, undefined, pending and failed."""
    from pmg_dask import open_results
    from pmg_dask.report import terminal

    dataset = open_results(results)
    print(terminal.status(dataset))
    if (dataset["status"] == "failed").any():
        raise typer.Exit(1)


class TableName(StrEnum):
    measures = "measures"
    correlations = "correlations"
    sensitivity = "sensitivity"
    diagrams = "diagrams"


class FigureFormat(StrEnum):
    pdf = "pdf"
    svg = "svg"
    png = "png"


@app.command()
def export(
    results: Results,
    table: Annotated[TableName, Option(help="What to write.")] = TableName.measures,
    output: Annotated[
        Path | None,
        option(
            "A .csv, .parquet, .tex or .nc file. By default, standard output.", "-o", "--output"
        ),
    ] = None,
) -> None:
    """Write a table as CSV, Parquet, LaTeX or NetCDF."""
    from pmg_dask import correlate, open_diagrams
    from pmg_dask._base.validation import unknown
    from pmg_dask.analysis import sensitivity, tables

    writers = {".csv": tables.to_csv, ".parquet": tables.to_parquet, ".tex": tables.to_latex}
    suffix = (output and output.suffix.lower()) or ".csv"
    if suffix not in (endings := [*writers, ".nc"]):
        raise unknown("file ending", suffix, endings)
    dataset = _open(results)
    frames = {
        "measures": tables.measures_table,
        "correlations": tables.correlations_table,
        "sensitivity": sensitivity.sensitivity_table,
        "diagrams": lambda _: open_diagrams(results),
    }
    if suffix != ".nc":
        data = writers[suffix](frames[table](dataset))
    elif table in ("measures", "correlations"):  # these keep their axes
        data = tables.to_netcdf(dataset if table == "measures" else correlate(dataset))
    else:
        data = tables.to_netcdf(tables.as_dataset(frames[table](dataset)))
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_bytes(data)
    else:
        sys.stdout.buffer.write(data)


@app.command()
def report(
    results: Results,
    output: Annotated[Path, Option("-o", "--output", help="The file.")] = Path("report.html"),
    figures: Annotated[Path | None, option("A folder to write each figure to as well.")] = None,
    format: Annotated[FigureFormat, Option(help="Of those figures.")] = FigureFormat.pdf,
) -> None:
    """Write the report, one HTML file that works offline."""
    from pmg_dask import save_figures, write_report

    dataset = _open(results)
    write_report(results, output)
    say(f"Report: {output}")
    if figures:
        save_figures(dataset, figures, format)
        say(f"Figures: {figures}")


def _open(results: str) -> xr.Dataset:
    from pmg_dask import open_results
    from pmg_dask.report import terminal

    dataset = open_results(results)
    if dataset["status"].isin(["pending", "failed"]).any():
        say(f"These results are incomplete. {terminal.counts(dataset)}")
    return dataset
