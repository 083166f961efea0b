"""Cells: one per class of each run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from pmg_dask._base.axes import describe
from pmg_dask.measures.recipe import Recipe
from pmg_dask.measures.sampling import common_size, count_draws
from pmg_dask.measures.steps import Step
from pmg_dask.store.runs import Run


class Cell(NamedTuple):
    run: int
    label: str
    start: int  # its first row in the store
    n_samples: int
    digest: str
    accuracy: float | None
    size: int  # the points in each draw
    draws: int
    comparable: bool  # false if it is too small for its run's common size
    key: str  # names its draws


def input_key(cell: Cell, step: Step, run_key: str) -> str:
    """What a step's result is saved under, with the step's own key."""
    key = cell.digest if step.whole else cell.key
    return f"{key} {run_key} {cell.label}" if step.run_key or step.null else key


def name_of(cell: Cell, axes: Mapping[str, str]) -> str:
    return f"class {cell.label!r} of {describe(axes)}"


@dataclass(frozen=True)
class Plan:
    """What a job covers."""

    runs: Sequence[Run]
    recipe: Recipe
    classes: Sequence[str] | None = None

    @cached_property
    def run_keys(self) -> dict[str, list[str]]:
        """By step, and then by run: what else its results depend on."""
        return {
            name: [step.run_key(run.axes) if step.run_key else "" for run in self.runs]
            for name, step in self.recipe.steps.items()
        }

    @cached_property
    def cells(self) -> list[Cell]:
        settings = self.recipe.settings
        sampled = not all(step.whole for step in self.recipe.steps.values())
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

    def keys(self, step: Step) -> list[str]:
        """The `input_key` of each cell."""
        run_keys = self.run_keys[step.name]
        return [input_key(cell, step, run_keys[cell.run]) for cell in self.cells]

    def check_sizes(self) -> None:
        largest = max(self.cells, key=lambda cell: cell.size)
        self.recipe.check_size(largest.size, name_of(largest, self.runs[largest.run].axes))
