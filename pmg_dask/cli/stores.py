"""Filling a store, and looking into it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from typer import Argument

from pmg_dask.cli.app import command, say
from pmg_dask.cli.options import (
    Group,
    Pattern,
    Replace,
    StoreToFill,
    option,
)
from pmg_dask.importing.roles import Hints, PoolingRule

Text = str | None


@dataclass(frozen=True)
class Placing(Group):
    """Which run a file is."""

    model: Annotated[Text, option("The model's name. By default, the file's name.")] = None
    seed: Annotated[Text, option("The seed that it was trained from. By default, 0.")] = None
    split: Annotated[Text, option("The split of the samples, such as train or test.")] = None
    dataset: Annotated[Text, option("The dataset's name, such as cifar100.")] = None
    layer: Annotated[Text, option("The layer that gave the embeddings.")] = None
    epoch: Annotated[Text, option("The epoch after which the embeddings were taken.")] = None


@dataclass(frozen=True)
class Reading(Group):
    """What is where in the files (a file may be followed by :COLUMN)."""

    embeddings: Annotated[
        Text, option("The key of the embeddings, or their columns, as in 'f*'.")
    ] = None
    labels: Annotated[Text, option("The key, column or file of the labels.")] = None
    predictions: Annotated[
        Text, option("The key, column or file of the predictions or logits.")
    ] = None
    class_names: Annotated[Text, option("The key or file that names the classes' numbers.")] = None
    accuracy: Annotated[Text, option("The key or table of held-out accuracy by class.")] = None
    groups: Annotated[
        Text, option("The key, column or file of each row's group, such as its patient or video.")
    ] = None
    ignore: Annotated[list[str] | None, option("A column or key to leave out. Repeatable.")] = None
    transpose: Annotated[bool, option("Columns are samples.", "--transpose")] = False
    pool: Annotated[PoolingRule | None, option("How feature maps or tokens become vectors.")] = None
    encoding: Annotated[Text, option("The encoding of text files. By default, UTF-8.")] = None


@dataclass(frozen=True)
class Numbering(Group):
    """How labels and predictions are numbered."""

    unlabelled: Annotated[
        Text, option("The labels that mean no label, or none. By default, -100 and, as a rule, -1.")
    ] = None
    shift_predictions: Annotated[int | None, option("Add this to each prediction's number.")] = None
    prediction_names: Annotated[
        Text, option("A file with the class of each prediction's number, or column of logits.")
    ] = None
    trust_predictions: Annotated[
        bool, option("Take predictions that look numbered otherwise.", "--trust-predictions")
    ] = False


@command
def import_(
    files: Annotated[
        list[Path], Argument(metavar="FILE...", help="Files or folders: runs, or their shards.")
    ],
    store: StoreToFill,
    placing: Placing,
    reading: Reading,
    numbering: Numbering,
    pattern: Pattern = None,
    layer_order: Annotated[
        Text, option("The layers from first to last, such as stem,block1,head.")
    ] = None,
    replace: Replace = False,
    dry_run: Annotated[
        bool, option("Show what would be imported, and store nothing.", "--dry-run")
    ] = False,
) -> None:
    """Add embeddings to a store, from arrays, tables or their shards."""
    from pmg_dask.importing.from_files import Destination, import_files
    from pmg_dask.importing.placing import place_files
    from pmg_dask.store.embeddings import Store

    hints = Hints(**reading.given(), **numbering.given())
    runs, skipped = place_files(files, pattern, vars(placing), hints)
    for file, what in skipped.items():
        say(f"{file}: taken as {what}")
    destination = Destination(Store(store), replace, dry_run, layer_order)
    for i, receipts in enumerate(import_files(runs, destination, hints), 1):
        for _, receipt in receipts:
            say(f"[{i}/{len(runs)}] {receipt}")


@command
def info(store: Annotated[str, Argument(metavar="STORE", help="A path or URL.")]) -> None:
    """List the runs in a store."""
    from rich.console import Console
    from rich.table import Table

    from pmg_dask._base.axes import AXES
    from pmg_dask.store.embeddings import Store

    runs = Store(store).runs()
    axes = [axis for axis in AXES if any(axis in run.axes for run in runs)]
    table = Table(*axes, "samples", "width", "classes", "class sizes", "mean accuracy", box=None)
    for run in runs:
        accuracy = "none"
        if run.mean_accuracy is not None:
            accuracy = f"{run.mean_accuracy:.1%}{'' if run.held_out else ' (training)'}"
        table.add_row(
            *(run.axes.get(axis, "") for axis in axes),
            *(f"{count:,}" for count in (sum(run.sizes), run.width, len(run.sizes))),
            run.size_range,
            accuracy,
        )
    Console(markup=False, emoji=False, highlight=False, width=10_000).print(table)
    print(f"{len(runs):,} runs, {sum(len(run.sizes) for run in runs):,} cells")
