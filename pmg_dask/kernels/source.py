"""Functions that wait to be compiled, and linking them for one device."""

from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any, cast


@dataclass(frozen=True)
class Inline:
    """A function that kernels call. Each backend supplies its own for a primitive."""

    function: FunctionType
    primitive: bool = False
    any_order: bool = False


def inline[F: Callable[..., Any]](function: F) -> F:
    """Mark a function as callable from kernels, on either device."""
    return cast(F, Inline(cast(FunctionType, function)))


def inline_sum[F: Callable[..., Any]](function: F) -> F:
    """`inline`, for a sum whose terms may be added in any order, and so several at once."""
    return cast(F, Inline(cast(FunctionType, function), any_order=True))


def primitive[F: Callable[..., Any]](function: F) -> F:
    """Declare an operation that each backend implements under the same name."""
    return cast(F, Inline(cast(FunctionType, function), primitive=True))


def callees(function: FunctionType) -> dict[str, Inline]:
    used = {name: function.__globals__.get(name) for name in function.__code__.co_names}
    return {name: value for name, value in used.items() if isinstance(value, Inline)}


def link(function: FunctionType, compiled: Callable[[Inline], Any]) -> FunctionType:
    """A copy of `function` that calls the `compiled` form of each of its callees."""
    scope = function.__globals__ | {name: compiled(f) for name, f in callees(function).items()}
    return FunctionType(function.__code__, scope)
