"""The page of a sweep that is under way."""

from typing import Any, NamedTuple

import numpy as np

from pmg_dask._base.axes import AXES
from pmg_dask.analysis.final_runs import leads
from pmg_dask.analysis.groups import Pairs, groups, short_names
from pmg_dask.plan.cells import name_of
from pmg_dask.report.html import render
from pmg_dask.report.view import main_measures
from pmg_dask.results.dataset import to_variables
from pmg_dask.results.tally import STATUSES, Tally

_LINES = 40  # of a table
_FAILURES = 20


class Status(NamedTuple):
    name: str
    state: str  # running, finished, stopped or failed
    stage: str
    share: float  # of all the stages' work
    pace: str


def page(status: Status, tally: Tally) -> str:
    statuses = tally.statuses()
    counts = dict(zip(STATUSES, np.bincount(statuses, minlength=len(STATUSES)), strict=True))
    axes, lines = _lines(tally, statuses)
    failed = np.flatnonzero(statuses == STATUSES.index("failed"))[:_FAILURES]
    reasons = tally.reasons() if len(failed) else []
    failures = [
        (
            name_of(tally.cells[row], tally.runs[tally.cells[row].run].axes),
            "; ".join(dict.fromkeys(why for step in reasons[row] for why in step.values())),
        )
        for row in failed
    ]
    finished = counts["done"] + counts["undefined"]
    measures, correlations = _correlations(tally) if finished else ([], {})
    return render(
        "sweep.html",
        status=status,
        finished=finished,
        failed=counts["failed"],
        total=len(statuses),
        axes=axes,
        lines=lines,
        statuses=STATUSES,
        failures=failures,
        measures=measures,
        correlations=correlations,
    )


def _lines(tally: Tally, statuses: np.ndarray) -> tuple[list[str], list[tuple[Any, ...]]]:
    """A line for each run. Where they are many, those that differ on the later axes share one."""
    axes = [axis for axis in AXES if any(axis in run.axes for run in tally.runs)]
    while True:
        places = [tuple(run.axes.get(axis, "") for axis in axes) for run in tally.runs]
        if len(set(places)) <= _LINES or axes[-1] == "model":
            break
        axes.pop()
    numbers = {place: i for i, place in enumerate(dict.fromkeys(places))}
    of_run = np.array([numbers[place] for place in places])
    counts = np.zeros((len(numbers), len(STATUSES)), int)
    np.add.at(counts, (of_run[[cell.run for cell in tally.cells]], statuses), 1)
    rows = [dict(zip(STATUSES, row, strict=True)) for row in counts.tolist()]
    return axes, list(zip(numbers, np.bincount(of_run).tolist(), rows, strict=True))


def _correlations(tally: Tally) -> tuple[list[str], dict[str, list[str]]]:
    """For each model, at the layer, epoch and split that its findings will rest on."""
    so_far = groups(to_variables(tally))
    shown = [so_far[i] for each in leads(so_far) for i in each.groups][:_LINES]
    measures = main_measures(list(tally.plan.recipe.meanings))
    names = short_names([group.axes for group in shown])
    return measures, {
        name: [_so_far(group.pairs(measure)) for measure in measures]
        for name, group in zip(names, shown, strict=True)
    }


def _so_far(pairs: Pairs) -> str:
    return "–" if pairs.obstacle() else f"{pairs.pearson():+.2f} ({len(pairs.classes)})"
