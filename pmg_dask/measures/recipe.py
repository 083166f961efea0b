"""Which measures a job takes, the built-in and the user's own, and the steps behind them."""

from __future__ import annotations

import importlib
import inspect
import math
import runpy
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeAlias

import cloudpickle
import numpy as np
import xxhash

from pmg_dask._base.axes import ABOUT_CELLS, AXES
from pmg_dask._base.validation import unknown
from pmg_dask.errors import InputError
from pmg_dask.measures.builtin import DEFAULTS, STEPS
from pmg_dask.measures.settings import Settings
from pmg_dask.measures.steps import Raw, Step, Subject

Measures: TypeAlias = str | Iterable[str | Callable[[np.ndarray], float] | Step] | None

HOLES_UP_TO = 30_000
"""The most points in a class whose exact holes are computed."""

_BUILT_IN = {name: step for step in STEPS for name in step.measures}


class Recipe:
    def __init__(self, settings: Settings, own: Sequence[Step] = ()) -> None:
        """`own` holds the steps of any measures in the settings that are not built in."""
        self.settings, self.own = settings, tuple(own)
        known = _BUILT_IN | {name: step for step in own for name in step.measures}
        names = [each for name in settings.measures or ["default"] for each in _expand(name)]
        if settings.null_cloud:
            names += [f"null_{name}" for name in names if f"null_{name}" in known]
        self.meanings: dict[str, str] = {}
        self.steps: dict[str, Step] = {}
        self.names: dict[str, list[str]] = {}  # of the measures, by step
        for name in dict.fromkeys(names):
            if name not in known:
                raise unknown("measure", name, known)
            step = self.steps.setdefault(known[name].name, known[name])
            self.names.setdefault(step.name, []).append(name)
            self.meanings[name] = step.measures[name]
        self.keys = {name: step.key(settings) for name, step in self.steps.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return Recipe, (self.settings, self.own)

    def changed(self, **settings: Any) -> Recipe:
        return Recipe(Settings.parse(self.settings.model_dump() | settings), self.own)

    def check_size(self, n: int, name: str) -> None:
        if n > HOLES_UP_TO and any(step.graph for step in self.steps.values()):
            raise InputError(
                f"{name} has {n:,} points, and exact holes stop at {HOLES_UP_TO:,}: take seeded "
                f"subsamples with sample_size (--sample-size {HOLES_UP_TO}), or leave the holes out"
            )


def _expand(name: str) -> Sequence[str]:
    return DEFAULTS if name == "default" else [name]


def name_measures(measures: Measures) -> tuple[list[str] | str | None, list[Step]]:
    """Split what a caller passed into names for the settings, and steps that are not built in."""
    if measures is None or isinstance(measures, str):
        return measures, []
    names: list[str] = []
    own = []
    for each in [measures] if callable(measures) else measures:
        if callable(each) or isinstance(each, Step):
            own.append(each if isinstance(each, Step) else _own_step(each))
            if taken := set(own[-1].measures) & set(names):
                raise InputError(f"two measures are named {taken.pop()!r}")
            names += own[-1].measures
        else:
            names.append(each)
    return names, own


def make_recipe(settings: Settings, own: Sequence[Step] = ()) -> Recipe:
    """Also loads the measures that are given as `module:function` or `file.py:function`."""
    if not settings.measures:
        return Recipe(settings, own)
    names, loaded = name_measures(_load(n) if ":" in n else n for n in settings.measures)
    return Recipe(settings.model_copy(update={"measures": tuple(names or ())}), [*own, *loaded])


def _load(reference: str) -> Callable[[np.ndarray], float] | Step:
    home, _, name = reference.rpartition(":")
    try:
        scope: Mapping[str, Any] = (
            runpy.run_path(home) if home.endswith(".py") else vars(importlib.import_module(home))
        )
    except Exception as error:
        raise InputError(f"cannot load the measure {reference}: {error!r}") from None
    if not callable(scope.get(name)) and not isinstance(scope.get(name), Step):
        raise InputError(f"cannot load the measure {reference}: {home} has no function {name!r}")
    return scope[name]


def _own_step(function: Callable[[np.ndarray], float]) -> Step:
    name = getattr(function, "__name__", "")
    reserved = {*_BUILT_IN, *AXES, *ABOUT_CELLS, "label", "measure", "cells", "default"}
    if not name.isidentifier() or name in reserved:
        raise InputError(f"a measure takes its function's name, and {name!r} is not free for one")
    # The pickle covers a function that travels by value, and the file one that is imported.
    state = xxhash.xxh3_64(cloudpickle.dumps(function))
    if (file := getattr(inspect.getmodule(function), "__file__", None)) and Path(file).is_file():
        state.update(Path(file).read_bytes())
    meaning = (inspect.getdoc(function) or name).partition("\n")[0]
    call = partial(_call, function, name)
    return Step(f"own {name}", state.hexdigest(), {name: meaning}, least=1, of_cloud=call)


def _call(
    function: Callable[[np.ndarray], float], name: str, x: np.ndarray, _: Subject, __: Settings
) -> Raw:
    value = float(function(x.astype(np.float64)))
    return {name: value if math.isfinite(value) else f"the function returned {value}"}
