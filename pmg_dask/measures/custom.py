"""A function of the user's own, as a step."""

import inspect
import math
from collections.abc import Callable
from functools import partial

import numpy as np

from pmg_dask._base.user_code import Portable, Reference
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
    portable = Portable(function)
    return PerCloud(
        name=f"own {name}",
        version=portable.digest,
        measures={name: (inspect.getdoc(function) or name).partition("\n")[0]},
        uses_gpu=True,  # it may, and it then finds one
        least_points=1,
        function=partial(_call, portable, name),
    )


def _call(function: Function, name: str, x: np.ndarray, _: CloudInfo, __: Settings) -> Outcome:
    value = float(function(x.astype(np.float64)))
    if not math.isfinite(value):
        return Outcome(reasons={name: f"the function returned {value}"})
    return Outcome({name: value})
