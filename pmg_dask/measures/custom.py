"""A function of the user's own, as a step."""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from functools import partial
from pathlib import Path

import cloudpickle
import numpy as np
import xxhash

from pmg_dask._base.user_code import Reference
from pmg_dask.errors import InputError
from pmg_dask.measures.outcome import Outcome
from pmg_dask.measures.settings import Settings
from pmg_dask.measures.steps import CloudInfo, PerCloud, Step

Function = Callable[[np.ndarray], float]


def load_measure(text: str) -> Function | Step:
    """What `file.py:name` or `module:name` refers to."""
    reference = Reference.parse(text)
    measure = reference.load() if reference else None
    if not (callable(measure) or isinstance(measure, Step)):
        raise InputError(f"the measure {text} is not a function")
    return measure


def step_of(function: Function) -> PerCloud:
    """The measure takes the function's name, and the first line of its docstring as its meaning."""
    name = getattr(function, "__name__", "")
    # The pickle covers a function that travels by value, and the file one that is imported.
    state = xxhash.xxh3_64(cloudpickle.dumps(function))
    if (file := getattr(inspect.getmodule(function), "__file__", None)) and Path(file).is_file():
        state.update(Path(file).read_bytes())
    return PerCloud(
        name=f"own {name}",
        version=state.hexdigest(),
        measures={name: (inspect.getdoc(function) or name).partition("\n")[0]},
        least_points=1,
        function=partial(_call, function, name),
    )


def _call(function: Function, name: str, x: np.ndarray, _: CloudInfo, __: Settings) -> Outcome:
    value = float(function(x.astype(np.float64)))
    if not math.isfinite(value):
        return Outcome(reasons={name: f"the function returned {value}"})
    return Outcome({name: value})
