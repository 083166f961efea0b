"""For each level, a core of vertices among which no loop is alive at any scale of that level.

Add the vertices one by one. A vertex whose earlier neighbours are connected among themselves cannot
close a loop, so it joins the core; the rest form the fringe. In high levels the fringe is a few
outliers, and only edges near it need a closer look. `lunes` describes `shorter` and `within`.
"""

from pmg_dask._base.arrays import Array
from pmg_dask.kernels import inline
from pmg_dask.kernels.primitives import lowest_bit, whole
from pmg_dask.topology.lunes import before, bit


@inline
def joins_core(shorter: Array, within: Array, fringe: Array, a: int) -> bool:
    """Whether a's earlier neighbours in the core are connected, wherever in the level one stops.

    Each must be linked to a sure neighbour that is earlier than it, or that is linked to the first.
    """
    words = (a >> 6) + 1
    first = whole(-1)
    for word in range(words):
        sure = shorter[a, word] & ~whole(fringe[word]) & before(a, word)
        if sure != 0:
            first = 64 * word + lowest_bit(sure)
            break
    latest = first
    for word in range(words):
        rest = within[a, word] & ~whole(fringe[word]) & before(a, word)
        if rest == 0:
            continue
        if first < 0:
            return False
        rest &= ~(shorter[first, word] | shorter[latest, word])
        while rest != 0:
            v = 64 * word + lowest_bit(rest)
            rest ^= bit(v)
            joined = whole(v == first)
            other = first >> 6
            while joined == 0 and other < words:
                earlier = before(v, other) if other <= word else whole(0)
                sure = shorter[a, other] & ~whole(fringe[other]) & before(a, other)
                joined = sure & shorter[v, other] & (earlier | shorter[first, other])
                other += 1
            if joined == 0:
                return False
            if (shorter[a, word] & bit(v)) != 0:
                latest = v
                rest &= ~shorter[v, word]
    return True


@inline
def core_neighbour(shorter: Array, fringe: Array, a: int, b: int, c: int) -> int:
    """A vertex of the core that is surely a neighbour of all three, or -1."""
    for word in range(len(fringe)):
        common = shorter[a, word] & shorter[b, word] & shorter[c, word] & ~whole(fringe[word])
        if common != 0:
            return 64 * word + lowest_bit(common)
    return whole(-1)
