"""Filling in the HTML templates, with everything escaped."""

import math
from typing import Any

import jinja2
import pandas as pd

from pmg_dask import __version__

_TEMPLATES = jinja2.Environment(
    loader=jinja2.PackageLoader("pmg_dask.report"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
)
_TEMPLATES.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}


def render(template: str, **values: Any) -> str:
    return _TEMPLATES.get_template(template).render(values, version=__version__)


def columns(frame: pd.DataFrame) -> dict[str, list[Any]]:
    """A table for a page's script. Five digits are all that a figure or table shows."""

    def shorten(values: pd.Series) -> list[Any]:
        if values.dtype.kind != "f":
            return values.tolist()
        return [float(f"{x:.5g}") if math.isfinite(x) else None for x in values.tolist()]

    return {str(name): shorten(values) for name, values in frame.items()}
