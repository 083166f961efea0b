"""From networks to embeddings. Everything that needs the `torch` extra lives here."""

from __future__ import annotations

import importlib
import importlib.util
from typing import TYPE_CHECKING, Any

from pmg_dask.errors import PmgError

if TYPE_CHECKING:
    from pmg_dask.models.extraction import Recorder as Recorder
    from pmg_dask.models.extraction import extract as extract
    from pmg_dask.models.images import ImageFolder as ImageFolder
    from pmg_dask.models.penalty import GeometricPenalty as GeometricPenalty
    from pmg_dask.models.pretrained import load_model as load_model

_HOMES = {
    "GeometricPenalty": "penalty",
    "ImageFolder": "images",
    "Recorder": "extraction",
    "extract": "extraction",
    "load_model": "pretrained",
}
__all__ = list(_HOMES)


def require_extra() -> None:
    for module in "torch", "torchvision", "timm":
        if not importlib.util.find_spec(module):
            raise PmgError(
                f"{module} is not installed: install pmg-dask with its torch extra, as in "
                "`pip install '.[torch]'`"
            )


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require_extra()
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)
