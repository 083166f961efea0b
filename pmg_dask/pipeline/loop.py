"""The one loop behind `measure`, `analyze` and `sweep`: find what is missing, and compute it."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Protocol, TypeAlias

from pmg_dask._base.arrays import Array, device_name
from pmg_dask.plan import tasks
from pmg_dask.plan.cells import Cell, Plan
from pmg_dask.plan.cost import input_bytes
from pmg_dask.plan.tasks import OnError, Record, Work
from pmg_dask.plan.variants import variants_of
from pmg_dask.results.tally import ScreeningTally, Tally

if TYPE_CHECKING:
    from pmg_dask.results.folder import ResultsFolder

Arrivals: TypeAlias = Generator[tuple[str, list[Record]], None, None]
"""Records as they are finished, with the name of the device that computed them."""

_BATCH_BYTES = 2**27


class Executor(Protocol):
    """Where work is computed."""

    def compute(self, works: Sequence[Work], tally: Tally, doing: str) -> Arrivals:
        """Compute what `tally` lacks. `doing` begins a message, as in "Measuring"."""


@dataclass(frozen=True)
class InProcess:
    """Computes in the caller's process, on the device that holds the rows."""

    rows_of: Callable[[Cell], Array]
    gpu: bool
    on_error: OnError

    def compute(self, works: Sequence[Work], tally: Tally, doing: str) -> Arrivals:
        recipe, device = tally.plan.recipe, device_name(self.gpu)
        count = max(1, _BATCH_BYTES // max(map(input_bytes, works)))
        for start in range(0, len(works), count):
            batch = works[start : start + count]
            clouds = [self.rows_of(work.cell) for work in batch]
            interims = tasks.geometry(clouds, batch, recipe, self.gpu, self.on_error)
            yield device, tasks.ripser(interims, recipe, self.on_error)


class Workload:
    """A plan and its sensitivity variants, with a tally of each.

    The rows are screened first, since the common size depends on how many of them are usable.
    With a `folder`, what is saved there counts as done, and new records are saved as they arrive.
    """

    def __init__(
        self, plan: Plan, folder: ResultsFolder | None = None, screen: bool = True
    ) -> None:
        self._plan, self._folder = plan, folder
        self._screening = ScreeningTally(plan) if screen and plan.draws_samples else None
        if self._screening:
            self._load([self._screening])
        self._open_tallies()

    def missing(self) -> list[Work]:
        """What is left to do. Until the rows are screened, it assumes that all are usable."""
        tallies = [self._screening, self.tally, *self.variants.values()]
        return [work for tally in tallies if tally for work in tally.missing()]

    def run(self, executor: Executor) -> None:
        screening = self._screening
        if screening and self._fill(screening, [screening], executor, "Screening the rows of"):
            self._open_tallies()
            if self._folder:
                self._folder.begin(self.tally.plan)
        tallies = [self.tally, *self.variants.values()]
        self._fill(self.tally, tallies, executor, "Measuring")
        for (setting, value), tally in self.variants.items():
            self._fill(tally, tallies, executor, f"With {setting} = {value}, measuring")

    def _open_tallies(self) -> None:
        plan = self._plan
        if self._screening:
            plan = replace(plan, screened=dict(self._screening.outcomes))
        variants = variants_of(plan)
        for each in plan, *variants.values():
            each.check_sizes()
        self.tally = Tally(plan)
        self.variants = {change: Tally(variant) for change, variant in variants.items()}
        self._load([self.tally, *self.variants.values()])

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
                if self._folder:
                    self._folder.save(records, device)
                for each in everyone:
                    each.add(records, device)
        return True
