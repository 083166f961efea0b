"""Choosing the runs and classes that a sweep covers."""

from collections.abc import Mapping, Sequence

from pydantic import Field

from pmg_dask._base.axes import AXES
from pmg_dask._base.validation import Names, Section, unknown
from pmg_dask.errors import InputError, StoreError
from pmg_dask.plan.cells import Plan
from pmg_dask.plan.recipe import Recipe
from pmg_dask.store.embeddings import Store
from pmg_dask.store.runs import Run


class Selection(Section):
    """The values to keep on each axis. One that is unset keeps them all."""

    dataset: Names | None = Field(default=None, description="Take only these datasets.")
    model: Names | None = Field(default=None, description="Take only these models.")
    seed: Names | None = Field(default=None, description="Take only these seeds.")
    split: Names | None = Field(default=None, description="Take only these splits.")
    layer: Names | None = Field(default=None, description="Take only these layers.")
    epoch: Names | None = Field(default=None, description="Take only these epochs.")
    label: Names | None = Field(default=None, description="Take only these classes.")


def make_plan(
    store: Store, recipe: Recipe, select: Selection, only: Sequence[Mapping[str, str]] | None = None
) -> Plan:
    """The plan for the store's runs and classes that are selected."""
    runs = selected_runs(store, select, only)
    plan = Plan(runs, recipe.given_logits(any(run.has_logits for run in runs)), select.label)
    return plan.with_k_chosen(lambda cell: store.clouds(runs[cell.run], [cell.position])[0])


def selected_runs(
    store: Store, select: Selection, only: Sequence[Mapping[str, str]] | None = None
) -> list[Run]:
    runs = [run for run in store.runs() if only is None or run.axes in only]
    if not runs:
        raise StoreError(f"{store.url} holds no complete run: `pmg import` adds one")
    selected = runs
    for axis in AXES:
        if wanted := getattr(select, axis):
            _check_known(axis, wanted, [run.axes[axis] for run in runs if axis in run.axes])
            selected = [run for run in selected if run.axes.get(axis) in wanted]
    if labels := select.label:
        _check_known("class", labels, [label for run in runs for label in run.labels])
        selected = [run for run in selected if not set(labels).isdisjoint(run.labels)]
    if not selected:
        raise InputError("no run of the store passes all the filters at once")
    return selected


def _check_known(kind: str, wanted: Sequence[str], present: Sequence[str]) -> None:
    known = dict.fromkeys(present)
    for name in wanted:
        if not known:
            raise InputError(f"the store's runs have no {kind} to choose by")
        if name not in known:
            raise unknown(kind, name, known)
