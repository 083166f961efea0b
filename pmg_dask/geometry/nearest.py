"""Exact nearest neighbours among any number of rows, which are offered block by block.

A float32 product gives a lower bound on each squared distance. Only the pairs that this does not
rule out are measured, in float64 and from their differences. So the answer is that of a float64
search, whatever the blocks or their order. Among the queries themselves, each product serves both
of its sides.
"""

import numpy as np

from pmg_dask._base.arrays import Array, for_kernels, namespace, on_gpu, to_host
from pmg_dask.geometry.bounds import Bounds, Form, as_queries
from pmg_dask.geometry.sums import squared_distance
from pmg_dask.kernels import inline, team_kernel
from pmg_dask.kernels.primitives import (
    bits_below,
    bits_below_each,
    first_item,
    item_step,
    lowest_bit,
    member,
    set_bits,
    team_wait,
    whole,
    wide,
)

NO_ROW = np.iinfo(np.int64).max
"""Fills the end of a list for which too few rows were offered. Its distance is infinite."""

CPU_BLOCK, GPU_BLOCK = (1024, 1024), (8192, 16384)
"""The queries and the offered rows of one product."""

_CPU_PAIR, _GPU_PAIR = 8, 200  # measuring a pair takes as long as so many products
_PROBES = 32
_MARGIN = 1.000001  # keeps a limit above its distance, once it is rounded to float32
_SMALLEST = 1e-30  # what underflow could lose


class Nearest:
    """The `k` nearest rows so far for each query. Rows have numbers, and the lower wins a tie.

    Attributes
    ----------
    rows, squared
        Their numbers and squared distances, nearest first, on the queries' device.
    """

    def __init__(self, queries: Array, own_groups: Array, k: int) -> None:
        """A query passes over the rows of its own group. Each row may be a group by itself."""
        xp = self._xp = namespace(queries)
        self._queries, self._own = for_kernels(queries), xp.asarray(own_groups, xp.int64)
        self._block = GPU_BLOCK if on_gpu(queries) else CPU_BLOCK
        self.rows = xp.full((len(queries), k), NO_ROW, xp.int64)
        self.squared = xp.full((len(queries), k), xp.inf)
        # The last of those, scaled. They are read 64 at a time.
        self._limits = xp.zeros(len(queries) + 64, xp.float32)
        self._limits[: len(queries)] = xp.inf
        self._numbers: Array = None  # of the queries, once they are offered themselves
        self._bounds = Bounds(self._queries)
        self._multiplications = 0  # so far
        self._failures = self._pause = 0  # of cheaper bounds in a row; blocks until the next try

    def limit_to(self, squared: np.ndarray) -> None:
        """Say that each query is known to have `k` rows within these squared distances.

        Farther ones may then be passed over, and leave its list short.
        """
        with np.errstate(over="ignore"):
            limits = (squared * self._bounds.scale**2 * _MARGIN + _SMALLEST).astype(np.float32)
        self._limits[: len(limits)] = self._xp.asarray(limits)

    def take(self) -> tuple[np.ndarray, np.ndarray]:
        """Move the lists to the host, and begin new ones. The limits that they set stay."""
        lists = to_host(self.rows).copy(), to_host(self.squared).copy()
        self.rows.fill(NO_ROW)
        self.squared.fill(np.inf)
        return lists

    def offer(self, rows: Array, numbers: Array, groups: Array) -> None:
        """Consider more rows, from any device."""
        xp = self._xp
        width = self._block[1]
        for left in range(0, len(rows), width):
            block = for_kernels(xp.asarray(rows[left : left + width]))
            known_as = (xp.asarray(x[left : left + width], xp.int64) for x in (numbers, groups))
            self._compare(range(len(self.rows)), block, *known_as)

    def offer_queries(self, numbers: Array) -> None:
        """Consider the queries themselves.

        Each block meets itself first, which gives its queries limits, and then the later ones.
        """
        n, width = len(self.rows), self._block[1]
        self._numbers = self._xp.asarray(numbers, self._xp.int64)
        blocks = [slice(left, min(n, left + width)) for left in range(0, n, width)]
        offers = [(self._queries[own], self._numbers[own], self._own[own]) for own in blocks]
        for own, offer in zip(blocks, offers, strict=True):
            self._compare(range(own.start, own.stop), *offer)
        for own, offer in zip(blocks, offers, strict=True):
            self._compare(range(own.stop, n), *offer, own)

    def _compare(
        self, asked: range, block: Array, numbers: Array, groups: Array, own: slice | None = None
    ) -> None:
        """If the block is the queries at `own`, the asked ones are offered to it in return."""
        if not asked:
            return
        xp, height, scale = self._xp, self._block[0], self._bounds.scale**2
        form, lifted = self._cheapest(asked, block, sides=2 if own else 1)
        queries = self._bounds.of_queries(form)
        room = xp.empty((min(height, len(asked)), len(lifted)), xp.float32)
        marks = xp.zeros((len(block) if own else 0, -(-len(room) // 64)), xp.uint64)
        their_limits = self._limits[own.start if own else 0 :].view(xp.int32)
        for top in asked[::height]:
            part = slice(top, min(top + height, asked.stop))
            bounds = form.multiply(queries[part], lifted, room[: part.stop - top])
            _confirm(
                len(bounds),
                bounds.view(xp.int32),
                their_limits,
                marks,
                *(block, numbers, groups, scale),
                *(self._own[part], self._limits[part].view(xp.int32)),
                *self._lists(part),
            )
            if own:
                in_return = self._queries[part], self._numbers[part], scale
                _confirm_marked(len(block), marks, *in_return, *self._lists(own))
                marks.fill(0)

    def _lists(self, part: slice) -> tuple[Array, ...]:
        """The last arguments of the kernels."""
        return self._queries[part], self._limits[part], self.rows[part], self.squared[part]

    def _cheapest(self, asked: range, block: Array, sides: int) -> tuple[Form, Array]:
        """The form of the bounds for this block, and its rows lifted to that.

        Cheaper bounds leave more pairs to measure. A few of the queries show how many.
        """
        bounds, xp, p = self._bounds, self._xp, block.shape[1]
        self._multiplications += len(asked) * len(block) * p
        if self._multiplications > 2 * bounds.multiplications_for_axes():
            bounds.find_axes()
        some = slice(asked.start, asked.stop, -(-len(asked) // _PROBES))
        forms, self._pause = bounds.cheaper, self._pause - 1
        if forms and self._pause < 0 and xp.isfinite(self._limits[some]).all():
            probes, limits = self._queries[some], self._limits[some, None]
            lifted = bounds.lift(block, forms)
            products = xp.empty((len(probes), len(lifted[0])), xp.float32)
            counts = []
            for form, own, others in zip(forms, bounds.lift(probes, forms), lifted, strict=True):
                form.multiply(as_queries(own[: len(probes)]), others, products)
                counts.append(xp.count_nonzero(products[:, : len(block)] < limits))
            shares_left = to_host(xp.stack(counts)) / (len(probes) * len(block))
            per_pair = sides * (_GPU_PAIR if on_gpu(block) else _CPU_PAIR) * (p + 100)
            costs = [form.cost for form in forms] + per_pair * shares_left
            if costs.min() < bounds.tightest.cost:
                self._failures = 0
                return forms[best := int(costs.argmin())], lifted[best]
            self._failures += 1
            self._pause = self._failures**2 // 2
        return bounds.tightest, bounds.lift(block, [bounds.tightest])[0]


def among_themselves(x: Array, k: int) -> tuple[Array, Array]:
    """Each row's `k` nearest others, and their squared distances."""
    nearest = Nearest(x, np.arange(len(x)), k)
    nearest.offer_queries(np.arange(len(x)))
    return nearest.rows, nearest.squared


@inline
def _insert(distance: float, number: int, rows: Array, squared: Array) -> None:
    """Keep a query's lists sorted."""
    last = len(rows) - 1
    at = whole(last + 1)
    while at > 0:
        before = squared[at - 1]
        if before < distance or (before == distance and rows[at - 1] < number):
            break
        if at <= last:
            squared[at] = before
            rows[at] = rows[at - 1]
        at -= 1
    if at <= last:
        squared[at] = distance
        rows[at] = number


@inline
def _consider(
    row: Array,
    number: int,
    scale: float,
    i: int,
    queries: Array,
    limits: Array,
    rows: Array,
    squared: Array,
) -> None:
    """The team measures a row against query i, and its first member enters it."""
    last = rows.shape[1] - 1
    if squared[i, last] == 0 and number > rows[i, last]:  # among many copies
        return
    distance = squared_distance(queries[i], row)
    if member() == 0:
        _insert(distance, number, rows[i], squared[i])
        limits[i] = min(wide(limits[i]), squared[i, last] * scale * _MARGIN + _SMALLEST)
    team_wait()


@team_kernel
def _confirm(
    start: int,
    stop: int,
    bounds: Array,
    their_limits: Array,
    marks: Array,
    block: Array,
    numbers: Array,
    groups: Array,
    scale: float,
    own: Array,
    limit_bits: Array,
    queries: Array,
    limits: Array,
    rows: Array,
    squared: Array,
) -> None:
    """Measure the pairs whose bound is below the query's limit.

    If `marks` has rows, it gets those below the other row's limit, whose lists another thread may
    be writing. Floats are compared as their bits, which a positive limit allows.
    """
    width = block.shape[0]
    for i in range(first_item(start), stop, item_step()):
        line = bounds[i]
        for word in range((width + 63) >> 6):
            rest = bits_below_each(line, 64 * word, their_limits) if len(marks) > 0 else whole(0)
            while rest != 0:
                j = 64 * word + lowest_bit(rest)
                rest ^= whole(1) << (j & 63)
                if j < width and member() == 0 and groups[j] != own[i]:
                    set_bits(marks[j], i >> 6, whole(1) << (i & 63))
            rest = bits_below(line, 64 * word, limit_bits[i])
            while rest != 0:
                j = 64 * word + lowest_bit(rest)
                rest ^= whole(1) << (j & 63)
                if j < width and line[j] < limit_bits[i] and groups[j] != own[i]:
                    _consider(block[j], numbers[j], scale, i, queries, limits, rows, squared)


@team_kernel
def _confirm_marked(
    start: int,
    stop: int,
    marks: Array,
    block: Array,
    numbers: Array,
    scale: float,
    queries: Array,
    limits: Array,
    rows: Array,
    squared: Array,
) -> None:
    """Measure the pairs that are marked."""
    for i in range(first_item(start), stop, item_step()):
        for word in range(marks.shape[1]):
            rest = whole(marks[i, word])
            while rest != 0:
                j = 64 * word + lowest_bit(rest)
                rest ^= whole(1) << (j & 63)
                _consider(block[j], numbers[j], scale, i, queries, limits, rows, squared)
