"""How far a sweep has come: a bar in the terminal, and a page for the dashboard."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn

from pmg_dask._base.axes import AXES
from pmg_dask.analysis.groups import Pairs, groups, short_names
from pmg_dask.report import html
from pmg_dask.results.dataset import to_dataset
from pmg_dask.results.tally import STATUSES, ScreeningTally, Tally

_PAGE_SHARE = 0.03  # of the driver's time
_LOG_SECONDS = 30


class Monitor:
    """Shows the state of a tally, no more often than a reader needs."""

    def __init__(
        self, tally: Tally, console: Console, show_page: Callable[[str], None], tiles: int = 0
    ) -> None:
        """While whole runs are worked on, no cell finishes, and so many `tiles` are counted."""
        self._tiles, self._works_done = tiles, 0
        self._total, self._unit = tiles or len(tally.cells), "tiles" if tiles else "cells"
        self._tally, self._console, self._show_page = tally, console, show_page
        self._of_run = np.array([cell.run for cell in tally.cells])
        self._origin = time.monotonic(), self._finished()
        self._next_bar = self._next_page = 0.0
        self._next_log = time.monotonic() + _LOG_SECONDS

    @contextmanager
    def watching(self) -> Iterator[Callable[[int], None]]:
        """Gives a function to call, with the works that are done, whenever that may change."""
        total, unit = self._total, self._unit.title()
        columns = TextColumn(unit), BarColumn(), MofNCompleteColumn(), "{task.description}"
        with Progress(*columns, console=self._console, refresh_per_second=4) as bar:
            task = bar.add_task("", total=total)

            def update(works_done: int, last: bool = False) -> None:
                self._works_done = works_done
                now = time.monotonic()
                if now < self._next_bar and not last:
                    return
                self._next_bar = now + 0.25
                finished = self._finished()
                pace = self._pace(finished)
                bar.update(task, completed=finished, description=pace)
                if now > self._next_log and not self._console.is_terminal:
                    self._next_log = now + _LOG_SECONDS
                    self._console.print(f"{unit} {finished}/{total} {pace}")
                if now > self._next_page or last:
                    start = time.thread_time()
                    self._show_page(self._page(finished, pace))
                    cost = time.thread_time() - start if finished else 0
                    self._next_page = now + max(1.0, cost / _PAGE_SHARE)

            yield update
            update(self._works_done, last=True)

    def _finished(self) -> int:
        if self._tiles:
            return self._works_done
        return int((self._tally.statuses() != STATUSES.index("pending")).sum())

    def _pace(self, finished: int) -> str:
        since, then = self._origin
        if finished == then:
            return "starting"
        rate = (finished - then) / (time.monotonic() - since)
        left = timedelta(seconds=round((self._total - finished) / rate))
        return f"{rate:,.1f} {self._unit} a second, {left} left"

    def _page(self, finished: int, pace: str) -> str:
        tally = self._tally
        counts = np.zeros((len(tally.runs), len(STATUSES)), int)
        np.add.at(counts, (self._of_run, tally.statuses()), 1)
        screening = isinstance(tally, ScreeningTally)
        so_far = groups(to_dataset(tally)) if finished and not screening else []
        correlations = {
            name: [_so_far(group.pairs(name)) for group in so_far]
            for name in (tally.plan.recipe.meanings if so_far else ())
        }
        return html.render(
            "sweep.html",
            finished=finished,
            total=self._total,
            unit=self._unit,
            pace=pace,
            screening=screening,
            axes=[axis for axis in AXES if any(axis in run.axes for run in tally.runs)],
            statuses=STATUSES,
            runs=[
                (run.axes, dict(zip(STATUSES, row, strict=True)))
                for run, row in zip(tally.runs, counts.tolist(), strict=True)
            ],
            groups=short_names([group.axes for group in so_far]),
            correlations=correlations,
        )


def _so_far(pairs: Pairs) -> str:
    return "–" if pairs.obstacle() else f"{pairs.pearson():+.2f} ({len(pairs.classes)})"
