"""The search for a run's kNN graph, and the tiles that it is cut into.

The queries are read once, as one *panel* if the workers have room for that. A *tile* then streams
some classes past a panel. So the run is read once for its queries, and once more for each panel.
"""

import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import xxhash

from pmg_dask._base.axes import describe
from pmg_dask.measures.knn_graph import graph_key
from pmg_dask.measures.screening import KINDS, rows_of_kind
from pmg_dask.measures.settings import Settings
from pmg_dask.measures.steps import Cost
from pmg_dask.plan.screened import Screened
from pmg_dask.store.runs import Run

TILE_SECONDS, MOST_TILES = 4.0, 64
"""A tile takes about so long on one core, unless a search would then have more than so many."""

LEAST_PANEL = 4096
"""With fewer queries, reading the run would take as long as the products."""

WHOLE_VALUES = 2**24
"""A quick search among no more values is one tile, in which each product serves both its sides."""

READ_VALUES = 2**22
"""Rows are read at least so many values at a time, in whole classes."""

LEAST_QUERIES = 20
"""The rows of a class that are queries, however many classes there are."""

_MEMORY_SHARE = 0.5  # of a worker's, for one tile


class Tile(NamedTuple):
    """The panel of the queries from `first` up to `last`, against some classes."""

    first: int
    last: int
    classes: range

    def __str__(self) -> str:
        return f"{self.first}-{self.last}-{self.classes.start}-{self.classes.stop}"


@dataclass(frozen=True)
class Search:
    """For the neighbours of a run's rows. It is small enough to send to a worker."""

    subject: Screened
    training: Screened | None  # the run in which they are looked for, if not their own
    settings: Settings

    @cached_property
    def key(self) -> str:
        """Names all that the graph depends on."""
        runs = [each and (each.run.digest, each.odd()) for each in (self.subject, self.training)]
        groups = self.subject.run.has_groups and self.subject.run.extras
        seen = graph_key(self.settings), runs, groups
        return xxhash.xxh3_128_hexdigest(repr(seen).encode())

    @property
    def searched(self) -> Screened:
        return self.training or self.subject

    @property
    def k(self) -> int:
        """One more than purity takes, for the neighbour that would move up if a row were gone."""
        return self.settings.purity_k + 1

    def query_counts(self) -> np.ndarray:
        """For each class: all its rows, or as many as keep the run within its limit."""
        sizes = np.array(self.subject.run.sizes)
        most = self.settings.neighbour_rows
        if most == "all" or sizes.sum() <= most:
            return sizes
        ordered = np.sort(sizes)
        left = most - (np.cumsum(ordered) - ordered)  # after smaller classes
        shares = left // np.arange(len(sizes), 0, -1)
        return np.minimum(sizes, max(LEAST_QUERIES, shares[np.argmax(ordered > shares)]))

    def queries(self) -> np.ndarray:
        """The positions of the rows whose neighbours are found. A sample takes odd rows last."""
        run, starts = self.subject.run, self.subject.run.starts
        parts = []
        for c, count in enumerate(self.query_counts()):
            rows = np.arange(run.sizes[c])
            if count < len(rows):
                seed = [self.settings.random_seed, zlib.crc32(run.labels[c].encode())]
                turns = np.random.default_rng(seed).random(len(rows))
                for kind in KINDS:
                    turns[rows_of_kind(self.subject.outcomes[c], kind)] += 1
                rows = np.sort(np.argsort(turns)[:count])
            parts.append(starts[c] + rows)
        return np.concatenate(parts)

    def is_symmetric(self, tile: Tile) -> bool:
        """Whether a tile is of all a small run's rows against each other."""
        run = self.subject.run
        is_whole = tile == (0, sum(run.sizes), range(len(run.sizes)))
        return is_whole and not self.training and tile.last * run.width <= WHOLE_VALUES

    def works(self, memory: float) -> list[TileWork]:
        """The tiles, panel by panel, for workers that have so many bytes."""
        tiles = self._tiles(memory)
        return [TileWork(self, tile, self._cost(tile), len(tiles) > 1) for tile in tiles]

    def read_values(self, tile: Tile) -> int:
        """A large panel gets large blocks, which keep a GPU busy between two reads."""
        return max(READ_VALUES, (tile.last - tile.first) * self.subject.run.width // 8)

    def _tiles(self, memory: float) -> list[Tile]:
        run, total = self.searched.run, int(self.query_counts().sum())
        whole = Tile(0, total, range(len(run.sizes)))
        seconds = self._cost(whole).seconds
        wanted = min(MOST_TILES, math.ceil(seconds / TILE_SECONDS))
        parts = spans(run, math.ceil(sum(run.sizes) * run.width / wanted), whole.classes)
        parts = parts if wanted > 1 else [whole.classes]

        # Panels are halved until they fit, and until a few large classes make enough tiles.
        panels = 1
        while total // panels >= 2 * LEAST_PANEL:
            needed = self._cost(whole._replace(last=total // panels)).bytes
            if needed <= _MEMORY_SHARE * memory and 2 * panels * len(parts) >= wanted:
                break
            panels *= 2
        cuts = [total * i // panels for i in range(panels + 1)]
        return [Tile(*panel, classes) for panel in pairwise(cuts) for classes in parts]

    def _cost(self, tile: Tile) -> Cost:
        run, queries = self.searched.run, tile.last - tile.first
        rows = sum(run.sizes[tile.classes.start : tile.classes.stop])
        products = queries / 2 if self.is_symmetric(tile) else queries  # for each row
        seconds = 0.02 + rows * (products * (3e-10 + 1.6e-11 * run.width) + 5e-9 * run.width)
        block = self.read_values(tile) + max(*run.sizes, *self.subject.run.sizes) * run.width
        per_value = 24 if self.settings.normalize else 16  # as read, and lifted in a few forms
        lists = 48 * self.k * queries + 24 * sum(run.sizes)
        return Cost(seconds, per_value * (block + queries * run.width) + lists)


class TileWork(NamedTuple):
    """One tile of a search."""

    search: Search
    tile: Tile
    cost: Cost
    has_siblings: bool  # other tiles, with which it may share its panel
    input_bytes: int = 0  # it reads as it goes, which its cost covers

    @property
    def key(self) -> str:
        return f"{self.search.key} {self.tile}"

    @property
    def panel_key(self) -> str:
        return f"{self.search.key} {self.tile.first}-{self.tile.last}"

    @property
    def name(self) -> str:
        return f"the search for neighbours in {describe(self.axes)}"

    @property
    def axes(self) -> Mapping[str, str]:
        return self.search.subject.run.axes

    @property
    def host_bytes(self) -> int:
        return self.cost.bytes


def spans(run: Run, values: int, classes: Sequence[int]) -> list[range]:
    """Cut ascending classes into adjacent stretches of at most so many values, or of one class."""
    stretches: list[range] = []
    held = 0
    for c in classes:
        held += run.sizes[c] * run.width
        if stretches and stretches[-1].stop == c and held <= values:
            stretches[-1] = range(stretches[-1].start, c + 1)
        else:
            stretches.append(range(c, c + 1))
            held = run.sizes[c] * run.width
    return stretches
