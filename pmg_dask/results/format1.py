"""Reading results of format 1. Nothing here may follow later changes to the measures."""

import statistics
from collections.abc import Container
from typing import Any

import numpy as np
import xarray as xr

from pmg_dask._base.axes import ABOUT_CELLS
from pmg_dask._base.files import Folder
from pmg_dask._base.grid import occupied, take
from pmg_dask.measures.outcome import Outcome
from pmg_dask.plan.records import Record

_BARS = ["holes", "total_persistence", "mean_persistence", "persistence_density"]
_DEFAULTS = [
    *("tle", "mle", "paper_curvature", "curvature", "curvature_fit", "gaussian_curvature"),
    *_BARS,
    *(f"fine_{name}" for name in _BARS),
    *("variance", "participation_ratio", "nearest_mean_distance", "cdnv"),
]


def upgrade_plan(content: dict[str, Any]) -> dict[str, Any]:
    """The content of pmg.json, as `saved_plan` reads it."""
    measures: list[str] = []
    for name in content["settings"]["measures"] or ["default"]:
        measures += _DEFAULTS if name == "default" else [name]
    steps = {}
    for key in content["steps"]:  # such as "dimension v1 k=20", or "own width v3f2a"
        words = key.split()
        steps[" ".join(words[:2]) if words[0] == "own" else words[0]] = key
    custom = [step | {"sees": "STORED" if step["whole"] else "DRAWS"} for step in content["own"]]
    sampled = len(steps) > sum(step["whole"] for step in content["own"])
    sizes = [
        _size(run["sizes"], content["settings"]) if sampled else None for run in content["runs"]
    ]
    upgraded = {"measures": measures, "steps": steps, "custom": custom, "screening": None}
    return content | upgraded | {"sizes": [size and (size, size) for size in sizes]}


def _size(sizes: list[int], settings: dict[str, Any]) -> int | None:
    """Format 1 did not save the size of a run's draws, so this is the rule that chose it."""
    if settings["sample_size"] != "equal":
        return None if settings["sample_size"] == "all" else settings["sample_size"]
    median = statistics.median_high(sizes)
    needs = [2, 4, 20, settings["k"] + 1, settings["curvature_k"] + 1]
    floor = max([median / 4, *(need for need in needs if need <= median)])
    return min(size for size in sizes if size >= floor)


def read_dataset(folder: Folder, from_records: xr.Dataset) -> xr.Dataset | None:
    """The Zarr group, unless it is damaged. It has no digests, so the records are the check."""
    try:
        for name in folder.names():
            if name in from_records.variables and not _chunks_are_whole(folder, name):
                return None
        dataset = xr.open_zarr(folder.url, chunks=None, zarr_format=2, consolidated=True).load()
        # Zarr keeps no order, and gives text a type that much of xarray and pandas cannot use.
        order = dict.fromkeys(["accuracy", *dataset.attrs["measures"].split(), *ABOUT_CELLS])
    except ValueError, LookupError, RuntimeError, OSError:
        return None
    order |= dict.fromkeys(sorted(map(str, dataset)))
    texts = {n: x.astype(object) for n, x in dataset.variables.items() if x.dtype.kind == "T"}
    dataset = dataset.assign(texts)[[name for name in order if name in dataset]].drop_encoding()
    return None if _lacks_a_chunk(folder, dataset, from_records) else dataset


def _chunks_are_whole(folder: Folder, array: str) -> bool:
    """Blosc reads past the end of a chunk that was cut short. Its header gives the full length."""
    names = [name for name in folder.names(array) if name[0].isdecimal()]
    return all(
        data and len(data) == int.from_bytes(data[12:16], "little")
        for _, data in folder.read_all(names, array)
    )


def _lacks_a_chunk(folder: Folder, dataset: xr.Dataset, from_records: xr.Dataset) -> bool:
    """Each array was one chunk, which was left out only if it held nothing but blanks."""
    index = occupied(from_records["n_samples"])
    for name in dataset.variables.keys() & from_records.variables.keys():
        if not any(file[0].isdecimal() for file in folder.names(str(name))):
            values = take(from_records[name], index)
            if (np.isfinite(values) if values.dtype.kind == "f" else values.astype(bool)).any():
                return True
    return False


def upgrade_records(records: list[Any], step_keys: Container[str]) -> list[Record]:
    """The records of these steps, out of one file's."""
    return [
        Record(input_key, step_key, list(map(_outcome, draws)))
        for input_key, step_key, draws in records
        if step_key in step_keys
    ]


def _outcome(flat: dict[str, Any]) -> Outcome:
    """Format 1 kept one mapping, in which text stood for the reason why a value was missing."""
    if "failed" in flat:
        return Outcome.failed(flat["failed"])
    values, reasons, data = {}, {}, {}
    duplicates, undefined = flat.pop("duplicates", None), flat.pop("undefined", "")
    for name, value in flat.items():
        if isinstance(value, str):
            reasons[name] = value
        elif type(value) in (int, float):
            values[name] = value
        else:
            data[name] = value
    return Outcome(
        values, reasons, data, "undefined" if undefined else "done", undefined, duplicates
    )
