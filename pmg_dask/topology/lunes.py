"""Lunes of edges, searched through bitsets.

Edges are ordered by length, then by their ends. The lune of an edge ab holds the vertices whose
edges to a and b both come earlier. Two of them are linked when their own edge does too.

That order is cut into levels. For an edge in a given level, row v of the bitset `shorter` holds the
edges of v in lower levels, which surely come earlier, and row v of `within` adds those of the same
level, which may. Only the difference between the two needs a look at `lengths`.
"""

from pmg_dask._base.arrays import Array
from pmg_dask.kernels import inline
from pmg_dask.kernels.primitives import lowest_bit, set_bits, whole


@inline
def bit(v: int) -> int:
    return whole(1) << (v & 63)


@inline
def before(v: int, word: int) -> int:
    """The bits of this word that stand for vertices before v, for a word up to v's own."""
    return ~(whole(-1) << (v & 63)) if word == v >> 6 else whole(-1)


@inline
def rank(lengths: Array, a: int, b: int) -> int:
    """An integer that orders the edges. Among ties, those at central vertices come first."""
    return (whole(lengths[a, b]) << 32) | (min(a, b) << 16) | max(a, b)


@inline
def in_lune(lengths: Array, a: int, b: int, v: int) -> bool:
    return max(rank(lengths, a, v), rank(lengths, b, v)) < rank(lengths, a, b)


@inline
def first_in_lune(lengths: Array, a: int, b: int, these: Array, those: Array) -> int:
    """The first vertex of the lune that is in both bitset rows, or -1."""
    for word in range(len(these)):
        rest = whole(these[word]) & whole(those[word])
        while rest != 0:
            v = 64 * word + lowest_bit(rest)
            if in_lune(lengths, a, b, v):
                return v
            rest ^= bit(v)
    return whole(-1)


@inline
def keep(kept: Array, a: int, b: int) -> None:
    set_bits(kept[a], b >> 6, bit(b))
    set_bits(kept[b], a >> 6, bit(a))


@inline
def _is_joined(lengths: Array, within: Array, a: int, b: int, pivot: int, v: int) -> bool:
    """Whether v is linked to an earlier lune vertex, or to one that is linked to the pivot."""
    edge = rank(lengths, a, b)
    for word in range(pivot >> 6, within.shape[1]):
        rest = within[a, word] & within[b, word] & within[v, word]
        while rest != 0:
            u = 64 * word + lowest_bit(rest)
            rest ^= bit(u)
            linked = rank(lengths, v, u) < edge and in_lune(lengths, a, b, u)
            if linked and (u < v or rank(lengths, pivot, u) < edge):
                return True
    return False


@inline
def keep_if_needed(
    lengths: Array, shorter: Array, within: Array, kept: Array, a: int, b: int
) -> None:
    """Keep ab if its lune is empty, or may be in pieces. Then keep the sides to each piece too."""
    sure = shorter[a, 0] & shorter[b, 0]
    maybe = within[a, 0] & within[b, 0]
    if sure != 0 and lowest_bit(sure) == lowest_bit(maybe):
        pivot = lowest_bit(sure)
    else:
        pivot = first_in_lune(lengths, a, b, within[a], within[b])
        if pivot < 0:
            keep(kept, a, b)
            return
    home = pivot >> 6
    hubs = shorter[a, home] & shorter[b, home] & shorter[pivot, home]  # surely joined
    hub = 64 * home + lowest_bit(hubs) if hubs != 0 else pivot
    latest = pivot
    for word in range(home, within.shape[1]):
        linked = shorter[pivot, word] | shorter[hub, word] | shorter[latest, word]
        rest = within[a, word] & within[b, word] & ~linked
        while rest != 0:
            v = 64 * word + lowest_bit(rest)
            rest ^= bit(v)
            sure = shorter[a, word] & shorter[b, word] & bit(v)
            if sure == 0 and not in_lune(lengths, a, b, v):
                continue
            latest = v
            rest &= ~shorter[v, word]
            if (shorter[v, home] & hubs) != 0 or v == pivot:
                continue
            if not _is_joined(lengths, within, a, b, pivot, v):
                keep(kept, a, b)
                keep(kept, a, v)
                keep(kept, b, v)
                keep(kept, a, pivot)
                keep(kept, b, pivot)
