"""Saying which extra to install, before an import of one of its libraries fails."""

import importlib.util

from pmg_dask.errors import PmgError


def require(extra: str, *modules: str, error: type[PmgError] = PmgError) -> None:
    for module in modules:
        if not importlib.util.find_spec(module):
            raise error(f"{module} is not installed: install pmg-dask with its {extra} extra")


def require_torch() -> None:
    require("torch", "torch", "torchvision", "timm")
