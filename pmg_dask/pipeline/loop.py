"""The one loop behind `measure`, `analyze` and `sweep`: find what is missing, and compute it."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import groupby
from typing import TYPE_CHECKING, Protocol, TypeAlias

from pmg_dask._base.arrays import device_name
from pmg_dask.pipeline.searches import Searches
from pmg_dask.plan import run_tasks, tasks
from pmg_dask.plan.cells import Plan
from pmg_dask.plan.cost import AnyWork
from pmg_dask.plan.jobs import RunWork
from pmg_dask.plan.tasks import OnError, Record, Work
from pmg_dask.plan.variants import halves_of, variants_of
from pmg_dask.results.tally import ScreeningTally, Tally
from pmg_dask.store.sources import Source

if TYPE_CHECKING:
    from pmg_dask.results.folder import ResultsFolder

Arrivals: TypeAlias = Generator[tuple[str, list[Record]], None, None]
"""Records as they are finished, with the name of the device that computed them."""

_BATCH_BYTES = 2**27


class Executor(Protocol):
    """Where work is computed."""

    @property
    def source(self) -> Source: ...

    def compute(self, works: Sequence[Work], tally: Tally, doing: str) -> Arrivals:
        """Compute the cells that `tally` lacks. `doing` begins a message, as in "Measuring"."""

    def compute_runs(self, works: Sequence[RunWork], tally: Tally) -> Arrivals:
        """Compute the steps that see whole runs, or their tiles."""


@dataclass(frozen=True)
class InProcess:
    """Computes in the caller's process, on the device that holds the rows."""

    source: Source
    gpu: bool
    on_error: OnError

    def compute(self, works: Sequence[Work], tally: Tally, doing: str) -> Arrivals:
        recipe, device = tally.plan.recipe, device_name(self.gpu)
        count = max(1, _BATCH_BYTES // max(work.input_bytes for work in works))
        for start in range(0, len(works), count):
            batch = works[start : start + count]
            clouds = []
            for run, cells in groupby((work.cell for work in batch), lambda cell: cell.run):
                clouds += self.source.clouds(tally.runs[run], [cell.position for cell in cells])
            interims = tasks.geometry(clouds, batch, recipe, self.gpu, self.on_error)
            yield device, tasks.ripser(interims, recipe, self.on_error)

    def compute_runs(self, works: Sequence[RunWork], tally: Tally) -> Arrivals:
        recipe, device = tally.plan.recipe, device_name(self.gpu)
        for work in works:
            yield device, run_tasks.compute(self.source, [work], recipe, self.gpu, self.on_error)


class Workload:
    """A plan, its sensitivity variants and its halves, with a tally of each.

    The rows are screened first, since the common size depends on how many of them are usable.
    With a `folder`, what is saved there counts as done, and new records are saved as they arrive.
    """

    def __init__(
        self, plan: Plan, folder: ResultsFolder | None = None, screen: bool = True
    ) -> None:
        self._plan, self._folder = plan, folder
        self._screening = ScreeningTally(plan) if screen and plan.needs_screening else None
        if self._screening:
            self._load([self._screening])
        self._open_tallies()

    def missing(self) -> list[AnyWork]:
        """What is left to do. Until the rows are screened, it assumes that all are usable."""
        tallies = [self._screening, *self._tallies()]
        of_cells = [work for tally in tallies if tally for work in tally.missing()]
        return [*of_cells, *self._searches().works]

    def run(self, executor: Executor) -> None:
        screening = self._screening
        if screening and self._fill(screening, [screening], executor, "Screening the rows of"):
            self._open_tallies()
            if self._folder:
                self._folder.begin(self.tally.plan)
        tallies = self._tallies()
        if self.tally.plan.jobs:
            self._fill_runs(executor)
        self._fill(self.tally, tallies, executor, "Measuring")
        for (setting, value), tally in self.variants.items():
            self._fill(tally, tallies, executor, f"With {setting} = {value}, measuring")
        for i, tally in enumerate(self.halves, 1):
            doing = f"For the intervals ({i} of {len(self.halves)}), measuring halves of"
            self._fill(tally, [tally], executor, doing)

    def _searches(self) -> Searches:
        return Searches(self.tally, self._folder.folder if self._folder else None)

    def _tallies(self) -> list[Tally]:
        return [self.tally, *self.variants.values(), *self.halves]

    def _open_tallies(self) -> None:
        plan = self._plan
        if self._screening:
            plan = replace(plan, screened=dict(self._screening.outcomes))
        variants = variants_of(plan)
        for each in plan, *variants.values():
            each.check_sizes()
        self.tally = Tally(plan)
        self.variants = {change: Tally(variant) for change, variant in variants.items()}
        self.halves = [Tally(half) for half in halves_of(plan)]
        self._load(self._tallies())

    def _load(self, tallies: Sequence[Tally]) -> None:
        if self._folder:
            self._folder.load(tallies)
            for tally in tallies:
                tally.forget_failures()

    def _fill(
        self, tally: Tally, everyone: Sequence[Tally], executor: Executor, doing: str
    ) -> bool:
        """Compute what a tally lacks, and say whether it lacked anything.

        Every tally hears of each record, so nothing that they share is computed twice.
        """
        if not (works := tally.missing()):
            return False
        with closing(executor.compute(works, tally, doing)) as arrivals:
            for device, records in arrivals:
                self._keep(records, device, everyone)
        return True

    def _fill_runs(self, executor: Executor) -> None:
        searches = self._searches()
        if not searches.works:
            return
        with closing(executor.compute_runs(searches.works, self.tally)) as arrivals:
            for device, records in arrivals:
                if of_classes := searches.take(records, executor.source):
                    self._keep(of_classes, device, [self.tally])
                    searches.tidy()

    def _keep(self, records: Sequence[Record], device: str, tallies: Sequence[Tally]) -> None:
        if self._folder:
            self._folder.save(records, device)
        for tally in tallies:
            tally.add(records, device)
