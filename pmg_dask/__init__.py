"""Measure the geometry of each class's embeddings, and correlate it with class accuracy."""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pmg_dask.analysis.correlation import correlate as correlate
    from pmg_dask.errors import ClusterError as ClusterError
    from pmg_dask.errors import InputError as InputError
    from pmg_dask.errors import PmgError as PmgError
    from pmg_dask.errors import StoreError as StoreError
    from pmg_dask.importing.ingest import add_run as add_run
    from pmg_dask.pipeline.cloud import diagram as diagram
    from pmg_dask.pipeline.cloud import measure as measure
    from pmg_dask.pipeline.cloud import pointwise as pointwise
    from pmg_dask.pipeline.cloud import shape_similarity as shape_similarity
    from pmg_dask.pipeline.in_memory import analyze as analyze
    from pmg_dask.pipeline.sweep import sweep as sweep
    from pmg_dask.report.gallery import figures as figures
    from pmg_dask.report.gallery import save_figures as save_figures
    from pmg_dask.report.page import write_report as write_report
    from pmg_dask.results.folder import open_diagrams as open_diagrams
    from pmg_dask.results.folder import open_results as open_results
    from pmg_dask.training import train as train

__version__ = "0.1.0"

# Each name loads on first use, so that a command pays only for the libraries that it needs.
_HOMES = {
    "ClusterError": "errors",
    "InputError": "errors",
    "PmgError": "errors",
    "StoreError": "errors",
    "add_run": "importing.ingest",
    "analyze": "pipeline.in_memory",
    "correlate": "analysis.correlation",
    "diagram": "pipeline.cloud",
    "figures": "report.gallery",
    "measure": "pipeline.cloud",
    "open_diagrams": "results.folder",
    "open_results": "results.folder",
    "pointwise": "pipeline.cloud",
    "save_figures": "report.gallery",
    "shape_similarity": "pipeline.cloud",
    "sweep": "pipeline.sweep",
    "train": "training",
    "write_report": "report.page",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
