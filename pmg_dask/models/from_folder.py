"""`pmg extract`: a named model over a folder of images."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader

from pmg_dask._base.arrays import cpu_count
from pmg_dask._base.files import Location
from pmg_dask.errors import InputError
from pmg_dask.models.extraction import Extracted, extract
from pmg_dask.models.images import SPLITS, ImageFolder
from pmg_dask.models.invocation import device_named, lines_of, run_name, within_memory
from pmg_dask.models.pretrained import load_model

_MOST_WORKERS = 12


def extract_folder(
    model: str,
    images: Path,
    store: Location,
    say: Callable[[str], None],
    *,
    checkpoint: Path | None = None,
    fit: Path | None = None,
    head_classes: Path | None = None,
    name: str | None = None,
    split: str | None = None,
    device: str | None = None,
    batch_size: int = 64,
    workers: int | None = None,
    skip_unreadable: bool = False,
    **options: Any,
) -> list[Extracted]:
    """The options are those of the command; the rest go to `extract`."""
    chosen = device_named(device)
    if fit and fit.resolve() == images.resolve():
        raise InputError("--fit needs other images than --images, or accuracy would mean nothing")
    folders = [ImageFolder(path) for path in (images, fit) if path]
    outputs = lines_of(head_classes) if head_classes else None
    pretrained = load_model(model, checkpoint)
    loaders = []
    for folder in folders:
        for path in folder.drop_unreadable() if skip_unreadable else ():
            say(f"Skipped the unreadable image {path}")
        for remark in folder.remarks():
            say(remark)
        folder.transform = pretrained.transform
        on_gpu = chosen.type == "cuda"
        # On a CPU the network needs the cores far more than the decoding does.
        spare = min(_MOST_WORKERS, cpu_count() - 1 if on_gpu else cpu_count() // 4)
        processes = min(spare, len(folder) // batch_size) if workers is None else workers
        loaders.append(DataLoader(folder, batch_size, num_workers=processes, pin_memory=on_gpu))
    name = name or run_name(model, checkpoint)
    if not split and images.absolute().name.lower() in SPLITS:
        split = images.absolute().name
    where = torch.cuda.get_device_name(chosen) if chosen.type == "cuda" else chosen.type.upper()
    say(f"Embedding {len(folders[0]):,} images with {name} on the {where}.")
    say(f"Weights: {pretrained.weights}.\nPreprocessing: {pretrained.preprocessing}.")
    try:
        with within_memory(batch_size):
            return extract(
                pretrained.network.to(chosen),
                loaders[0],
                store,
                fit=loaders[1] if fit else None,
                head_classes=outputs or pretrained.head_classes,
                model=name,
                split=split,
                **options,
            )
    except RuntimeError as error:
        if "equal size" not in str(error) and "not resizable" not in str(error):
            raise
        raise InputError(f"{model} keeps each image's shape: pass --batch-size 1") from error
