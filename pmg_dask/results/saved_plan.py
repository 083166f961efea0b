"""A plan as the content of pmg.json, which finds its records without the user's code."""

from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from operator import or_
from typing import Any, NoReturn

from pmg_dask.errors import StoreError
from pmg_dask.measures.outcome import Outcome
from pmg_dask.measures.run_view import Reads
from pmg_dask.measures.screening import SCREENING
from pmg_dask.measures.settings import Settings
from pmg_dask.measures.steps import ClassStep, Sees, Step, Table, WholeRun
from pmg_dask.plan.cells import Plan
from pmg_dask.plan.recipe import Recipe
from pmg_dask.plan.sizes import CommonSize
from pmg_dask.store.runs import Run

FORMAT = 3
OPENING = b'{"format":'
"""How the file begins, in every format."""


def encode(plan: Plan) -> dict[str, Any]:
    return request(plan) | {"sizes": plan.sizes}


def request(plan: Plan) -> dict[str, Any]:
    """What is known before the rows are screened, and decides all the rest."""
    recipe = plan.recipe
    custom = []
    for step in recipe.custom:
        entry: dict[str, Any] = {"name": step.name, "measures": step.measures}
        if saved := recipe.steps.get(step.name):
            run_keys = plan.run_keys[step.name] if saved.run_key else None
            entry |= {"sees": saved.sees.name, "run_keys": run_keys}
        if isinstance(saved, WholeRun):
            entry |= {"figures": saved.figures, "table": saved.table}
        custom.append(entry)
    return {
        "format": FORMAT,
        "settings": recipe.settings.model_dump(),
        "measures": list(recipe.meanings),
        "steps": recipe.keys,
        "reads": {name: [x.name for x in step.reads] for name, step in recipe.whole_run.items()},
        "screening": SCREENING.key(recipe.settings) if plan.needs_screening else None,
        "custom": custom,
        "classes": plan.classes,
        "runs": [vars(run) for run in plan.runs],
    }


def decode(content: Mapping[str, Any], screened: Mapping[str, Outcome] | None) -> Plan:
    """The plan can read its records, whatever version of each step wrote them. It cannot run."""
    runs = [Run(**run) for run in content["runs"]]
    settings = Settings.parse(content["settings"] | {"measures": content["measures"]})
    recipe = Recipe(settings, [_stand_in(entry, runs) for entry in content["custom"]])
    recipe.keys = {name: content["steps"].get(name, key) for name, key in recipe.keys.items()}
    for name in recipe.whole_run.keys() & content.get("reads", {}):
        reads = reduce(or_, (Reads[each] for each in content["reads"][name]), Reads.NOTHING)
        recipe.whole_run[name] = replace(recipe.whole_run[name], reads=reads)
    sizes = [size and CommonSize(*size) for size in content["sizes"]]
    return Plan(runs, recipe, content["classes"], screened, sizes)


def _stand_in(entry: Mapping[str, Any], runs: list[Run]) -> Step:
    """A step of the user's own, without its function."""
    fields = {"name": entry["name"], "version": "", "measures": entry["measures"]}
    if "sees" not in entry:
        return Step(**fields)
    if "figures" in entry:
        table = entry["table"] and Table(*entry["table"])
        return WholeRun(**fields, function=_cannot_run, figures=entry["figures"], table=table)
    if entry["run_keys"]:
        by_run = {
            tuple(run.axes.items()): key for run, key in zip(runs, entry["run_keys"], strict=True)
        }
        fields["run_key"] = lambda axes: by_run[tuple(axes.items())]
    return ClassStep(**fields, sees=Sees[entry["sees"]])


def _cannot_run(*arguments: object) -> NoReturn:
    raise StoreError("a saved plan has none of the user's code")
