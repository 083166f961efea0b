"""Choosing the runs and classes that a sweep covers."""

from __future__ import annotations

from collections.abc import Sequence

from pmg_dask._base.arrays import Array
from pmg_dask._base.axes import AXES
from pmg_dask._base.validation import Names, Section, unknown
from pmg_dask.errors import InputError, StoreError
from pmg_dask.measures.auto_k import representatives, resolve_k
from pmg_dask.measures.recipe import Recipe, make_recipe
from pmg_dask.measures.settings import Settings
from pmg_dask.measures.steps import Step
from pmg_dask.plan.cells import Plan
from pmg_dask.store.embeddings import Store
from pmg_dask.store.runs import embeddings_path


class Selection(Section):
    dataset: Names | None = None
    model: Names | None = None
    seed: Names | None = None
    split: Names | None = None
    layer: Names | None = None
    epoch: Names | None = None
    label: Names | None = None


def make_plan(store: Store, settings: Settings, select: Selection, own: Sequence[Step]) -> Plan:
    runs = store.runs()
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

    def typical() -> list[Array]:
        everything = Plan(selected, Recipe(Settings(sample_size="all"))).cells
        return [
            store.read(embeddings_path(selected[c.run]), [(c.start, c.n_samples, c.digest)])[0]
            for c in representatives(everything, [cell.n_samples for cell in everything])
        ]

    return Plan(selected, make_recipe(resolve_k(settings, typical), own), labels)


def _check_known(kind: str, wanted: Sequence[str], present: Sequence[str]) -> None:
    known = dict.fromkeys(present)
    for name in wanted:
        if not known:
            raise InputError(f"the store's runs have no {kind} to choose by")
        if name not in known:
            raise unknown(kind, name, known)
