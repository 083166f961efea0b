"""The operations that differ between devices. `cpu` and `gpu_threads` implement them."""

# mypy: disable-error-code="empty-body"

from typing import Any

from pmg_dask._base.arrays import Array
from pmg_dask.kernels.source import primitive

type Real = Any
"""One float per work item: a float64, unless the kernel is run `in_single`."""

type Reals = Any
"""An array of `Real` that one work item has to itself, from `private`."""


@primitive
def first_item(start: int) -> int:
    """The first work item of this thread."""


@primitive
def item_step() -> int:
    """The distance to this thread's next work item."""


@primitive
def member() -> int:
    """This thread's number in its team. Outside a team kernel, a thread is a team of one."""


@primitive
def team_size() -> int:
    """How many threads share a work item."""


@primitive
def team_sum(x: float) -> float:
    """The sum of a float64 over the team, which every member gets."""


@primitive
def team_wait() -> None:
    """In a team kernel: wait for the other members, and see what they have written."""


@primitive
def whole(x: Any) -> int:
    """An int64 variable."""


@primitive
def wide(x: Any) -> float:
    """A float64 variable, in a kernel that has no lanes. A uint16 is the bits of a float16."""


@primitive
def lowest_bit(word: int) -> int:
    """The position of the lowest set bit of a non-zero int64."""


@primitive
def count_bits(word: int) -> int:
    """How many bits of an int64 are set."""


@primitive
def bits_below(row: Array, start: int, limit: int) -> int:
    """The int64 whose bit i says whether `row[start + i] < limit`, for a contiguous int32 row."""


@primitive
def bits_below_each(row: Array, start: int, limits: Array) -> int:
    """In a team kernel: the same, where bit i compares with `limits[start + i]`."""


@primitive
def set_bits(row: Array, index: int, bits: int) -> None:
    """`row[index] |= bits`, atomically, for a contiguous uint64 row."""


@primitive
def lane_items(item: int, count: int) -> Real:
    """The numbers, all below `count`, of the items that a lane kernel handles in this step."""


@primitive
def private(scratch: Array) -> Reals:
    """This thread's part of a `Scratch` argument."""


@primitive
def real(x: float) -> Real:
    """A `Real` variable."""


@primitive
def by_precision(of_float64: Any, of_float32: Any) -> Any:
    """The one of two constants that suits this kernel's `Real`."""


@primitive
def gather(table: Array, row: Real, column: Real) -> Real:
    """`table[row, column]`, for a contiguous table of fewer than 2³¹ numbers."""


@primitive
def scatter(array: Array, index: Real, value: Real) -> None:
    """`array[index] = value`, for a contiguous 1-D float64 array."""


@primitive
def where(condition: Any, yes: Real, no: Real) -> Real:
    """`yes` where the condition holds, otherwise `no`."""


@primitive
def sqrt(x: Real) -> Real:
    """The square root."""


@primitive
def log(x: Real) -> Real:
    """The natural logarithm."""


@primitive
def exp(x: Real) -> Real:
    """The exponential."""


@primitive
def fabs(x: Real) -> Real:
    """The absolute value."""
