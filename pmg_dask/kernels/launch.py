"""Calling a kernel on the device that holds its arguments."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from types import FunctionType, ModuleType
from typing import Any, cast

from pmg_dask._base.arrays import Array, namespace, on_gpu

_GPU_PASSES = 4  # between two waits for the device; most clouds settle in four to six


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
    in_teams: bool = False

    def in_single(self) -> Kernel:
        """The lane kernel with twice the lanes on a CPU. Rows and columns must number below 2²⁴."""
        return Kernel(self.function, lanes=4)

    def __call__(self, items: int, *args: Any) -> bool:
        """Run the kernel, and say whether it took the items one after another, in order."""
        run = _backend(on_gpu(args[0])).run

        def arguments(allocate: Callable[[tuple[int, ...]], Any]) -> list[Any]:
            return [allocate(a.shape) if isinstance(a, Scratch) else a for a in args]

        return not items or run(self, items, arguments)


@cache
def _backend(gpu: bool) -> ModuleType:
    return importlib.import_module(f"pmg_dask.kernels.{'gpu' if gpu else 'cpu'}")


def kernel(function: Callable[..., None]) -> Kernel:
    return Kernel(cast(FunctionType, function), lanes=0)


def lane_kernel(function: Callable[..., None]) -> Kernel:
    return Kernel(cast(FunctionType, function), lanes=8)


def team_kernel(function: Callable[..., None]) -> Kernel:
    return Kernel(cast(FunctionType, function), lanes=0, in_teams=True)


def repeat_until_settled(beside: Array, one_pass: Callable[[Array], bool | None]) -> None:
    """Repeat a kernel on the device of `beside` until it changes nothing, or `one_pass` is true.

    A pass gets two flags. The first says whether the pass before it changed anything: if not, its
    kernel returns at once. It sets the second if it changes anything itself. So a GPU can be given
    several passes without the host waiting for each.
    """
    passes = _GPU_PASSES if on_gpu(beside) else 1
    while True:
        changed = namespace(beside).zeros(passes + 1, "int32")
        changed[0] = 1
        if any(one_pass(changed[i : i + 2]) for i in range(passes)) or not changed[-1]:
            return


def has_tensor_cores(x: Array) -> bool:
    """Whether the current device, which holds `x`, can `multiply_on_tensor_cores`."""
    return on_gpu(x) and _backend(True).has_tensor_cores()


def multiply_on_tensor_cores(a: Array, b: Array, out: Array) -> None:
    """`out = a @ b.T`, for contiguous float32 arrays, from ten bits of each number."""
    _backend(True).multiply_on_tensor_cores(a, b, out)
