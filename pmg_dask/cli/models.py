"""From images and texts to embeddings."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Option

from pmg_dask.cli.app import command, say
from pmg_dask.cli.options import (
    DryRun,
    Replace,
    StoreToFill,
    Where,
    option,
    setting,
)

_STUDY = "pmg_dask.training.settings:Study"


def _listed(text: str | None) -> list[str] | None:
    from pmg_dask._base.validation import split_names

    return split_names(text or "") or None


@command
def extract(
    model: Annotated[
        str, Option(help="A timm or Hugging Face name, a model's folder, or `pmg train`'s weights.")
    ],
    store: StoreToFill,
    images: Annotated[Path | None, option("A folder with one subfolder per class.")] = None,
    texts: Annotated[str | None, option("Or a table of texts and labels, or FILE:COLUMN.")] = None,
    labels: Annotated[str | None, option("That table's column of labels.")] = None,
    encoding: Annotated[str | None, option("That table's encoding. By default, UTF-8.")] = None,
    unlabelled: Annotated[str | None, option("Its labels that mean no label, or none.")] = None,
    checkpoint: Annotated[
        Path | None, option("Weights for the timm architecture --model, as FILE or FILE:KEY.")
    ] = None,
    layers: Annotated[
        str | None,
        option("Names, patterns such as 'blocks.*', or all. By default, the classifier's input."),
    ] = None,
    pooling: Annotated[
        str | None, option("How maps and tokens become vectors: mean, max, first, last or flatten.")
    ] = None,
    channels: Annotated[
        str | None,
        option("Whether a layer's channels come first or last. By default, as its weights show."),
    ] = None,
    fit: Annotated[
        Path | None, option("Others to fit a linear probe on, if the head does not match.")
    ] = None,
    head: Annotated[bool, Option(help="Predict with the model's head if it matches.")] = True,
    head_classes: Annotated[
        Path | None, option("A file with a name per output of the head.")
    ] = None,
    trust_predictions: Annotated[
        bool, option("Take a head whose outputs look ordered otherwise.", "--trust-predictions")
    ] = False,
    name: Annotated[str | None, option("The model's name in the store.")] = None,
    seed: Annotated[
        str | None, option("The run's seed, which only names it. By default, 0.")
    ] = None,
    split: Annotated[
        str | None,
        option("The run's split. By default, the folder's name if that is train, test or val."),
    ] = None,
    dataset: Annotated[str | None, option("The dataset's name, such as cifar100.")] = None,
    epoch: Annotated[str | None, option("The epoch after which the weights were saved.")] = None,
    device: Annotated[
        str | None,
        option("Where the model runs, such as cuda:1 or cpu. By default, a GPU if there is one."),
    ] = None,
    batch_size: Annotated[int, Option(min=1, help="Samples at a time.")] = 64,
    workers: Annotated[int | None, Option(min=0, help="Processes that decode images.")] = None,
    skip_unreadable: Annotated[
        bool, option("Name and leave out corrupt images, rather than stop.", "--skip-unreadable")
    ] = False,
    replace: Replace = False,
) -> None:
    """Add a model's embeddings of a folder of images, or a table of texts, to a store."""
    from pmg_dask._base.extras import require_torch
    from pmg_dask.errors import InputError

    if bool(images) == bool(texts):
        raise InputError("give either --images or --texts")
    of_images = {"checkpoint": checkpoint, "workers": workers, "skip_unreadable": skip_unreadable}
    of_texts = {"labels": labels, "encoding": encoding, "unlabelled": unlabelled}
    for key, value in (of_texts if images else of_images).items():
        if value:
            raise InputError(
                f"--{key.replace('_', '-')} is not for {'images' if images else 'texts'}"
            )
    require_torch()
    from pmg_dask.models.from_folder import extract_folder
    from pmg_dask.models.from_texts import extract_texts

    extract_from: Any = extract_folder if images else extract_texts
    extract_from(
        model,
        images or texts,
        store,
        say,
        **(of_images if images else of_texts),
        layers=_listed(layers),
        pooling=pooling,
        channels=channels,
        fit=fit,
        use_head=head,
        head_classes=head_classes,
        trust_predictions=trust_predictions,
        name=name,
        seed=seed,
        split=split,
        dataset=dataset,
        epoch=epoch,
        device=device,
        batch_size=batch_size,
        replace=replace,
    )


@command
def train(
    config: Annotated[Path, Option(help="The study's TOML file. Options override it.")],
    store: StoreToFill,
    where: Where,
    datasets: Annotated[str | None, option("Train on only these, separated by commas.")] = None,
    models: Annotated[str | None, option("Train only these, separated by commas.")] = None,
    seeds: Annotated[
        str | None, option("Train from only these seeds, separated by commas.")
    ] = None,
    checkpoints: Annotated[str | None, setting(_STUDY, "checkpoints")] = None,
    replace: Replace = False,
    dry_run: DryRun = False,
) -> None:
    """Train datasets × models × seeds, and store their embeddings."""
    from pmg_dask import training

    table = training.train(
        config,
        store,
        only_datasets=_listed(datasets),
        only_models=_listed(models),
        replace=replace,
        dry_run=dry_run,
        seeds=_listed(seeds),
        checkpoints=checkpoints,
        **where.given(),
    )
    summary = table.groupby(["dataset", "model"], sort=False).agg(
        seeds=("seed", "size"),
        done=("status", lambda status: (status == "done").sum()),
        train_accuracy=("train_accuracy", "mean"),
        test_accuracy=("test_accuracy", "mean"),
    )
    print(summary.reset_index().to_string(index=False, na_rep="", float_format="{:.1%}".format))
    if not dry_run and (undone := int((table["status"] != "done").sum())):
        say(
            f"{undone:,} of {len(table):,} trainings are not in the store. Run this again to retry."
        )
        raise typer.Exit(1)
