"""`pmg parallax`: one file against a model, or with --out, every class of a store."""

from __future__ import annotations

import json
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from pmg_dask.cli.app import command, say, write
from pmg_dask.cli.options import Cells, Group, Where, option, setting
from pmg_dask.cli.sweep import report_cells, show_plan
from pmg_dask.errors import InputError

_CHECK = "pmg_dask.parallax.options:Options"


@dataclass(frozen=True)
class ModelOptions(Group):
    """The model."""

    model: Annotated[
        str, Option(help="FILE.py:NAME, MODULE:NAME, a linear head's .npz, or a pickle.")
    ]
    weights: Annotated[str | None, option("A file to pass to the model's factory.")] = None
    unpickle: Annotated[bool, option("Trust a pickled model to run code.", "--unpickle")] = False


@dataclass(frozen=True)
class CheckOptions(Group):
    """The check."""

    threshold: Annotated[
        float | None,
        option("Accept a point from this probability up. By default, where its class leads."),
    ] = None
    cutoff: Annotated[float | None, setting(_CHECK, "cutoff")] = None
    landmarks: Annotated[str | None, setting(_CHECK, "landmarks")] = None
    max_dim: Annotated[int | None, setting(_CHECK, "max_dim")] = None
    samples: Annotated[int | None, setting(_CHECK, "samples")] = None
    path: Annotated[str | None, setting(_CHECK, "path")] = None
    tau: Annotated[float | None, setting(_CHECK, "tau")] = None
    random_seed: Annotated[int | None, setting(_CHECK, "random_seed")] = None
    batch_size: Annotated[int | None, setting(_CHECK, "batch_size")] = None
    memory_gib: Annotated[float | None, setting(_CHECK, "memory_gib")] = None


@dataclass(frozen=True)
class Output(Group):
    """Output."""

    pairs: Annotated[Path | None, option("Write the edges that leave the model, as CSV.")] = None
    json: Annotated[bool, option("Print JSON, with the diagrams.", "--json")] = False


@dataclass(frozen=True)
class OneFile(Group):
    """For one file."""

    class_: Annotated[str | None, option("The class to check.", "--class")] = None
    embeddings: Annotated[str | None, option("The key or columns that hold the data.")] = None
    labels: Annotated[str | None, option("The key or column that holds the classes.")] = None
    device: Annotated[str | None, option("Where a torch module runs, such as cuda.")] = None
    stability: Annotated[
        float | None, option("Check five more times, with each point moved up to this far.")
    ] = None
    report: Annotated[Path | None, option("Write an HTML report.", "-o", "--report")] = None


@dataclass(frozen=True)
class WholeStore(Group):
    """For a store."""

    out: Annotated[str | None, option("Check every class, and keep the results here.")] = None
    measures: Annotated[str | None, option("Other measures to take too, such as default.")] = None
    config: Annotated[Path | None, option("A TOML file of settings, as for `pmg run`.")] = None
    dry_run: Annotated[bool, option("Show the plan, and start nothing.", "--dry-run")] = False


@command
def parallax(
    data: Annotated[str, Argument(metavar="DATA", help="A file of samples; with --out, a store.")],
    model: ModelOptions,
    check: CheckOptions,
    output: Output,
    one_file: OneFile,
    store: WholeStore,
    cells: Cells,
    where: Where,
) -> None:
    """Check whether a model's region has the clusters and holes of its data."""
    if store.out:
        _refuse([one_file], "is for one dataset, and --out is for a sweep")
        _check_store(data, model, check, output, store, cells.as_settings() | where.given())
        return
    _refuse([store, cells, where], "is for a sweep: add --out RESULTS")
    if Path(data).is_dir() or "://" in data:
        raise InputError(f"{data} is not a file: to sweep a store, add --out RESULTS")
    _check_file(Path(data), model, check, output, one_file)


def _refuse(groups: list[Group], why: str) -> None:
    for group in groups:
        for name in group.given():
            raise InputError(f"--{name.strip('_').replace('_', '-')} {why}")


def _check_file(
    file: Path, model: ModelOptions, check: CheckOptions, output: Output, options: OneFile
) -> None:
    from contextlib import redirect_stdout
    from dataclasses import replace

    from pmg_dask.importing.roles import Hints
    from pmg_dask.parallax import match, stability, survey
    from pmg_dask.parallax.adapters.loading import ModelReference
    from pmg_dask.parallax.samples import read_sample

    reference, label = ModelReference.parse(vars(model)), options.class_
    axes = {} if label is None else {"label": label}
    inputs = {each.resolve() for each in [file, *reference.files(axes)]}
    for target in filter(None, [options.report, output.pairs]):
        if target.resolve() in inputs or target.is_dir():
            raise InputError(f"{target} is an input or a folder: write to another file")
        target.parent.mkdir(parents=True, exist_ok=True)
    x, rows, class_names = read_sample(
        file, label, Hints(options.embeddings, options.labels, order_features=False)
    )
    with redirect_stdout(sys.stderr):  # the user's code may print
        loaded = reference.load(axes)
        arguments = check.given() | loaded.arguments(label, class_names)
        arguments["device"] = options.device
        if options.stability is None:
            trials, result = None, match(survey(x, loaded.model, **arguments))
        else:
            trials = stability(x, loaded.model, options.stability, **arguments)
            result = trials.baseline
    result = replace(result, survey=result.survey.renumbered(rows))

    if output.json:
        stable = {"stable": trials.stable, "stability": repr(trials)} if trials else {}
        print(json.dumps(result.to_dict() | stable))
    else:
        print(*filter(None, [result, trials]), sep="\n")
    if output.pairs:
        result.leaving().to_csv(output.pairs, index=False)
        say(f"Pairs: {output.pairs}")
    if options.report:
        from pmg_dask.report.parallax import write_report

        subject = file.name if label is None else f"{file.name}, class {label}"
        write_report(result, options.report, f"{subject}, against {Path(model.model).name}", trials)
        say(f"Report: {options.report}")


def _check_store(
    store: str,
    model: ModelOptions,
    check: CheckOptions,
    output: Output,
    options: WholeStore,
    overrides: dict[str, Any],
) -> None:
    from pmg_dask._base.validation import split_names
    from pmg_dask.analysis.tables import to_csv
    from pmg_dask.parallax import sweep_step
    from pmg_dask.parallax.result import LINEAR
    from pmg_dask.pipeline import parallax_results, sweep
    from pmg_dask.pipeline.settings import SweepSettings

    measures: Any = [
        *split_names(options.measures or ""),
        sweep_step(**vars(model), **check.given()),
    ]
    settings, out = SweepSettings.load(options.config, overrides), str(options.out)
    if options.dry_run:
        show_plan(*sweep.preview(store, out, settings, measures, submit=False))
        return
    dataset = sweep.run(store, out, settings, measures)
    with report_cells(dataset):
        checks = parallax_results.saved_checks(out)
        if output.json:
            for each in checks:
                print(json.dumps(each.axes | each.details))
        else:
            table = parallax_results.verdicts(dataset).to_string(index=False)
            print("Classes by verdict", table, sep="\n")
        if linear := sum(each.linear for each in checks):
            say(f"In {linear:,} cells: {LINEAR}")
        if output.pairs:
            write(output.pairs, to_csv(parallax_results.leaving_pairs(dataset, checks)))
            say(f"Pairs: {output.pairs}")
