"""What a worker does for a search: read a panel of queries, and stream a tile's classes past it.

A row is known by one int64. Its high half is the row's number in the user's data, by which ties
are broken, and its low half is its position in the run.
"""

import threading
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from pmg_dask._base.arrays import Array, device_namespace, namespace, to_host
from pmg_dask.geometry.nearest import NO_ROW, Nearest
from pmg_dask.measures.knn_graph import KnnGraph
from pmg_dask.measures.outcome import Outcome
from pmg_dask.measures.sampling import unit_rows
from pmg_dask.plan.knn_tiles import Search, Tile, TileWork, spans
from pmg_dask.plan.records import OnError, Record
from pmg_dask.store.runs import Run
from pmg_dask.store.sources import Source

_LIMITING_ROWS = 1024  # of a query's own class, which give it its first limit
_CPU_PART = 4096  # queries. A few classes have tighter bounds than the whole run has.


class Block(NamedTuple):
    """Rows that are offered to a search."""

    rows: Array
    numbers: np.ndarray
    groups: np.ndarray


class Lists(NamedTuple):
    """The nearest rows of some queries, as `Nearest` has them."""

    queries: np.ndarray  # positions among the search's queries
    rows: np.ndarray
    squared: np.ndarray

    @classmethod
    def empty(cls, count: int, k: int) -> Lists:
        return cls(np.arange(count), np.full((count, k), NO_ROW), np.full((count, k), np.inf))

    @classmethod
    def of(cls, outcome: Outcome, k: int) -> Lists:
        queries, rows = (np.frombuffer(outcome.data[name], "<i8") for name in ("queries", "rows"))
        squared = np.frombuffer(outcome.data["squared"], "<f8")
        return cls(queries, rows.reshape(-1, k), squared.reshape(-1, k))

    def as_outcome(self) -> Outcome:
        """Without the empty lists, which in a tile of a large run are most."""
        filled = self.rows[:, 0] != NO_ROW
        return Outcome(data={name: x[filled].tobytes() for name, x in self._asdict().items()})

    def merge(self, tile: Lists) -> None:
        """Take in a tile's lists. These must be of all the queries."""
        rows, squared = tile.rows.copy(), tile.squared.copy()
        shared = self.rows[tile.queries, 0] != NO_ROW
        both_rows = np.hstack([self.rows[tile.queries[shared]], rows[shared]])
        both_squared = np.hstack([self.squared[tile.queries[shared]], squared[shared]])
        order = np.lexsort((both_rows, both_squared))[:, : rows.shape[1]]
        rows[shared] = np.take_along_axis(both_rows, order, 1)
        squared[shared] = np.take_along_axis(both_squared, order, 1)
        self.rows[tile.queries], self.squared[tile.queries] = rows, squared

    def as_graph(self, search: Search) -> KnnGraph:
        filled = (self.rows != NO_ROW).all(axis=0)
        positions = self.rows[:, filled] & 0xFFFFFFFF
        return KnnGraph(search.queries(), positions, np.sqrt(self.squared[:, filled]))


class Panel:
    """Queries that stay on a worker for all their tiles. Other workers are sent a copy.

    Each thread prepares them once for itself, and carries their limits from tile to tile.
    """

    def __init__(self, rows: Array, own: np.ndarray, limits: np.ndarray) -> None:
        """Each query passes over its `own` group, and has k others within its squared limit."""
        self._rows, self._own, self._limits = rows, own, limits
        self._thread = threading.local()

    def __reduce__(self) -> tuple[Any, ...]:
        return Panel, (self._rows, self._own, self._limits)

    def __sizeof__(self) -> int:
        return self._rows.nbytes + self._own.nbytes + self._limits.nbytes

    def nearest(self, blocks: Iterator[Block], k: int, gpu: bool) -> Lists:
        """Each query's nearest among these rows, leaving out any that are known not to count."""
        # Lists that an error has left half filled must not be used again.
        parts = vars(self._thread).pop("parts", None) or self._prepare(k, gpu)
        for block in blocks:
            for part in parts:
                part.offer(*block)
        rows, squared = map(np.vstack, zip(*(part.take() for part in parts), strict=True))
        self._thread.parts = parts
        return Lists(np.arange(len(rows)), rows, squared)

    def _prepare(self, k: int, gpu: bool) -> list[Nearest]:
        xp, total = device_namespace(gpu), len(self._rows)
        count = 1 if gpu else -(-total // _CPU_PART)
        parts = []
        for i in range(count):
            some = slice(total * i // count, total * (i + 1) // count)
            parts.append(Nearest(xp.asarray(self._rows[some]), self._own[some], k))
            parts[-1].limit_to(self._limits[some])
        return parts


def read_panel(source: Source, work: TileWork, gpu: bool, on_error: OnError) -> Panel | Outcome:
    """A tile's queries, or the failure to read them."""
    try:
        return _panel(source, work.search, work.tile, gpu)
    except Exception as error:
        on_error(work.name, error)
        return Outcome.failed(error)


def search_tile(
    source: Source, work: TileWork, panel: Panel | Outcome | None, gpu: bool, on_error: OnError
) -> Record:
    """Without a `panel`, the tile reads its own."""
    if isinstance(panel, Outcome):
        return record_of(work, panel)
    try:
        return record_of(work, _lists(source, work.search, work.tile, panel, gpu).as_outcome())
    except Exception as error:
        on_error(work.name, error)
        return record_of(work, Outcome.failed(error))


def record_of(work: TileWork, outcome: Outcome) -> Record:
    return Record(work.key, "knn", [outcome])


def _lists(source: Source, search: Search, tile: Tile, panel: Panel | None, gpu: bool) -> Lists:
    run, xp = search.searched.run, device_namespace(gpu)
    numbers, usable = _numbers(source, run), search.searched.usable()
    groups = search.searched.groups(source)
    if search.is_symmetric(tile):
        x = _scaled(xp.asarray(_joined(source.clouds(run, tile.classes))), search)
        return _among_usable(Block(x, numbers, groups), usable, search.k)

    def blocks() -> Iterator[Block]:
        starts = run.starts
        for span in spans(run, search.read_values(tile), tile.classes):
            here = slice(starts[span.start], starts[span.stop])
            rows = _chosen(_joined(source.clouds(run, span)), usable[here])
            known_as = (each[here][usable[here]] for each in (numbers, groups))
            yield Block(_scaled(xp.asarray(rows), search), *known_as)

    lists = (panel or _panel(source, search, tile, gpu)).nearest(blocks(), search.k, gpu)
    return lists._replace(queries=tile.first + lists.queries)


def _panel(source: Source, search: Search, tile: Tile, gpu: bool) -> Panel:
    """A query's limit comes from its own class. With it, other classes are cheap to rule out."""
    run, searched, xp = search.subject.run, search.searched.run, device_namespace(gpu)
    positions = search.queries()[tile.first : tile.last]
    starts, searched_starts = run.starts, searched.starts
    numbers, usable = _numbers(source, searched), search.searched.usable()
    groups = search.searched.groups(source)
    own = np.full(len(positions), -1) if search.training else groups[positions]
    limits = np.full(len(positions), np.inf)
    namesakes = {label: c for c, label in enumerate(searched.labels)}

    panel: Array = None
    classes = np.unique(np.searchsorted(starts, positions, "right") - 1).tolist()
    for span in spans(run, search.read_values(tile), classes):
        for c, cloud in zip(span, source.clouds(run, span), strict=True):
            part = slice(*np.searchsorted(positions, starts[c : c + 2]))
            queries = _scaled(cloud[namespace(cloud).asarray(positions[part] - starts[c])], search)
            if panel is None:
                panel = namespace(queries).empty((len(positions), run.width), queries.dtype)
            panel[part] = queries
            if (same := namesakes.get(run.labels[c])) is None:
                continue
            first = searched_starts[same]
            some = np.flatnonzero(usable[first : searched_starts[same + 1]])
            some = some[:: 1 + len(some) // _LIMITING_ROWS]
            if len(some) >= search.k:
                rows = source.clouds(searched, [same])[0] if search.training else cloud
                nearest = Nearest(xp.asarray(queries), own[part], search.k)
                rows = _scaled(rows[namespace(rows).asarray(some)], search)
                nearest.offer(rows, numbers[first + some], groups[first + some])
                limits[part] = to_host(nearest.squared[:, -1])
    return Panel(panel, own, limits)


def _among_usable(run: Block, usable: np.ndarray, k: int) -> Lists:
    """Each row's nearest among the usable ones."""
    lists = Lists.empty(len(usable), k)
    kept = Block(_chosen(run.rows, usable), run.numbers[usable], run.groups[usable])
    if usable.any():
        nearest = Nearest(kept.rows, kept.groups, k)
        nearest.offer_queries(kept.numbers)
        lists.rows[usable], lists.squared[usable] = nearest.take()
    if (odd := ~usable).any():
        nearest = Nearest(_chosen(run.rows, odd), run.groups[odd], k)
        nearest.offer(*kept)
        lists.rows[odd], lists.squared[odd] = nearest.take()
    return lists


def _numbers(source: Source, run: Run) -> np.ndarray:
    given = source.array(run, "rows")
    assert given is not None
    return given.astype(np.int64) << 32 | np.arange(len(given))


def _joined(clouds: Sequence[Array]) -> Array:
    return namespace(clouds[0]).concatenate(clouds) if len(clouds) > 1 else clouds[0]


def _chosen(rows: Array, kept: np.ndarray) -> Array:
    return rows if kept.all() else rows[namespace(rows).asarray(np.flatnonzero(kept))]


def _scaled(rows: Array, search: Search) -> Array:
    return unit_rows(rows) if search.settings.normalize else rows
