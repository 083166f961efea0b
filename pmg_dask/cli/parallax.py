"""Topological parallax."""

from __future__ import annotations

import json
import sys
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

from pmg_dask.cli.app import (
    Dashboard,
    app,
    option,
    say,
)
from pmg_dask.errors import InputError


@app.command()
def parallax(
    data: Annotated[str, Argument(metavar="DATA", help="A file of samples; with --out, a store.")],
    model: Annotated[
        str, Option(help="FILE.py:NAME, MODULE:NAME, a linear head's .npz, or a pickle.")
    ],
    weights: Annotated[str | None, option("A file to pass to the model's factory.")] = None,
    unpickle: Annotated[bool, option("Trust a pickled model to run code.", "--unpickle")] = False,
    label: Annotated[str | None, option("The class to check.", "--class")] = None,
    embeddings: Annotated[str | None, option("The key or columns that hold the data.")] = None,
    labels: Annotated[str | None, option("The key or column that holds the classes.")] = None,
    threshold: Annotated[
        float | None, option("Accept from this probability up. By default, where the class leads.")
    ] = None,
    device: Annotated[str | None, option("Where a torch module runs, such as cuda.")] = None,
    cutoff: Annotated[float | None, option("The largest edge radius. By default, none.")] = None,
    landmarks: Annotated[str | None, option("The most points, or all. By default, 500.")] = None,
    max_dim: Annotated[int | None, option("0, 1 or 2 (the default).")] = None,
    samples: Annotated[int | None, option("Queries along each edge. By default, 63.")] = None,
    path: Annotated[str | None, option("inflexible (the default), or diagonal as well.")] = None,
    tau: Annotated[float | None, option("How long a feature is. By default, 0.1.")] = None,
    random_seed: Annotated[int | None, option("For landmarks and rays. By default, 0.")] = None,
    batch_size: Annotated[int | None, option("The most points in one call of the model.")] = None,
    memory_gib: Annotated[float | None, option("By default, the memory that is free.")] = None,
    kappa: Annotated[
        float | None, option("Check again with each point moved this far.", "--stability")
    ] = None,
    report: Annotated[Path | None, option("Write an HTML report.", "-o", "--report")] = None,
    pairs: Annotated[Path | None, option("Write the edges that leave the model, as CSV.")] = None,
    as_json: Annotated[bool, option("Print JSON, with the diagrams.", "--json")] = False,
    out: Annotated[str | None, option("Sweep a store, and keep the results here.")] = None,
    models: Annotated[str | None, option("Sweep only these, separated by commas.")] = None,
    seeds: Annotated[str | None, option("Sweep only these, separated by commas.")] = None,
    classes: Annotated[str | None, option("Sweep only these, separated by commas.")] = None,
    measures: Annotated[str | None, option("Other measures to sweep, such as default.")] = None,
    config: Annotated[Path | None, option("The sweep's TOML file, as for `pmg run`.")] = None,
    cluster: Annotated[str | None, option("Where to sweep, as for `pmg run`.")] = None,
    workers: Annotated[int | None, option("CPU workers to start on this machine.")] = None,
    dashboard: Dashboard = None,
    dry_run: Annotated[bool, option("Show the sweep's plan only.", "--dry-run")] = False,
) -> None:
    """Check whether a model's region has the clusters and holes of its data."""
    source: dict[str, Any] = dict(model=model, weights=weights, unpickle=unpickle)
    given = dict(
        threshold=threshold,
        cutoff=cutoff,
        landmarks=landmarks,
        max_dim=max_dim,
        samples=samples,
        path=path,
        tau=tau,
        random_seed=random_seed,
        batch_size=batch_size,
        memory_gib=memory_gib,
    )
    settings: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    chosen = dict(models=models, seeds=seeds, classes=classes, measures=measures, config=config)
    where = dict(cluster=cluster, workers=workers, dashboard=dashboard)
    keys = dict(embeddings=embeddings, labels=labels)
    if out is None:
        _refuse(chosen | where | {"dry-run": dry_run or None}, "is for a sweep: add --out RESULTS")
        if Path(data).is_dir() or "://" in data:
            raise InputError(f"{data} is not a file: to sweep a store, add --out RESULTS")
        settings["device"] = device
        _one(Path(data), keys, source, label, settings, kappa, report, pairs, as_json)
    else:
        alone = {"class": label, "device": device, "stability": kappa, "report": report}
        _refuse(keys | alone, "is for one dataset, and --out is for a sweep")
        overrides = where | {"select": dict(model=models, seed=seeds, label=classes)}
        _sweep(data, out, source | settings, measures, config, overrides, dry_run, pairs, as_json)


def _refuse(options: dict[str, Any], why: str) -> None:
    for name, value in options.items():
        if value is not None:
            raise InputError(f"--{name} {why}")


def _one(
    file: Path,
    keys: dict[str, Any],
    named: dict[str, Any],
    label: str | None,
    settings: dict[str, Any],
    kappa: float | None,
    report: Path | None,
    pairs: Path | None,
    as_json: bool,
) -> None:
    from contextlib import redirect_stdout
    from dataclasses import replace

    from pmg_dask.importing.roles import Hints
    from pmg_dask.parallax import match, stability, survey
    from pmg_dask.parallax.adapters.loading import Source
    from pmg_dask.parallax.samples import read_sample

    source = Source.parse(named)
    place = {} if label is None else {"label": label}
    inputs = {each.resolve() for each in [file, *source.files(place)]}
    for output in filter(None, [report, pairs]):
        if output.resolve() in inputs or output.is_dir():
            raise InputError(f"{output} is an input or a folder: write to another file")
        output.parent.mkdir(parents=True, exist_ok=True)
    x, rows, class_names = read_sample(file, label, Hints(**keys))
    with redirect_stdout(sys.stderr):  # the user's code may print
        loaded = source.load(place)
        settings |= loaded.arguments(label, class_names)
        moved = None if kappa is None else stability(x, loaded.model, kappa, **settings)
        result = moved.baseline if moved else match(survey(x, loaded.model, **settings))
    result = replace(result, survey=result.survey.renumbered(rows))

    if as_json:
        stable = {"stable": moved.stable, "stability": repr(moved)} if moved else {}
        print(json.dumps(result.to_dict() | stable))
    else:
        print(*filter(None, [result, moved]), sep="\n")
    if pairs:
        result.leaving().to_csv(pairs, index=False)
        say(f"Pairs: {pairs}")
    if report:
        from pmg_dask.report.parallax import write_report

        subject = f"{file.name}{'' if label is None else f', class {label}'}"
        write_report(result, report, f"{subject}, against {Path(source.model).name}", moved)
        say(f"Report: {report}")


def _sweep(
    store: str,
    out: str,
    arguments: dict[str, Any],
    measures: str | None,
    config: Path | None,
    overrides: dict[str, Any],
    dry_run: bool,
    pairs: Path | None,
    as_json: bool,
) -> None:
    import pandas as pd

    from pmg_dask.analysis import tables
    from pmg_dask.parallax import sweep_step
    from pmg_dask.parallax.result import LINEAR
    from pmg_dask.parallax.step import verdicts
    from pmg_dask.pipeline import sweep
    from pmg_dask.pipeline.settings import SweepSettings
    from pmg_dask.report import terminal
    from pmg_dask.results.folder import Results

    step = sweep_step(**arguments)
    names = ",".join([measures or "", *step.measures])
    settings = SweepSettings.load(config, overrides | {"measures": names})
    if dry_run:
        plan, scripts = sweep.preview(store, out, settings, submit=False, own=[step])
        print(plan, file=sys.stderr if scripts else sys.stdout)
        print(scripts, end="")
        return
    dataset = sweep.run(store, out, settings, own=[step])
    failed = terminal.problems(dataset, "failed")
    say("\n".join([terminal.counts(dataset), *terminal.problems(dataset, "undefined"), *failed]))

    results = Results(out)
    done = results.plan()
    leaving, linear = [], 0
    for row, (raw,) in sorted(results.raws(done, done.recipe.steps[step.name])):
        cell = done.cells[row]
        place = done.runs[cell.run].axes | {"label": cell.label}
        leaving += [place | pair for pair in raw.get("details", {}).get("pairs", [])]
        linear += raw.get("linear", False)
        if as_json:
            print(json.dumps(place | raw.get("details", raw)))
    if not as_json:
        print("Classes by verdict", verdicts(dataset).to_string(index=False), sep="\n")
    if linear:
        say(f"In {linear:,} cells: {LINEAR}")
    if pairs:
        columns = [*dataset["status"].dims, "row_a", "row_b", "radius", "fraction"]
        pairs.parent.mkdir(parents=True, exist_ok=True)
        pairs.write_bytes(tables.to_csv(pd.DataFrame(leaving, columns=columns)))
        say(f"Pairs: {pairs}")
    if failed:
        raise Exit(1)
