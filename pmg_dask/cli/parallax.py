"""Topological parallax."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from pmg_dask.cli.app import app, option, say
from pmg_dask.errors import InputError

if TYPE_CHECKING:
    from pmg_dask.parallax.loading import Source


@app.command()
def parallax(
    data: Annotated[
        str, Argument(metavar="DATA", help="An .npy, .npz or .csv file; with --out, a store.")
    ],
    model: Annotated[
        str, Option(help="FILE.py:NAME, MODULE:NAME, a linear head's .npz, or a pickle.")
    ],
    weights: Annotated[str | None, option("A file to pass to the model's factory.")] = None,
    unpickle: Annotated[bool, option("Trust a pickled model to run code.", "--unpickle")] = False,
    label: Annotated[str | None, option("The class to check.", "--class")] = None,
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
) -> None:
    """Check whether a model's region has the clusters and holes of its data."""
    from pmg_dask.parallax.loading import Source

    source = Source.parse(dict(model=model, weights=weights, unpickle=unpickle))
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
    settings = {name: value for name, value in given.items() if value is not None}
    _one(Path(data), source, label, settings | {"device": device}, kappa, report, pairs, as_json)


def _one(
    file: Path,
    source: Source,
    label: str | None,
    settings: dict[str, Any],
    kappa: float | None,
    report: Path | None,
    pairs: Path | None,
    as_json: bool,
) -> None:
    import json
    import sys
    from contextlib import redirect_stdout
    from dataclasses import replace

    from pmg_dask.parallax import match, stability, survey
    from pmg_dask.parallax.loading import read_sample

    place = {} if label is None else {"label": label}
    inputs = {each.resolve() for each in [file, *source.files(place)]}
    for output in filter(None, [report, pairs]):
        if output.resolve() in inputs or output.is_dir():
            raise InputError(f"{output} is an input or a folder: write to another file")
        output.parent.mkdir(parents=True, exist_ok=True)
    x, rows, class_names = read_sample(file, label)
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
