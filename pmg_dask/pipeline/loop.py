"""The one loop behind `measure`, `analyze` and `sweep`: find what is missing, and compute it."""

from __future__ import annotations

from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import groupby
from typing import TYPE_CHECKING, Protocol

from pmg_dask._base.arrays import device_name, gpu_memory
from pmg_dask._base.memory import free_memory
from pmg_dask.measures.outcome import Outcome
from pmg_dask.pipeline.searches import Searches
from pmg_dask.plan import knn_tasks, tasks, whole_runs
from pmg_dask.plan.cells import Plan
from pmg_dask.plan.cost import AnyWork
from pmg_dask.plan.knn_tiles import Search, TileWork
from pmg_dask.plan.records import OnError, Record
from pmg_dask.plan.tasks import Work
from pmg_dask.plan.variants import halves_of, variants_of
from pmg_dask.plan.whole_runs import RunStep, RunWork
from pmg_dask.results.graphs import Graphs
from pmg_dask.results.tally import ScreeningTally, Tally
from pmg_dask.store.sources import Source

if TYPE_CHECKING:
    from pmg_dask.results.folder import ResultsFolder

type Arrivals = Generator[tuple[str, list[Record]]]
"""Records as they are finished, with the name of the device that computed them."""

_BATCH_BYTES = 2**27


class Executor(Protocol):
    """Where work is computed."""

    def compute(self, works: Sequence[Work], tally: Tally, doing: str) -> Arrivals:
        """Compute the cells that `tally` lacks. `doing` begins a message, as in "Measuring"."""

    def search_memory(self, least: Sequence[TileWork]) -> float:
        """The bytes of the smallest worker that can compute these tiles."""

    def search(self, works: Sequence[TileWork]) -> Arrivals:
        """Compute tiles of the searches for kNN graphs."""

    def compute_runs(self, works: Sequence[RunWork], tally: Tally, graphs: Graphs) -> Arrivals:
        """Compute the steps that see whole runs."""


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

    def search_memory(self, least: Sequence[TileWork]) -> float:
        return gpu_memory() if self.gpu else free_memory()

    def search(self, works: Sequence[TileWork]) -> Arrivals:
        device, how = device_name(self.gpu), (self.gpu, self.on_error)
        for _, (first, *others) in groupby(works, lambda work: work.panel_key):
            panel = knn_tasks.read_panel(self.source, first, *how) if others else None
            for work in first, *others:
                yield device, [knn_tasks.search_tile(self.source, work, panel, *how)]
            del panel  # before the next is read

    def compute_runs(self, works: Sequence[RunWork], tally: Tally, graphs: Graphs) -> Arrivals:
        recipe, device = tally.plan.recipe, device_name(self.gpu)
        for work in works:
            read = {key: graphs.read(key) for key in work.graph_keys}
            yield device, whole_runs.compute(self.source, work, read, recipe, self.on_error)


class Workload:
    """A plan, its sensitivity variants and its halves, with a tally of each.

    The rows are screened first, since the common size depends on how many of them are usable.
    With a `folder`, what is saved there counts as done, and new records are saved as they arrive.
    """

    def __init__(
        self, plan: Plan, folder: ResultsFolder | None = None, screen: bool = True
    ) -> None:
        self._plan, self._folder = plan, folder
        self._graphs = folder.graphs if folder else Graphs()
        self._search_memory = 0.0  # until the workers are known, tiles are as small as can be
        self._screening = ScreeningTally(plan) if screen and plan.needs_screening else None
        if self._screening:
            self._load([self._screening])
        self._open_tallies()

    def missing(self) -> list[AnyWork]:
        """What is left to do. Until the rows are screened, it assumes that all are usable."""
        tallies = [self._screening, *self._tallies()]
        of_cells = [work for tally in tallies if tally for work in tally.missing()]
        steps = self.tally.missing_of_runs()
        tiles = Searches(self._lacking_graphs(steps), self._graphs, self._search_memory).works
        return [*of_cells, *tiles, *self._by_run(steps)]

    def run(self, executor: Executor) -> None:
        screening = self._screening
        if screening and self._fill(screening, [screening], executor, "Screening the rows of"):
            self._open_tallies()
            if self._folder:
                self._folder.begin(self.tally.plan)
        tallies = self._tallies()
        if self.tally.plan.run_steps:
            self._fill_runs(executor)
        self._fill(self.tally, tallies, executor, "Measuring")
        for (setting, value), tally in self.variants.items():
            self._fill(tally, tallies, executor, f"With {setting} = {value}, measuring")
        for i, tally in enumerate(self.halves, 1):
            doing = f"For the intervals ({i} of {len(self.halves)}), measuring halves of"
            self._fill(tally, [tally], executor, doing)

    def _lacking_graphs(self, steps: Sequence[RunStep]) -> list[Search]:
        searches = {search.key: search for each in steps for search in each.searches.values()}
        return [search for key, search in searches.items() if not self._graphs.has(key)]

    def _by_run(self, steps: Sequence[RunStep]) -> list[RunWork]:
        by_run: dict[object, list[RunStep]] = {}
        for each in steps:
            by_run.setdefault(tuple(each.subject.run.axes.items()), []).append(each)
        return [RunWork.of(own, self.tally.plan.recipe) for own in by_run.values()]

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
        """First the graphs that the steps read. A step fails if one of its searches does."""
        steps, ready = self.tally.missing_of_runs(), []
        failures = self._search(self._lacking_graphs(steps), executor)
        for each in steps:
            keys = [search.key for search in each.searches.values()]
            if failed := [key for key in keys if key in failures]:
                records = each.failed(failures[failed[0]], self.tally.plan.recipe)
                self._keep(records, "no device", [self.tally])
            else:
                ready.append(each)
        if works := self._by_run(ready):
            with closing(executor.compute_runs(works, self.tally, self._graphs)) as arrivals:
                for device, records in arrivals:
                    self._keep(records, device, [self.tally])

    def _search(self, wanted: Sequence[Search], executor: Executor) -> dict[str, Outcome]:
        """Save these graphs, and return the failures by their keys."""
        if not wanted:
            return {}
        least = [work for search in wanted for work in search.works(memory=0)]
        self._search_memory = executor.search_memory(least)
        searches = Searches(wanted, self._graphs, self._search_memory)
        with closing(executor.search(searches.works)) as arrivals:
            for _, records in arrivals:
                for record in records:
                    searches.take(record)
        return searches.failures

    def _keep(self, records: Sequence[Record], device: str, tallies: Sequence[Tally]) -> None:
        if self._folder:
            self._folder.save(records, device)
        for tally in tallies:
            tally.add(records, device)
