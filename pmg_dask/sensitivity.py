"""How the correlations move when k, τ or the sample size does."""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import pandas as pd
import xarray as xr

from pmg_dask.cells import Plan
from pmg_dask.config import Sensitivity
from pmg_dask.errors import InputError
from pmg_dask.export import correlations_table
from pmg_dask.measures import DIAGRAM
from pmg_dask.runs import AXES

_COLUMNS = ["measure", "pearson_r", "ci_low", "ci_high", "n_classes"]


def variants(plan: Plan) -> dict[tuple[str, float], Plan]:
    """A plan for each setting and value, the one in use included, of the measures it moves."""
    recipe = plan.recipe
    settings = recipe.settings
    if not settings.sensitivity:
        return {}
    size = min((cell.size for cell in plan.cells if cell.comparable), default=0)
    usual = Sensitivity(
        k=(10, 20, 40),
        curvature_k=(settings.curvature_k * 3 // 2,),
        tau=(0.05, 0.1),
        fine_tau=(0.005, 0.01, 0.02),
        sample_size=tuple(n for n in (size // 2, size * 3 // 4) if n >= 4),
    )
    asked = usual if settings.sensitivity is True else settings.sensitivity
    plans = {}
    for setting, values in asked:
        moved = [
            name
            for step in recipe.steps.values()
            for name in recipe.names[step.name]
            if setting in step.parameters
            or (setting == "sample_size" and not step.whole)
            or (name in DIAGRAM.measures and setting == ("fine_tau" if "fine" in name else "tau"))
        ]
        current = size if setting == "sample_size" else getattr(settings, setting)
        for value in sorted({*values, current}) if values and moved else ():
            change = {} if value == current else {setting: value}
            varied = recipe.changed(measures=moved, sensitivity=False, null_cloud=False, **change)
            plans[setting, value] = replace(plan, recipe=varied)
    return plans


def attach(dataset: xr.Dataset, others: Mapping[tuple[str, float], xr.Dataset]) -> xr.Dataset:
    """Record the variants' correlations among the Dataset's attributes."""
    rows: list[dict[str, Any]] = []
    for (setting, value), other in others.items():
        frame = correlations_table(other, permutations=0)
        frame = frame[[axis for axis in AXES if axis in frame] + _COLUMNS]
        rows += json.loads(frame.assign(setting=setting, value=value).to_json(orient="records"))
    return dataset.assign_attrs(sensitivity=json.dumps(rows)) if others else dataset


def sensitivity_table(dataset: xr.Dataset) -> pd.DataFrame:
    """One row per model, measure, setting and value."""
    if "sensitivity" not in dataset.attrs:
        raise InputError("these results have no sensitivity analysis: run with --sensitivity")
    return pd.DataFrame(json.loads(dataset.attrs["sensitivity"]))
