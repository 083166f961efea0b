"""Keeping count of what a plan has and lacks, as records arrive."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from pmg_dask.measures.outcome import Outcome, average
from pmg_dask.measures.steps import AcrossClasses, Cost, Sees, WholeRun
from pmg_dask.plan.cells import Plan
from pmg_dask.plan.cost import cell_cost, host_bytes
from pmg_dask.plan.records import Record
from pmg_dask.plan.tasks import RunInfo, Work
from pmg_dask.plan.whole_runs import RunStep
from pmg_dask.results.entries import Entries
from pmg_dask.store.runs import embeddings_path

STATUSES = ("done", "undefined", "pending", "failed")
"""A cell has the last of these that any of its steps has."""

_DONE, _UNDEFINED, _PENDING, _FAILED = range(len(STATUSES))


class Tally:
    """The state of every cell of a plan. Diagrams are summarised as they pass, and not kept.

    Its tables have a row per cell, and a column per step.
    """

    def __init__(self, plan: Plan) -> None:
        self.plan, self.runs, self.cells = plan, plan.runs, plan.cells
        recipe, count = plan.recipe, len(plan.cells)
        self.values = {name: np.full(count, np.nan) for name in [*recipe.meanings, "duplicates"]}
        # The values that whole-run steps give beside their measures, standard errors included.
        self.figures: dict[str, np.ndarray] = defaultdict(partial(np.full, count, np.nan))
        tables = [step.table for step in recipe.whole_run.values() if step.table]
        self.entries = {table.name: Entries(table) for table in tables}
        self.devices: set[str] = set()
        self.traceback = ""  # of the first failure

        self._steps = list(recipe.steps.values())
        self._columns = {key: i for i, key in enumerate(recipe.keys.values())}
        self._input_keys = [plan.input_keys(step) for step in self._steps]
        self._rows: list[dict[str, list[int]]] = []  # cells with the same input share a record
        for i, keys in enumerate(self._input_keys):
            first = self._input_keys.index(keys)
            self._rows.append(self._rows[first] if first < i else positions(keys))
        self._states = np.full((count, len(self._steps)), _PENDING, np.int8)

        # By step and then by cell: why measures have no value. Equal mappings are one object.
        self._reasons: dict[str, list[Mapping[str, str]]] = {
            name: [{}] * count for name in recipe.steps
        }
        self._distinct_reasons: dict[tuple[tuple[str, str], ...], Mapping[str, str]] = {}
        for name in recipe.across_classes:
            lacking = dict.fromkeys(recipe.names[name], "needs every class of a run of two or more")
            self._reasons[name] = [lacking] * count
        self._waiting: dict[tuple[str, int], dict[int, Outcome]] = {}  # by step and run, then cell

        # A class whose rows could not be screened fails, and is not measured with them all.
        self._unscreened = np.zeros(count, bool)
        for row, cell in enumerate(self.cells if plan.screened else ()):
            screening = plan.screened and plan.screened.get(cell.digest)
            if screening and screening.status == "failed":
                self._unscreened[row] = True
                self.traceback = self.traceback or screening.data.get("traceback", "")
                for step in self._steps:
                    self._enter(row, step.name, average([screening], recipe.names[step.name]))
        self._states[self._unscreened] = _FAILED
        if self._unscreened.any():
            self._skip_damaged_runs()

    def add(self, records: Sequence[Record], device: str) -> None:
        """Take in the records that belong to this plan. A failure never replaces a result."""
        recipe = self.plan.recipe
        for input_key, step_key, draws in records:
            column = self._columns.get(step_key)
            if column is None or not (rows := self._rows[column].get(input_key)):
                continue
            if self._states[rows[0], column] <= _UNDEFINED or self._unscreened[rows[0]]:
                continue
            step = self._steps[column]
            readings = [
                step.read(draw, recipe.settings) if draw.status == "done" else draw
                for draw in draws
            ]
            outcome = average(readings, recipe.names[step.name])
            if outcome.status == "failed" and not outcome.reasons:  # the step has no measure
                outcome = outcome._replace(reasons={step.name: outcome.reason})
            merged = [draw.duplicates for draw in draws if draw.duplicates is not None]
            for row in rows:
                self._states[row, column] = STATUSES.index(outcome.status)
                self._enter(row, step.name, outcome)
                if isinstance(step, WholeRun):
                    for name in draws[0].values.keys() - step.measures.keys():
                        self.figures[name][row] = draws[0].values[name]
                    if step.table:
                        entries = draws[0].data.get(step.table.name, ())
                        self.entries[step.table.name].add(row, entries, column)
                if merged and step.sees is not Sees.NULL:
                    self.values["duplicates"][row] = sum(merged) / len(merged)
            if outcome.status == "failed":
                self.traceback = self.traceback or outcome.data.get("traceback", "")
                continue
            self.devices.add(device)
            for across in recipe.across_classes.values():
                if across.per_class.name == step.name:
                    for row in rows:
                        self._gather(across, row, draws[0])

    def forget_failures(self) -> None:
        """Make failed steps pending, as they are about to be tried again."""
        for row, column in np.argwhere(
            (self._states == _FAILED) & ~self._unscreened[:, None]
        ).tolist():
            self._states[row, column] = _PENDING
            self._reasons[self._steps[column].name][row] = {}
        if not self._unscreened.any():
            self.traceback = ""

    def missing(self) -> list[Work]:
        """The pending or failed steps, each distinct input once, apart from whole-run steps."""
        runs = [RunInfo(run.axes, run.width, embeddings_path(run)) for run in self.runs]
        lacking = (self._states > _UNDEFINED) & ~self._unscreened[:, None]
        lacking[:, [step.name in self.plan.run_steps for step in self._steps]] = False
        for column, rows in enumerate(self._rows):
            if repeats := [row for _, *others in rows.values() for row in others]:
                lacking[repeats, column] = False
        alike: dict[object, tuple[tuple[str, ...], Cost, int]] = {}
        works = []
        for row, (cell, flags) in enumerate(zip(self.cells, lacking.tolist(), strict=True)):
            if not (columns := tuple(column for column, flag in enumerate(flags) if flag)):
                continue
            run = runs[cell.run]
            if (kind := (columns, cell.n_samples, cell.size, cell.draws, run.width)) not in alike:
                steps = [self._steps[column] for column in columns]
                about = steps, cell, run.width, self.plan.recipe.settings
                sizes = cell_cost(*about), host_bytes(*about)
                alike[kind] = tuple(step.name for step in steps), *sizes
            names, cost, on_host = alike[kind]
            keys = tuple(self._input_keys[column][row] for column in columns)
            works.append(Work(cell, run, names, keys, cost, on_host))
        return works

    def missing_of_runs(self) -> list[RunStep]:
        """The whole-run steps that any cell lacks, each distinct one once."""
        lacking = (self._states > _UNDEFINED) & ~self._unscreened[:, None]
        run_of = np.array([cell.run for cell in self.cells])
        distinct = {}
        for column, step in enumerate(self._steps):
            if by_run := self.plan.run_steps.get(step.name):
                for run in np.unique(run_of[lacking[:, column]]):
                    distinct[by_run[run].key, step.name] = by_run[run]
        return list(distinct.values())

    def statuses(self) -> np.ndarray:
        """Each cell's position in `STATUSES`."""
        return self._states.max(axis=1, initial=0)

    def reasons(self) -> list[tuple[Mapping[str, str], ...]]:
        """For each cell and each step, why measures have no value. Pending is no reason."""
        saved = len(self._steps)
        by_cell = zip(*self._reasons.values(), strict=True)
        pending = (self.statuses() == _PENDING).tolist()
        return [row[:saved] if waits else row for row, waits in zip(by_cell, pending, strict=True)]

    def _skip_damaged_runs(self) -> None:
        """A step that reads a whole run waits for its failed classes, and fails no others."""
        damaged = {
            self.runs[self.cells[row].run].digest for row in np.flatnonzero(self._unscreened)
        }
        recipe = self.plan.recipe
        for column, step in enumerate(self._steps):
            if not isinstance(step, WholeRun) or not step.reads:
                continue
            reasons = dict.fromkeys(recipe.names[step.name], "another class could not be read")
            for row, cell in enumerate(self.cells):
                work = self.plan.run_steps[step.name][cell.run]
                digests = {each.run.digest for each in (work.subject, work.training) if each}
                if digests & damaged and not self._unscreened[row]:
                    self._states[row, column] = _DONE
                    self._enter(row, step.name, Outcome({}, reasons))

    def _enter(self, row: int, step: str, outcome: Outcome) -> None:
        reasons = tuple(outcome.reasons.items())
        self._reasons[step][row] = self._distinct_reasons.setdefault(reasons, outcome.reasons)
        for name, value in outcome.values.items():
            self.values[name][row] = value

    def _gather(self, step: AcrossClasses, row: int, summary: Outcome) -> None:
        """Hold a class's summary until its whole run is in, and then combine them."""
        run, recipe = self.cells[row].run, self.plan.recipe
        summaries = self._waiting.setdefault((step.name, run), {})
        summaries[row] = summary
        if len(summaries) == len(self.runs[run].labels) > 1:
            del self._waiting[step.name, run]
            rows = sorted(summaries)
            sizes = [self.cells[row].size for row in rows]
            outcomes = step.function([summaries[row] for row in rows], sizes, recipe.settings)
            for row, outcome in zip(rows, outcomes, strict=True):
                reading = step.read(outcome, recipe.settings)
                self._enter(row, step.name, average([reading], recipe.names[step.name]))


class ScreeningTally(Tally):
    """The tally of a plan's screening, which keeps the outcomes for the plan to use."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(plan.screening())
        self.outcomes: dict[str, Outcome] = {}  # by the digest of the class

    def add(self, records: Sequence[Record], device: str) -> None:
        super().add(records, device)
        keep_outcomes([each for each in records if each.step_key in self._columns], self.outcomes)

    def forget_failures(self) -> None:
        super().forget_failures()
        self.outcomes = {
            key: each for key, each in self.outcomes.items() if each.status != "failed"
        }


def keep_outcomes(records: Sequence[Record], outcomes: dict[str, Outcome]) -> None:
    """Enter each record's one outcome under its input key. A failure never replaces a result."""
    for input_key, _, (outcome,) in records:
        if input_key not in outcomes or outcomes[input_key].status == "failed":
            outcomes[input_key] = outcome


def positions(keys: Sequence[str]) -> dict[str, list[int]]:
    """Where each distinct key stands."""
    rows: dict[str, list[int]] = {}
    for row, key in enumerate(keys):
        rows.setdefault(key, []).append(row)
    return rows
