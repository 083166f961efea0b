"""Filling a store, and looking into it."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument

from pmg_dask.cli.app import command, say
from pmg_dask.cli.options import (
    Replace,
    StoreToFill,
    option,
)
from pmg_dask.importing.roles import Hints, PoolingRule

Text = str | None


@command
def import_(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="A file or folder per run.")],
    store: StoreToFill,
    pattern: Annotated[
        Text, option("Read the axes from file names, as in '{model}_{seed}_{split}.npz'.")
    ] = None,
    model: Annotated[Text, option("The model's name. By default, the file's name.")] = None,
    seed: Annotated[Text, option("The seed that it was trained from. By default, 0.")] = None,
    split: Annotated[Text, option("The split of the samples, such as train or test.")] = None,
    dataset: Annotated[Text, option("The dataset's name, such as cifar100.")] = None,
    layer: Annotated[Text, option("The layer that gave the embeddings.")] = None,
    layer_order: Annotated[
        Text, option("The layers from first to last, such as stem,block1,head.")
    ] = None,
    epoch: Annotated[Text, option("The epoch after which the embeddings were taken.")] = None,
    embeddings: Annotated[
        Text, option("The key of the embeddings, or their columns, as in 'f*'.")
    ] = None,
    labels: Annotated[Text, option("The key, column or file of the labels.")] = None,
    predictions: Annotated[
        Text, option("The key, column or file of the predictions or logits.")
    ] = None,
    class_names: Annotated[Text, option("The key or file that names classes 0, 1, …")] = None,
    accuracy: Annotated[Text, option("The key or table of held-out accuracy by class.")] = None,
    ignore: Annotated[list[str] | None, option("A column that is no feature. Repeatable.")] = None,
    transpose: Annotated[bool, option("Columns are samples.", "--transpose")] = False,
    pool: Annotated[
        PoolingRule | None, option("How feature maps or tokens become vectors.")
    ] = None,
    encoding: Annotated[
        str, option("The encoding of text files. By default, UTF-8.")
    ] = Hints.encoding,
    replace: Replace = False,
) -> None:
    """Add embeddings to a store, from NumPy, PyTorch, safetensors, HDF5, Parquet, CSV or Zarr."""
    from pmg_dask._base.axes import describe
    from pmg_dask.importing.ingest import depths_of, import_files, place_files

    axes = dict(dataset=dataset, model=model, seed=seed, split=split, layer=layer, epoch=epoch)
    names = embeddings, labels, predictions, class_names, accuracy
    hints = Hints(*names, tuple(ignore or ()), transpose, pool, encoding)
    placed = place_files(files, pattern, axes)
    depths = depths_of(layer_order, placed.values()) if layer_order else {}
    for i, (file, changed) in enumerate(import_files(placed, store, hints, depths, replace), 1):
        what = "imported as" if changed else "already stored as"
        say(f"[{i}/{len(placed)}] {file}: {what} {describe(placed[file])}")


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
        known = [each for each in run.accuracies if each is not None]
        accuracy = f"{sum(known) / len(known):.1%}" if known else "none"
        if known and not run.held_out:
            accuracy += " (training)"
        table.add_row(
            *(run.axes.get(axis, "") for axis in axes),
            *(f"{count:,}" for count in (sum(run.sizes), run.width, len(run.sizes))),
            " to ".join(f"{size:,}" for size in sorted({min(run.sizes), max(run.sizes)})),
            accuracy,
        )
    Console(markup=False, emoji=False, highlight=False, width=10_000).print(table)
    print(f"{len(runs):,} runs, {sum(len(run.sizes) for run in runs):,} cells")
