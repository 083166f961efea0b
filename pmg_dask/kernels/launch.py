"""Calling a kernel on the device that holds its arguments."""

from __future__ import annotations

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from types import FunctionType, ModuleType
from typing import Any, cast

from pmg_dask._base.arrays import on_gpu


class Scratch:
    """An argument that becomes uninitialised working memory, private to each thread.

    A lane kernel gets it through `private`, as `Real`. Any other gets int32, with one more axis in
    front, on which its own place is `first_item(start) - start`.
    """

    def __init__(self, *shape: int) -> None:
        self.shape = shape


@dataclass(frozen=True)
class Kernel:
    function: FunctionType
    lanes: int  # the bytes of a `Real` on a CPU, or 0 for a kernel without lanes

    def in_single(self) -> Kernel:
        """The lane kernel with twice the lanes on a CPU. Rows and columns must number below 2²⁴."""
        return Kernel(self.function, lanes=4)

    def __call__(self, items: int, *args: Any) -> bool:
        """Run the kernel, and say whether it took the items one after another, in order."""
        run = _backend(on_gpu(args[0])).run

        def arguments(allocate: Callable[[tuple[int, ...]], Any]) -> list[Any]:
            return [allocate(a.shape) if isinstance(a, Scratch) else a for a in args]

        return not items or run(self.function, self.lanes, items, arguments)


@cache
def _backend(gpu: bool) -> ModuleType:
    return importlib.import_module(f"pmg_dask.kernels.{'gpu' if gpu else 'cpu'}")


def kernel(function: Callable[..., None]) -> Kernel:
    return Kernel(cast(FunctionType, function), lanes=0)


def lane_kernel(function: Callable[..., None]) -> Kernel:
    return Kernel(cast(FunctionType, function), lanes=8)
