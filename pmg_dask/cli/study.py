"""From embeddings to the report."""

from __future__ import annotations

import sys
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from pmg_dask.cli.app import app, option, say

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
    _conclude(dataset)
    report(str(out / "results"), out / "report.html")


@app.command("import")
def import_(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="One .npz file per run.")],
    store: Annotated[str, Option(help="A path or URL. It is made if need be.")],
    pattern: Annotated[
        str | None, option("Read axes off each name, as in '{model}_{seed}_{split}.npz'.")
    ] = None,
    model: Annotated[str | None, option("By default, the file's name.")] = None,
    seed: Annotated[str | None, option("By default, 0.")] = None,
    split: Annotated[str | None, option("Such as train or test.")] = None,
    dataset: Annotated[str | None, option("Such as cifar100.")] = None,
    layer: Annotated[str | None, option("The layer that gave the embeddings.")] = None,
    epoch: Annotated[str | None, option("The epoch after which they were taken.")] = None,
    replace: Annotated[bool, option("Replace runs that have other data.", "--replace")] = False,
) -> None:
    """Add embeddings to a store."""
    from pmg_dask.ingest import import_files
    from pmg_dask.runs import describe

    axes = dict(dataset=dataset, model=model, seed=seed, split=split, layer=layer, epoch=epoch)
    for file, place, changed in import_files(files, store, pattern, axes, replace):
        say(f"{file}: {'imported as' if changed else 'already stored as'} {describe(place)}")


@app.command()
def run(
    store: Annotated[str, Argument(metavar="STORE", help="The --store of `pmg import`.")],
    out: Annotated[str, Option(help="A path or URL for the results.")],
    config: Annotated[Path | None, option("A TOML file of settings. Options override it.")] = None,
    measures: Annotated[str | None, option("Such as tle,holes. By default, the usual 14.")] = None,
    sample_size: Annotated[
        str | None, option("Points per class: equal (the default), all, or a number.")
    ] = None,
    models: Annotated[str | None, option("Only these, separated by commas.")] = None,
    seeds: Annotated[str | None, option("Only these, separated by commas.")] = None,
    classes: Annotated[str | None, option("Only these, separated by commas.")] = None,
    cluster: Annotated[
        str | None,
        option("local, cuda, slurm, kubernetes, an address or a scheduler file. By default, here."),
    ] = None,
    workers: Annotated[int | None, option("CPU workers to start on this machine.")] = None,
    dashboard: Annotated[str | None, option("HOST:PORT. By default, 127.0.0.1:8787.")] = None,
    submit: Annotated[bool, option("Run the driver as a job too, and return.", "--submit")] = False,
    dry_run: Annotated[bool, option("Show the plan, and start nothing.", "--dry-run")] = False,
) -> None:
    """Measure what is missing, and print the correlations."""
    from pmg_dask import sweeps
    from pmg_dask.sweepfile import SweepSettings

    options = dict(measures=measures, sample_size=sample_size, cluster=cluster, workers=workers)
    select = dict(model=models, seed=seeds, label=classes)
    settings = SweepSettings.load(config, options | {"dashboard": dashboard, "select": select})
    if dry_run:
        plan, scripts = sweeps.preview(store, out, settings, submit)
        print(plan, file=sys.stderr if scripts else sys.stdout)
        print(scripts, end="")
    elif submit:
        print(sweeps.submit(store, out, settings))
    else:
        _conclude(sweeps.run(store, out, settings))


def _conclude(dataset: xr.Dataset) -> None:
    from pmg_dask import text

    failed = text.problems(dataset, "failed")
    notes = [text.counts(dataset), text.sampling(dataset), *text.problems(dataset, "undefined")]
    say("\n".join(filter(None, notes + failed)))
    print(text.correlations(dataset))
    if failed:
        raise typer.Exit(1)


@app.command()
def status(results: Results) -> None:
    """Count the cells that are done, undefined, pending and failed."""
    from pmg_dask import open_results, text

    dataset = open_results(results)
    print(text.status(dataset))
    if (dataset["status"] == "failed").any():
        raise typer.Exit(1)


class TableName(StrEnum):
    measures = "measures"
    correlations = "correlations"
    diagrams = "diagrams"


@app.command()
def export(
    results: Results,
    table: Annotated[TableName, Option(help="What to write.")] = TableName.measures,
    output: Annotated[Path | None, option("By default, standard output.", "-o", "--output")] = None,
) -> None:
    """Write a table as CSV."""
    from pmg_dask import export, open_diagrams

    if table == TableName.diagrams:
        frame = open_diagrams(results)
    elif table == TableName.correlations:
        frame = export.correlations_table(_open(results))
    else:
        frame = export.measures_table(_open(results))
    data = export.to_csv(frame).encode()
    if output:
        output.parent.mkdir(parents=True, exist_ok=True)
        output.write_bytes(data)
    else:
        sys.stdout.buffer.write(data)


@app.command()
def report(
    results: Results,
    output: Annotated[Path, Option("-o", "--output", help="The file.")] = Path("report.html"),
) -> None:
    """Write the report, one HTML file that works offline."""
    from pmg_dask import write_report

    write_report(_open(results), output)
    say(f"Report: {output}")


def _open(results: str) -> xr.Dataset:
    from pmg_dask import open_results, text

    dataset = open_results(results)
    if dataset["status"].isin(["pending", "failed"]).any():
        say(f"These results are incomplete. {text.counts(dataset)}")
    return dataset
