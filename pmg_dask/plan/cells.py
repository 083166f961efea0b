"""A plan, and its cells: one per class of each run."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import xxhash

from pmg_dask._base.arrays import Array
from pmg_dask._base.axes import describe
from pmg_dask._base.splits import is_training
from pmg_dask.measures.auto_k import choose_k, representatives
from pmg_dask.measures.outcome import Outcome
from pmg_dask.measures.run_view import Reads
from pmg_dask.measures.sampling import count_draws
from pmg_dask.measures.screening import KINDS, SCREENING, rows_left_out
from pmg_dask.measures.settings import Settings
from pmg_dask.measures.steps import ClassStep
from pmg_dask.plan.knn_tiles import Search
from pmg_dask.plan.recipe import Recipe
from pmg_dask.plan.screened import Screened
from pmg_dask.plan.sizes import CommonSize, equal_sizes
from pmg_dask.plan.whole_runs import RunStep
from pmg_dask.store.runs import Run

_CLEAN = Outcome()


class Cell(NamedTuple):
    """One class of one run."""

    run: int  # its position in the plan
    position: int  # among the run's classes
    label: str
    start: int  # its first row in the run
    n_samples: int
    digest: str
    accuracy: float | None
    left_out: bytes  # the positions of its copies and wild rows, as "<u4"
    n_usable: int  # the other rows
    size: int  # the points in each draw
    draws: int
    comparable: bool  # false if it is too small for the common size
    draws_key: str  # the same for two cells only if their draws are the same
    half: int


def name_of(cell: Cell, axes: Mapping[str, str]) -> str:
    """For messages. A cloud that is measured on its own is on no axes."""
    return f"class {cell.label!r} of {describe(axes)}" if axes else "the cloud"


@dataclass(frozen=True)
class Plan:
    """What a job covers: these runs, these measures, and all their classes or only some."""

    runs: Sequence[Run]
    recipe: Recipe
    classes: Sequence[str] | None = None

    # The outcome of screening for each class that has one so far, by the class's digest. Until it
    # has, all its rows count as usable. None means that rows are not screened.
    screened: Mapping[str, Outcome] | None = None
    # Each run's size if it is not to be worked out, such as the one that a saved sweep chose.
    fixed_sizes: Sequence[CommonSize | None] | None = None
    half: int = 0  # if not 0, which of the seeded halves of each class is measured

    @cached_property
    def draws_samples(self) -> bool:
        return bool(self.recipe.moved_by("sample_size"))

    @cached_property
    def needs_screening(self) -> bool:
        return self.draws_samples or self._sees_other_classes

    @property
    def _sees_other_classes(self) -> bool:
        return any(step.reads for step in self.recipe.whole_run.values())

    @cached_property
    def run_steps(self) -> dict[str, list[RunStep]]:
        """For each step that sees whole runs, its work in each run."""
        if not self.recipe.whole_run:
            return {}
        classes: list[list[int]] = [[] for _ in self.runs]
        for cell in self.cells:
            classes[cell.run].append(cell.position)
        trainings = {
            _apart_from_split(run): run
            for run in self.runs
            if is_training(run.axes.get("split", ""))
        }

        steps: dict[str, list[RunStep]] = {name: [] for name in self.recipe.whole_run}
        for run, positions in zip(self.runs, map(tuple, classes), strict=True):
            subject, split = self._screened(run), run.axes.get("split")
            searches = {Reads.KNN: Search(subject, None, self.recipe.settings)}
            training, other = None, trainings.get(_apart_from_split(run))
            if other and split and not is_training(split):
                training = self._screened(other)
                searches[Reads.KNN_IN_TRAINING] = replace(searches[Reads.KNN], training=training)
            for name, step in self.recipe.whole_run.items():
                read = {kind: search for kind, search in searches.items() if kind in step.reads}
                seen = subject if step.reads else Screened(run, ())
                beside = training if Reads.KNN_IN_TRAINING in read else None
                steps[name].append(RunStep(name, seen, positions, beside, read))
        return steps

    @cached_property
    def run_keys(self) -> dict[str, list[str]]:
        """Each step's `run_key`, by step and then by run."""
        return {
            name: [step.run_key(run.axes) if step.run_key else "" for run in self.runs]
            for name, step in self.recipe.steps.items()
        }

    @cached_property
    def sizes(self) -> Sequence[CommonSize | None]:
        """Each run's common size, or None if its classes are measured whole."""
        asked = self.recipe.settings.sample_size
        if self.fixed_sizes is not None:
            return self.fixed_sizes
        if asked == "all" or not self.draws_samples:
            return [None] * len(self.runs)
        if asked != "equal":
            return [CommonSize.of(asked)] * len(self.runs)
        usable = [list(map(self._usable, run.sizes, run.digests, strict=True)) for run in self.runs]
        return equal_sizes(self.runs, usable)

    @cached_property
    def cells(self) -> list[Cell]:
        wanted = set(self.classes or ())
        cells = []
        for index, run in enumerate(self.runs):
            start = 0
            for position, label in enumerate(run.labels):
                if not wanted or label in wanted:
                    cells.append(self._cell(index, position, start))
                start += run.sizes[position]
        return cells

    def input_keys(self, step: ClassStep) -> list[str]:
        """What the step's outcome for each cell is saved under."""
        if by_run := self.run_steps.get(step.name):
            return [by_run[cell.run].input_key(cell.position) for cell in self.cells]
        run_keys = self.run_keys[step.name]
        return [
            step.input_key(cell.digest, cell.draws_key, cell.label, run_keys[cell.run])
            for cell in self.cells
        ]

    def check_sizes(self) -> None:
        largest = max(self.cells, key=lambda cell: cell.size)
        self.recipe.check_size(largest.size, name_of(largest, self.runs[largest.run].axes))

    def screening(self) -> Plan:
        """The plan that screens this one's rows. A common size depends on all the classes."""
        settings = self.recipe.settings
        recipe = Recipe(Settings(measures=KINDS, normalize=settings.normalize), [SCREENING])
        everything = settings.sample_size == "equal" or self._sees_other_classes
        return Plan(self.runs, recipe, None if everything else self.classes)

    def with_k_chosen(self, rows_of: Callable[[Cell], Array]) -> Plan:
        """Replace k = "auto" by a number, from a few of the classes."""
        if self.recipe.settings.k != "auto":
            return self
        cells = Plan(self.runs, self.recipe.changed(k=20, sample_size="all")).cells
        chosen = representatives(cells, [cell.n_samples for cell in cells])
        k = choose_k([rows_of(cell) for cell in chosen], self.recipe.settings)
        return replace(self, recipe=self.recipe.changed(k=k))

    def _screened(self, run: Run) -> Screened:
        known = self.screened or {}
        return Screened(run, tuple(known.get(digest, _CLEAN) for digest in run.digests))

    def _left_out(self, digest: str) -> bytes:
        outcome = self.screened.get(digest) if self.screened else None
        return rows_left_out(outcome) if outcome else b""

    def _usable(self, n: int, digest: str) -> int:
        outcome = self.screened.get(digest) if self.screened else None
        return n - int(sum(outcome.values.values())) if outcome else n

    def _cell(self, index: int, position: int, start: int) -> Cell:
        run, common, settings = self.runs[index], self.sizes[index], self.recipe.settings
        label, n, digest = run.labels[position], run.sizes[position], run.digests[position]
        left_out, usable = self._left_out(digest), self._usable(n, digest)
        size = min(usable, common.points) if common else usable
        comparable = not common or usable >= common.least
        key = digest
        if left_out:
            key += f" without {xxhash.xxh3_64_hexdigest(left_out)}"
        if self.half:
            usable, size = max(1, usable // 2), max(1, size // 2)
            key += f" half {self.half} {settings.random_seed} {label}"
        draws = count_draws(usable, size, settings)
        if size < usable:
            key += f" {draws}x{size} {settings.random_seed} {label}"
        about = index, position, label, start, n, digest, run.accuracies[position]
        return Cell(*about, left_out, usable, size, draws, comparable, key, self.half)


def _apart_from_split(run: Run) -> tuple[object, ...]:
    return run.width, *((axis, value) for axis, value in run.axes.items() if axis != "split")
