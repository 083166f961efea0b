"""From embeddings to the report."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from pmg_dask.cli.app import command, say, write
from pmg_dask.cli.options import (
    MEASURING,
    Cells,
    DryRun,
    Group,
    Pattern,
    Where,
    option,
    setting,
)

if TYPE_CHECKING:
    import xarray as xr

Results = Annotated[str, Argument(metavar="RESULTS", help="The --out of `pmg run`.")]
Controls = Annotated[
    str | None,
    option(
        "The measures that a partial r holds fixed, separated by commas. By default, the baselines."
    ),
]


@command
def demo(
    out: Annotated[Path, Option(help="The folder to write to.")] = Path("pmg-demo"),
) -> None:
    """Train small networks on bundled digits, sweep, and report."""
    from pmg_dask import digits, sweep

    for model, seed, accuracy in digits.train(out / "store.zarr", training_split=True):
        say(f"Trained {model}, seed {seed}: {accuracy:.1%} of held-out digits right")
    dataset = sweep(out / "store.zarr", out / "results", cluster="local")
    report(str(out / "results"), out / "report.html")
    _conclude(dataset, str(out / "results"))


@dataclass(frozen=True)
class Measuring(Group):
    """What to measure, and how."""

    measures: Annotated[str | None, setting(MEASURING, "measures")] = None
    sample_size: Annotated[str | None, setting(MEASURING, "sample_size")] = None
    k: Annotated[str | None, setting(MEASURING, "k", "--k")] = None
    normalize: Annotated[bool, setting(MEASURING, "normalize", "--normalize")] = False
    null_cloud: Annotated[bool, setting(MEASURING, "null_cloud", "--null-cloud")] = False
    neighbour_rows: Annotated[str | None, setting(MEASURING, "neighbour_rows")] = None
    intervals: Annotated[bool, setting(MEASURING, "intervals", "--intervals")] = False
    sensitivity: Annotated[bool, setting(MEASURING, "sensitivity", "--sensitivity")] = False


@command
def run(
    sources: Annotated[
        list[str],
        Argument(
            metavar="STORE | FILE...", help="The --store of `pmg import`, or files to import."
        ),
    ],
    out: Annotated[str, Option(help="A path or URL for the results.")],
    measuring: Measuring,
    cells: Cells,
    where: Where,
    config: Annotated[Path | None, option("A TOML file of settings. Options override it.")] = None,
    submit: Annotated[
        bool, option("Queue the whole sweep as a job, and return at once.", "--submit")
    ] = False,
    dry_run: DryRun = False,
    pattern: Pattern = None,
    full: Annotated[bool, option("Print every correlation and finding.", "--full")] = False,
) -> None:
    """Measure what is missing, and name the weakest classes."""
    from pmg_dask.errors import InputError
    from pmg_dask.pipeline import from_files, sweep
    from pmg_dask.pipeline.settings import SweepSettings

    settings = SweepSettings.load(config, measuring.given() | cells.as_settings() | where.given())
    store, only = sources[0], None
    if from_files.are_files(sources):
        if submit:
            raise InputError("--submit needs a store: make one from the files with `pmg import`")
        store, only = from_files.import_beside(sources, out, pattern, dry_run, say)
        if dry_run:
            return
    elif pattern:
        raise InputError("--pattern reads the names of files, and this is a store")
    if dry_run:
        show_plan(*sweep.preview(store, out, settings, None, submit))
    elif submit:
        print(sweep.submit(store, out, settings))
    else:
        _conclude(sweep.run(store, out, settings, only=only), out, full)


def show_plan(plan: str, scripts: str) -> None:
    """Job scripts or manifests have standard output to themselves, so that they can be piped."""
    print(plan, file=sys.stderr if scripts else sys.stdout)
    print(scripts, end="")


@contextmanager
def report_cells(dataset: xr.Dataset, most: int = 10) -> Iterator[None]:
    """Say how the cells ended. If any failed, exit with 1 once the block has printed the rest."""
    from pmg_dask.report import terminal

    failed = terminal.problems(dataset, "failed")
    notes = [
        terminal.counts(dataset),
        terminal.sampling(dataset),
        *terminal.odd_cells(dataset, most),
    ]
    notes += terminal.problems(dataset, "undefined", most) + failed
    if "traceback" in dataset.attrs:
        notes.append("`pmg status` shows where the first failure was raised.")
    say("\n".join(filter(None, notes)))
    yield
    if failed:
        raise typer.Exit(1)


def _conclude(dataset: xr.Dataset, results: str, full: bool = False) -> None:
    from pmg_dask.report import summary, terminal

    with report_cells(dataset, most=10 if full else 2):
        print(terminal.conclusions(dataset) if full else summary.summary(dataset, results))


@command
def status(results: Results) -> None:
    """Count the cells that are done, undefined, pending and failed."""
    from pmg_dask import open_results
    from pmg_dask.report import terminal
    from pmg_dask.results.dataset import statuses

    dataset = open_results(results)
    print(terminal.status(dataset))
    if statuses(dataset)["failed"]:
        raise typer.Exit(1)


class TableName(StrEnum):
    measures = "measures"
    correlations = "correlations"
    pooled = "pooled"
    verdicts = "verdicts"
    classes = "classes"
    confusions = "confusions"
    bands = "bands"
    rows = "rows"
    label_noise = "label_noise"
    rivals = "rivals"
    reasons = "reasons"
    sensitivity = "sensitivity"
    diagrams = "diagrams"


class FigureFormat(StrEnum):
    pdf = "pdf"
    svg = "svg"
    png = "png"


@command
def export(
    results: Results,
    table: Annotated[TableName, Option(help="What to write.")] = TableName.measures,
    output: Annotated[
        Path | None,
        option(
            "A .csv, .parquet, .tex or .nc file. By default, standard output.", "-o", "--output"
        ),
    ] = None,
    controls: Controls = None,
) -> None:
    """Write a table as CSV, Parquet, LaTeX or NetCDF."""
    import pmg_dask as pmg
    from pmg_dask._base.validation import unknown
    from pmg_dask.analysis import tables

    suffix = (output and output.suffix.lower()) or ".csv"
    if suffix not in tables.WRITERS:
        raise unknown("file ending", suffix, tables.WRITERS)
    dataset = open_noting_gaps(results)
    if suffix == ".nc" and table == "measures":  # this and the next keep their axes
        data = tables.to_netcdf(dataset)
    elif suffix == ".nc" and table == "correlations":
        data = tables.to_netcdf(pmg.correlate(dataset, controls=controls))
    else:
        frame = pmg.table(results if table == "diagrams" else dataset, table, controls=controls)
        data = tables.WRITERS[suffix](frame)
    write(output, data)


@command
def report(
    results: Results,
    output: Annotated[Path, Option("-o", "--output", help="The page to write.")] = Path(
        "report.html"
    ),
    figures: Annotated[Path | None, option("A folder to write each figure to as well.")] = None,
    format: Annotated[FigureFormat, Option(help="The format of those figures.")] = FigureFormat.pdf,
    controls: Controls = None,
    images: Annotated[
        Path | None,
        option("Show the rows to look at, from the folder that their ids are paths in."),
    ] = None,
    texts: Annotated[
        str | None, option("Show them from a table or FILE:COLUMN, such as '{split}.csv'.")
    ] = None,
    store: Annotated[str | None, option("The sweep's store, if it has moved since.")] = None,
) -> None:
    """Write the report, one HTML file that works offline."""
    from pmg_dask import save_figures, write_report

    open_noting_gaps(results)
    write_report(results, output, controls=controls, store=store, images=images, texts=texts)
    say(f"Report: {output}")
    if figures:
        save_figures(results, figures, format, controls=controls, store=store)
        say(f"Figures: {figures}")


def open_noting_gaps(results: str) -> xr.Dataset:
    from pmg_dask import open_results
    from pmg_dask.report import terminal
    from pmg_dask.results.dataset import is_complete

    dataset = open_results(results)
    if not is_complete(dataset):
        say(f"These results are incomplete. {terminal.counts(dataset)}")
    return dataset
