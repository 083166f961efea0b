"""What `pmg extract` does alike for images and for texts."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch

from pmg_dask.errors import ClusterError, InputError
from pmg_dask.models.weights import file_and_key


@contextmanager
def within_memory(batch_size: int) -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError as error:
        message = f"the GPU is out of memory: lower --batch-size from {batch_size}"
        raise InputError(message) from error


def device_named(name: str | None) -> torch.device:
    try:
        device = torch.device(name or ("cuda" if torch.cuda.is_available() else "cpu"))
        torch.empty(1, device=device)
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ClusterError(
            f"torch cannot use the device {name!r} here: try --device cpu"
        ) from error
    return device


def lines_of(file: Path) -> list[str]:
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{file}: not UTF-8 text: save it with that encoding") from error
    return [line.strip() for line in text.splitlines() if line.strip()]


def run_name(model: str, checkpoint: Path | None) -> str:
    if checkpoint:
        file, key = file_and_key(checkpoint)
        return "-".join(filter(None, [Path(model).name, file.stem, key]))
    return Path(model).stem if Path(model).is_file() else Path(model).absolute().name
