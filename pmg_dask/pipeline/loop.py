"""The one loop behind `measure`, `analyze` and `sweep`: find what is missing, and compute it."""

from __future__ import annotations

from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol, TypeAlias

from pmg_dask._base.arrays import Array, device_name
from pmg_dask.plan import tasks
from pmg_dask.plan.cells import Cell, Plan
from pmg_dask.plan.cost import input_bytes
from pmg_dask.plan.tasks import OnError, Record, Work
from pmg_dask.plan.variants import variants_of
from pmg_dask.results.tally import Tally

if TYPE_CHECKING:
    from pmg_dask.results.folder import ResultsFolder

Arrivals: TypeAlias = Generator[tuple[str, list[Record]], None, None]
"""Records as they are finished, with the name of the device that computed them."""

_BATCH_BYTES = 2**27


class Executor(Protocol):
    """Where work is computed."""

    def compute(self, works: Sequence[Work], tally: Tally, purpose: str) -> Arrivals:
        """Compute what `tally` lacks. `purpose` says what for, unless it is the main plan."""


@dataclass(frozen=True)
class InProcess:
    """Computes in the caller's process, on the device that holds the rows."""

    rows_of: Callable[[Cell], Array]
    gpu: bool
    on_error: OnError

    def compute(self, works: Sequence[Work], tally: Tally, purpose: str) -> Arrivals:
        recipe, device = tally.plan.recipe, device_name(self.gpu)
        count = max(1, _BATCH_BYTES // max(map(input_bytes, works)))
        for start in range(0, len(works), count):
            batch = works[start : start + count]
            clouds = [self.rows_of(work.cell) for work in batch]
            interims = tasks.geometry(clouds, batch, recipe, self.gpu, self.on_error)
            yield device, tasks.ripser(interims, recipe, self.on_error)


class Workload:
    """A plan and its sensitivity variants, with a tally of each.

    With a `folder`, what is saved there counts as done, and new records are saved as they arrive.
    """

    def __init__(self, plan: Plan, folder: ResultsFolder | None = None) -> None:
        self._folder = folder
        variants = variants_of(plan)
        self.tally, *others = self._open([plan, *variants.values()])
        self.variants = dict(zip(variants, others, strict=True))

    def missing(self) -> list[Work]:
        return [work for tally in (self.tally, *self.variants.values()) for work in tally.missing()]

    def run(self, executor: Executor) -> None:
        tallies = [self.tally, *self.variants.values()]
        self._fill(self.tally, tallies, executor, "")
        for (setting, value), tally in self.variants.items():
            self._fill(tally, tallies, executor, f"with {setting} = {value}")

    def _open(self, plans: Sequence[Plan]) -> list[Tally]:
        for plan in plans:
            plan.check_sizes()
        tallies = [Tally(plan) for plan in plans]
        if self._folder:
            self._folder.load(tallies)
            for tally in tallies:
                tally.forget_failures()
        return tallies

    def _fill(
        self, tally: Tally, everyone: Sequence[Tally], executor: Executor, purpose: str
    ) -> None:
        """Every tally hears of each record, so nothing that they share is computed twice."""
        if not (works := tally.missing()):
            return
        with closing(executor.compute(works, tally, purpose)) as arrivals:
            for device, records in arrivals:
                if self._folder:
                    self._folder.save(records, device)
                for each in everyone:
                    each.add(records, device)
