"""How far a sweep has come, over all its stages: a bar in the terminal, and a live page."""

import time
from collections import deque
from collections.abc import Callable, Sequence
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn

from pmg_dask.pipeline.loop import Workload
from pmg_dask.plan.cost import AnyWork
from pmg_dask.report import live
from pmg_dask.runtime.notices import Notices

_PAGE_SHARE = 0.03  # of the driver's time
_PAGE_SECONDS = 1.0  # between two pages, at least
_LOG_SECONDS = 30
_RATE_SECONDS = 60  # over which the pace is taken


class Monitor:
    """Shows a workload's state, no more often than a reader needs.

    Work is counted in the seconds that the plan expects of it, and the present pace turns what is
    left of those into real time.
    """

    def __init__(
        self,
        workload: Workload,
        name: str,
        console: Console,
        show: Callable[[str, str], None],
        notices: Notices,
    ) -> None:
        self._workload, self._name, self._console, self._show = workload, name, console, show
        self._notices = notices
        columns = BarColumn(), TaskProgressColumn(), "{task.description}"
        self._bar = Progress(*columns, console=console, refresh_per_second=4, transient=True)
        self._task = self._bar.add_task("", total=1)
        self._stage, self._unit, self._works = "Starting", "cells", 0
        self._before = self._in_stage = self._later = self._share = 0.0
        self._history: deque[tuple[float, int, float]] = deque()  # time, works and seconds done
        self._foresees = False
        self._next_bar = self._next_page = 0.0
        self._next_log = time.monotonic() + _LOG_SECONDS
        self._show_page("running", "")
        if console.is_terminal:
            self._bar.start()

    def begin(self, stage: str, works: Sequence[AnyWork], unit: str, is_prelude: bool) -> None:
        """The pace of a prelude, such as screening, says nothing of the user's own measures."""
        self._console.print(stage)
        self._before += self._in_stage
        self._stage, self._unit, self._works = stage, unit, len(works)
        self._in_stage = sum(work.cost.seconds for work in works)
        everything = sum(work.cost.seconds for work in self._workload.missing())
        self._later = max(0.0, everything - self._in_stage)
        self._foresees = not (is_prelude and self._workload.tally.plan.recipe.custom)
        self._history = deque([(time.monotonic(), 0, 0.0)])
        self._next_bar = 0.0

    def update(self, left: Callable[[], tuple[int, float]]) -> None:
        """`left` gives the stage's works that are not finished, and their expected seconds."""
        if (now := time.monotonic()) < self._next_bar:
            return
        self._next_bar = now + 0.25
        works, seconds = left()
        if self._works - works > self._history[-1][1]:
            self._history.append((now, self._works - works, self._in_stage - seconds))
        while len(self._history) > 3 and self._history[1][0] < now - _RATE_SECONDS:
            self._history.popleft()
        total = self._before + self._in_stage + self._later
        self._share = max(self._share, 1 - (seconds + self._later) / total)
        pace = self._pace(now, seconds + self._later)
        pace = "; ".join([pace, *self._notices.current()[:1]])
        self._bar.update(self._task, completed=self._share, description=pace)
        if now > self._next_log and not self._console.is_terminal:
            self._next_log = now + _LOG_SECONDS
            self._console.print(f"{self._share:.0%} done; {pace}")
        if now > self._next_page:
            start = time.thread_time()
            self._show_page("running", pace)
            self._next_page = now + min(
                30.0, max(_PAGE_SECONDS, (time.thread_time() - start) / _PAGE_SHARE)
            )

    def end(self, state: str, message: str = "") -> None:
        """`state` is "finished", "stopped" or "failed"."""
        if self._console.is_terminal:
            self._bar.stop()
        self._stage, self._share = message, 1.0 if state == "finished" else self._share
        self._show_page(state, "")

    def _pace(self, now: float, seconds_left: float) -> str:
        (since, works_then, then), (latest, works, done) = self._history[0], self._history[-1]
        if done <= then:
            return "starting"
        pace = f"{(works - works_then) / (latest - since):,.1f} {self._unit} a second"
        left = seconds_left * (latest - since) / (done - then)
        left = max(left - (now - latest), left / 2)
        return f"{pace}, {timedelta(seconds=round(left))} left" if self._foresees else pace

    def _show_page(self, state: str, pace: str) -> None:
        about = live.Status(self._name, state, self._stage, self._share, pace)
        self._show(live.page(about, self._workload.tally), state)
