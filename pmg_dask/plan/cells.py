"""A plan, and its cells: one per class of each run."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

from pmg_dask._base.arrays import Array
from pmg_dask._base.axes import describe
from pmg_dask.measures.auto_k import choose_k, representatives
from pmg_dask.measures.recipe import Recipe
from pmg_dask.measures.sampling import common_size, count_draws
from pmg_dask.measures.steps import ClassStep
from pmg_dask.store.runs import Run


class Cell(NamedTuple):
    """One class of one run."""

    run: int  # its position in the plan
    label: str
    start: int  # its first row in the run
    n_samples: int
    digest: str
    accuracy: float | None
    size: int  # the points in each draw
    draws: int
    comparable: bool  # false if it is too small for the common size
    draws_key: str  # the same for two cells only if their draws are the same


def name_of(cell: Cell, axes: Mapping[str, str]) -> str:
    """For messages. A cloud that is measured on its own is on no axes."""
    return f"class {cell.label!r} of {describe(axes)}" if axes else "the cloud"


@dataclass(frozen=True)
class Plan:
    """What a job covers: these runs, these measures, and all their classes or only some."""

    runs: Sequence[Run]
    recipe: Recipe
    classes: Sequence[str] | None = None

    @cached_property
    def run_keys(self) -> dict[str, list[str]]:
        """Each step's `run_key`, by step and then by run."""
        return {
            name: [step.run_key(run.axes) if step.run_key else "" for run in self.runs]
            for name, step in self.recipe.steps.items()
        }

    @cached_property
    def cells(self) -> list[Cell]:
        settings = self.recipe.settings
        sampled = bool(self.recipe.moved_by("sample_size"))
        wanted = set(self.classes or ())
        cells = []
        for index, run in enumerate(self.runs):
            common = common_size(run.sizes, settings) if sampled else None
            start = 0
            for label, n, digest, accuracy in zip(
                run.labels, run.sizes, run.digests, run.accuracies, strict=True
            ):
                size = min(n, common or n)
                draws = count_draws(n, size, settings)
                drawn = "" if size == n else f" {draws}x{size} {settings.random_seed} {label}"
                if not wanted or label in wanted:
                    sampling = size, draws, n >= (common or n), digest + drawn
                    cells.append(Cell(index, label, start, n, digest, accuracy, *sampling))
                start += n
        return cells

    def input_keys(self, step: ClassStep) -> list[str]:
        """What the step's outcome for each cell is saved under."""
        run_keys = self.run_keys[step.name]
        return [
            step.input_key(cell.digest, cell.draws_key, cell.label, run_keys[cell.run])
            for cell in self.cells
        ]

    def check_sizes(self) -> None:
        largest = max(self.cells, key=lambda cell: cell.size)
        self.recipe.check_size(largest.size, name_of(largest, self.runs[largest.run].axes))

    def with_k_chosen(self, rows_of: Callable[[Cell], Array]) -> Plan:
        """Replace k = "auto" by a number, from a few of the classes."""
        if self.recipe.settings.k != "auto":
            return self
        cells = Plan(self.runs, self.recipe.changed(k=20, sample_size="all")).cells
        chosen = representatives(cells, [cell.n_samples for cell in cells])
        k = choose_k([rows_of(cell) for cell in chosen], self.recipe.settings)
        return replace(self, recipe=self.recipe.changed(k=k))
