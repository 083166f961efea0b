"""Filling a store, and looking into it."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument

from pmg_dask.cli.app import (
    Replace,
    StoreToFill,
    app,
    option,
    say,
)
from pmg_dask.importing.roles import Hints, Pool

Text = str | None


@app.command("import")
def import_(
    files: Annotated[list[Path], Argument(metavar="FILE...", help="A file or folder per run.")],
    store: StoreToFill,
    pattern: Annotated[Text, option("Read axes off names: '{model}_{seed}_{split}.npz'.")] = None,
    model: Annotated[Text, option("By default, the file's name.")] = None,
    seed: Annotated[Text, option("By default, 0.")] = None,
    split: Annotated[Text, option("Such as train or test.")] = None,
    dataset: Annotated[Text, option("Such as cifar100.")] = None,
    layer: Annotated[Text, option("The layer that gave the embeddings.")] = None,
    epoch: Annotated[Text, option("The epoch after which they were taken.")] = None,
    embeddings: Annotated[Text, option("Their key, or their columns, as in 'f*'.")] = None,
    labels: Annotated[Text, option("Their key, column or file.")] = None,
    predictions: Annotated[Text, option("Their key, column or file. Logits will do.")] = None,
    class_names: Annotated[Text, option("The key or file that names classes 0, 1, …")] = None,
    accuracy: Annotated[Text, option("The key or table of held-out accuracy by class.")] = None,
    ignore: Annotated[list[str] | None, option("A column that is no feature. Repeatable.")] = None,
    transpose: Annotated[bool, option("Columns are samples.", "--transpose")] = False,
    pool: Annotated[Pool | None, option("How feature maps or tokens become vectors.")] = None,
    encoding: Annotated[str, option("Of text files. By default, UTF-8.")] = Hints.encoding,
    replace: Replace = False,
) -> None:
    """Add embeddings to a store, from NumPy, PyTorch, safetensors, HDF5, Parquet, CSV or Zarr."""
    from pmg_dask._base.axes import describe
    from pmg_dask.importing.ingest import import_files, place_files

    axes = dict(dataset=dataset, model=model, seed=seed, split=split, layer=layer, epoch=epoch)
    names = embeddings, labels, predictions, class_names, accuracy
    hints = Hints(*names, tuple(ignore or ()), transpose, pool, encoding)
    placed = place_files(files, pattern, axes)
    for i, (file, changed) in enumerate(import_files(placed, store, hints, replace), 1):
        what = "imported as" if changed else "already stored as"
        say(f"[{i}/{len(placed)}] {file}: {what} {describe(placed[file])}")


@app.command()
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
        table.add_row(
            *(run.axes.get(axis, "") for axis in axes),
            *(f"{count:,}" for count in (sum(run.sizes), run.width, len(run.sizes))),
            " to ".join(f"{size:,}" for size in sorted({min(run.sizes), max(run.sizes)})),
            accuracy + " (training)" * (bool(known) and not run.held_out),
        )
    Console(markup=False, emoji=False, highlight=False, width=10_000).print(table)
    print(f"{len(runs):,} runs, {sum(len(run.sizes) for run in runs):,} cells")
