"""The work of a step that sees a whole run, and the tiles that its search is cut into."""

from __future__ import annotations

import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import xxhash

from pmg_dask._base.axes import describe
from pmg_dask.measures.outcome import Outcome
from pmg_dask.measures.screening import KINDS, rows_of_kind
from pmg_dask.measures.settings import Settings
from pmg_dask.measures.steps import Cost, WholeRun
from pmg_dask.store.runs import Run

TILE_ROWS = 4096
"""The rows that one tile asks about. With fewer, reading the others would take as long."""

TILE_VALUES = 2**28
"""The most values, in whole classes, that a tile compares them with: about 20 s on one core."""

WHOLE_VALUES, _WHOLE_SECONDS = 2**24, 4.0
"""A run within these limits is one tile, in which each product serves both of its sides."""

READ_VALUES = 2**22
"""Rows are read about so many at a time, or a class at a time if that is more."""

LEAST_ASKED = 20
"""The rows of a class that are asked about, however many classes there are."""

_ONE_TASK_SECONDS = 0.5


class Screened(NamedTuple):
    """A run, with the outcome of screening each of its classes."""

    run: Run
    outcomes: tuple[Outcome, ...]

    def odd_rows(self, kind: str) -> np.ndarray:
        """Positions in the run."""
        pairs = zip(self.run.starts, self.outcomes, strict=False)
        parts = [start + rows_of_kind(each, kind).astype(int) for start, each in pairs]
        return np.concatenate([np.empty(0, int), *parts])

    def identity(self) -> tuple[object, ...]:
        odd = [each.data.get(kind, b"") for each in self.outcomes for kind in KINDS]
        return self.run.digest, self.run.extras, odd if any(odd) else None


class Tile(NamedTuple):
    """Some of the asked rows, against some classes of their own run or of its training split."""

    first: int
    last: int
    classes: range
    in_training: bool

    def __str__(self) -> str:
        among = "training" if self.in_training else "own"
        return f"{self.first}-{self.last}-{among}-{self.classes.start}-{self.classes.stop}"


@dataclass(frozen=True)
class Job:
    """One step, for some classes of one run. It is small enough to send to a worker."""

    step: str
    subject: Screened
    classes: tuple[int, ...]
    training: Screened | None

    @cached_property
    def key(self) -> str:
        """Names all that the step sees."""
        seen = self.subject.identity(), self.classes, self.training and self.training.identity()
        return xxhash.xxh3_128_hexdigest(repr(seen).encode())

    def input_key(self, position: int) -> str:
        return f"{self.key} {position}"

    def searched(self, in_training: bool) -> Screened:
        return self.training if in_training and self.training else self.subject

    def asked_counts(self, settings: Settings) -> np.ndarray:
        """For each of `classes`: all its rows, or as many as keep the run within its limit."""
        sizes = np.array(self.subject.run.sizes)[list(self.classes)]
        if settings.neighbour_rows == "all" or sizes.sum() <= settings.neighbour_rows:
            return sizes
        ordered = np.sort(sizes)
        left = settings.neighbour_rows - (np.cumsum(ordered) - ordered)  # after smaller classes
        shares = left // np.arange(len(sizes), 0, -1)
        return np.minimum(sizes, max(LEAST_ASKED, shares[np.argmax(ordered > shares)]))

    def asked(self, settings: Settings) -> np.ndarray:
        """The positions of the rows whose neighbours are found. A sample takes odd rows last."""
        run, starts = self.subject.run, self.subject.run.starts
        parts = []
        for c, count in zip(self.classes, self.asked_counts(settings), strict=True):
            rows = np.arange(run.sizes[c])
            if count < len(rows):
                seed = [settings.random_seed, zlib.crc32(run.labels[c].encode())]
                turns = np.random.default_rng(seed).random(len(rows))
                for kind in KINDS:
                    turns[rows_of_kind(self.subject.outcomes[c], kind)] += 1
                rows = np.sort(np.argsort(turns)[:count])
            parts.append(starts[c] + rows)
        return np.concatenate(parts)

    @property
    def whole(self) -> Tile:
        """All the run's rows against each other."""
        sizes = self.subject.run.sizes
        return Tile(0, sum(sizes), range(len(sizes)), False)

    def tiles(self, settings: Settings) -> list[Tile]:
        total = int(self.asked_counts(settings).sum())
        count = -(-total // TILE_ROWS)
        cuts = [total * i // count for i in range(count + 1)]

        def against(in_training: bool) -> list[Tile]:
            parts = spans(self.searched(in_training).run, TILE_VALUES)
            return [
                Tile(*rows, classes, in_training) for classes in parts for rows in pairwise(cuts)
            ]

        fits = total == self.whole.last and total * self.subject.run.width <= WHOLE_VALUES
        is_quick = self._cost(self.whole).seconds <= _WHOLE_SECONDS
        own = [self.whole] if fits and is_quick else against(False)
        return own + (against(True) if self.training else [])

    def works(self, step: WholeRun, settings: Settings) -> list[RunWork]:
        """A task for each tile, or one for the whole job if that is quick or has no search."""
        run = self.subject.run
        tiles = self.tiles(settings) if step.searches else []
        works = [RunWork(self, tile, self._cost(tile)) for tile in tiles]
        if len(works) > 1 and sum(work.cost.seconds for work in works) > _ONE_TASK_SECONDS:
            return works
        costs = [step.run_cost(sum(run.sizes), run.width, len(run.sizes))]
        costs += [work.cost for work in works] or [Cost(0, 24 * max(run.sizes) * run.width)]
        seconds, memory = zip(*costs, strict=True)
        return [RunWork(self, None, Cost(sum(seconds), max(memory)))]

    def _cost(self, tile: Tile) -> Cost:
        run, asked = self.searched(tile.in_training).run, tile.last - tile.first
        rows = sum(run.sizes[tile.classes.start : tile.classes.stop])
        products = asked / 2 if tile == self.whole else asked  # for each row
        seconds = 0.02 + rows * (products * (3e-10 + 1.6e-11 * run.width) + 5e-9 * run.width)
        read = READ_VALUES + max(*run.sizes, *self.subject.run.sizes) * run.width
        return Cost(seconds, 16 * (read + asked * run.width) + 24 * sum(run.sizes))


class RunWork(NamedTuple):
    """One tile of a job, or with no tile, all of it."""

    job: Job
    tile: Tile | None
    cost: Cost

    @property
    def name(self) -> str:
        return f"the step {self.job.step} of {describe(self.axes)}"

    @property
    def axes(self) -> Mapping[str, str]:
        return self.job.subject.run.axes

    @property
    def input_bytes(self) -> int:
        return 0  # it reads as it goes, which its cost covers

    @property
    def host_bytes(self) -> int:
        return self.cost.bytes

    @property
    def points(self) -> int:
        return max(self.job.subject.run.sizes)


def spans(run: Run, values: int, classes: range | None = None) -> list[range]:
    """Cut the classes into stretches of at most so many values, or of one class."""
    classes = classes or range(len(run.sizes))
    cuts, held = [classes.start], 0
    for c in classes:
        if held and held + run.sizes[c] * run.width > values:
            cuts.append(c)
            held = 0
        held += run.sizes[c] * run.width
    return [range(start, stop) for start, stop in pairwise([*cuts, classes.stop])]
