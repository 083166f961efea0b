"""Calling a kernel on the device that holds its arguments."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any, cast

from pmg_dask._base.arrays import on_gpu


class Scratch:
    """An argument that becomes uninitialised working memory, private to each work item."""

    def __init__(self, *shape: int) -> None:
        self.shape = shape


@dataclass(frozen=True)
class Kernel:
    function: FunctionType
    lanes: bool

    def __call__(self, items: int, *args: Any) -> bool:
        """Run the kernel, and say whether it took the items one after another, in order."""
        if any(map(on_gpu, args)):
            from pmg_dask.kernels.gpu import run
        else:
            from pmg_dask.kernels.cpu import run

        def arguments(allocate: Callable[[tuple[int, ...]], Any]) -> list[Any]:
            return [allocate(a.shape) if isinstance(a, Scratch) else a for a in args]

        return not items or run(self.function, self.lanes, items, arguments)


def kernel(function: Callable[..., None]) -> Kernel:
    return Kernel(cast(FunctionType, function), lanes=False)


def lane_kernel(function: Callable[..., None]) -> Kernel:
    return Kernel(cast(FunctionType, function), lanes=True)
