"""Which classes will fail, and how two models differ."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pmg_dask.cli.app import command, write
from pmg_dask.cli.options import SELECTING, option, setting
from pmg_dask.cli.sweep import Results, open_noting_gaps


@command
def classes(
    results: Results,
    models: Annotated[str | None, setting(SELECTING, "model")] = None,
    top: Annotated[int, Option(min=1, help="How many classes to show of each model.")] = 10,
) -> None:
    """List the weakest classes, with each one's rival and reason."""
    from pmg_dask._base.validation import split_names, unknown
    from pmg_dask.diagnosis.classes import diagnoses
    from pmg_dask.report import diagnosis

    dataset = open_noting_gaps(results)
    if models:
        known = dataset["model"].values.tolist()
        for name in (names := list(dict.fromkeys(split_names(models)))):
            if name not in known:
                raise unknown("model", name, known)
        dataset = dataset.sel(model=names)
    print(diagnosis.classes(diagnoses(dataset), top))


@command
def compare(
    results: Results,
    a: Annotated[
        str, Argument(metavar="A", help="A model, layer or epoch, or such as model=vit,epoch=10.")
    ],
    b: Annotated[str, Argument(metavar="B", help="Another. Differences are B − A.")],
    output: Annotated[Path | None, option("A CSV file for the table.", "-o", "--output")] = None,
    by_class: Annotated[
        Path | None, option("A CSV file for each class's change in accuracy.")
    ] = None,
) -> None:
    """Compare two models, layers or epochs, class by class."""
    import pandas as pd

    from pmg_dask.analysis import tables
    from pmg_dask.diagnosis.changes import accuracy_changes
    from pmg_dask.pipeline.comparing import compared
    from pmg_dask.report.comparison import comparison
    from pmg_dask.results.folder import ResultsFolder

    dataset = open_noting_gaps(results)
    pairs = compared(dataset, a, b, ResultsFolder(results))
    changes = [accuracy_changes(dataset, each) for each in pairs]
    print("\n\n".join(map(comparison, pairs, changes, strict=True)))
    if by_class:
        write(by_class, tables.to_csv(pd.concat(changes)))
    if output:
        write(output, tables.to_csv(pd.concat(each.table() for each in pairs)))
