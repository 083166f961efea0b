"""Which classes will fail, how two models differ, and what helps."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from pmg_dask.cli.app import command, say, write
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


@command
def balance(
    store: Annotated[
        str, Argument(metavar="STORE", help="The --store of `pmg import`, or --out of `pmg run`.")
    ],
    budget: Annotated[
        float, Option(help="The most to give up of the classes' mean accuracy, in points.")
    ] = 1.0,
    output: Annotated[
        Path | None,
        option("A CSV file for the offsets. By default, standard output.", "-o", "--output"),
    ] = None,
    curve: Annotated[Path | None, option("A CSV file for the whole trade-off.")] = None,
    training_only: Annotated[
        bool, option("Use held-out labels only to judge the offsets.", "--training-only")
    ] = False,
    results: Annotated[
        str | None, option("The --out of `pmg run`, whose neighbours are then not found again.")
    ] = None,
    models: Annotated[str | None, setting(SELECTING, "model")] = None,
    seeds: Annotated[str | None, setting(SELECTING, "seed")] = None,
) -> None:
    """Find offsets for the logits that raise the weakest classes, and weights for training."""
    import pandas as pd

    from pmg_dask._base.axes import describe
    from pmg_dask.analysis import tables
    from pmg_dask.pipeline.balancing import balance_store
    from pmg_dask.plan.selection import Selection, selected_runs
    from pmg_dask.report import diagnosis
    from pmg_dask.results.folder import ResultsFolder
    from pmg_dask.store.embeddings import Store

    swept = ResultsFolder(results).tally("purity") if results else None
    only = None
    if own_store := ResultsFolder(store).store():
        swept = ResultsFolder(store).tally("purity")
        store, only = own_store, [run.axes for run in swept.runs]
    runs = selected_runs(Store(store), Selection.parse({"model": models, "seed": seeds}), only)
    offsets, curves = [], []
    for axes, result in balance_store(Store(store), runs, budget, not training_only, swept):
        say(diagnosis.balance(describe(axes), result, budget) + "\n")
        columns = {"column": range(len(result.outputs)), "label": result.outputs}
        offsets.append(
            pd.DataFrame(axes | columns | {"offset": result.offsets, "weight": result.weights})
        )
        curves.append(pd.DataFrame(axes | dict(result.curve.items())))
    write(output, tables.to_csv(pd.concat(offsets)))
    if curve:
        write(curve, tables.to_csv(pd.concat(curves)))
    table = f"pd.read_csv({str(output or 'offsets.csv')!r})"
    if len(offsets) > 1:
        say("The table has each network's offsets: keep one with --models and --seeds. Then:")
    say(f"To apply them: logits + logits.new_tensor({table}.offset.to_list())")
