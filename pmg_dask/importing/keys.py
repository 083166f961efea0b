"""A file of named arrays: which key has which role, and which runs the keys make."""

import itertools
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from pmg_dask._base.arrays import as_array
from pmg_dask._base.axes import AXES
from pmg_dask._base.console import listed
from pmg_dask._base.splits import is_training
from pmg_dask._base.spool import Rows
from pmg_dask.errors import InputError, OptionError
from pmg_dask.importing.containers import ALONE, Arrays, axis_names
from pmg_dask.importing.final_layer import read_head
from pmg_dask.importing.parts import Part
from pmg_dask.importing.roles import (
    NAMES,
    Hints,
    candidates,
    choose,
    is_identifier,
    named_file,
    split_in,
)


def read_keys(arrays: Arrays, hints: Hints) -> list[Part]:
    """A part for each split that has keys of its own, and for each place on any named axes."""
    arrays = {name: load for name, load in arrays.items() if not hints.ignores(name)}
    named = candidates("embeddings", arrays)
    if len(named) > 1:  # an axis called "feature" may have its coordinates under that name
        axes = {axis for name in named for axis in axis_names(arrays[name]())}
        arrays = {name: load for name, load in arrays.items() if name not in axes & set(named)}
        named = candidates("embeddings", arrays)
    splits = {split_in(name): name for name in named}
    several = len(splits) == len(named) > 1 and "" not in splits
    labelled = {split_in(name) for name in candidates("labels", arrays)}
    if not hints.embeddings and several and labelled >= splits.keys():
        parts = [_part(arrays, name, hints, alone=False) for name in splits.values()]
    else:
        name = choose("embeddings", arrays, hints.embeddings)
        parts = [_part(arrays, _only_matrix(arrays, hints) if name is None else name, hints, True)]
    used = {key for part in parts for key in part.keys.values()}
    for part in parts:
        part.unused = [name for name in arrays if name not in used and name not in part.ids]
    return [each for part in parts for each in _along_axes(part, arrays)]


def _part(arrays: Arrays, key: str, hints: Hints, alone: bool) -> Part:
    """The embeddings under one key, and what goes with them. `alone` if they make the only part."""
    part, split = Part(), split_in(key)
    part.fill("embeddings", arrays[key](), _source(key), key)
    if split and (is_training(split) or not alone):
        part.axes["split"] = split
    of_split = [name for name in arrays if name != key and split_in(name) == split]
    # test_features never go with train_labels.
    others = [
        name for name in arrays if name != key and (not split or split_in(name) in ("", split))
    ]
    for role in NAMES.keys() - {"embeddings"}:
        asked = getattr(hints, role, None)
        if asked not in arrays and named_file(asked):
            continue
        pool = others if alone or role in ("class_names", "accuracy") else of_split
        if role in ("logits", "split") and len(candidates(role, pool)) > 1:
            continue  # these are extras, and no reason to stop
        among = arrays if asked else candidates(role, of_split) or pool
        if (name := choose(role, among, asked)) is not None:
            part.fill(role, arrays[name](), _source(name), name)
    if part.keys.get("logits") == part.keys.get("predictions"):
        part.drop("logits")
    if {"predictions", "logits"} & part.arrays.keys() == {"predictions"}:
        part.head = read_head(arrays, others)
    for name in filter(is_identifier, others if alone else of_split):
        if name not in part.keys.values():
            try:
                ids = arrays[name]()
            except InputError:  # such as paths that were saved as Python objects
                continue
            if len(ids.shape) == 1:
                part.ids[name] = np.asarray(as_array(ids[:]))
    return part


def _source(key: str) -> str:
    return "the whole file" if key == ALONE else f"key {key!r}"


def _only_matrix(arrays: Arrays, hints: Hints) -> str:
    taken = {name for role in NAMES for name in candidates(role, arrays)}
    taken |= {asked for role in NAMES if (asked := getattr(hints, role, None))}
    rest = [name for name in arrays if name not in taken and not is_identifier(name)]
    matrices = [name for name in rest if name == ALONE or len(arrays[name]().shape) > 1]
    if len(matrices) != 1:
        raise OptionError(f"which of {listed(arrays)} holds the embeddings? Say with --embeddings")
    return matrices[0]


def _along_axes(part: Part, arrays: Arrays) -> Iterator[Part]:
    """Embeddings with named axes, such as (seed, sample, feature), make a part per seed."""
    x = part.arrays["embeddings"]
    names = axis_names(x)
    if not (axes := [name for name in names if name in AXES]):
        yield part
        return
    values = {}
    for axis in axes:
        given = arrays[axis]()[:].tolist() if axis in arrays else range(x.shape[names.index(axis)])
        values[axis] = [each.decode() if isinstance(each, bytes) else str(each) for each in given]
    of_labels = [name for name in axis_names(part.arrays.get("labels")) if name not in AXES]
    sample = of_labels[0] if of_labels else next(name for name in names if name not in AXES)
    for index in itertools.product(*(range(len(values[axis])) for axis in axes)):
        at = dict(zip(axes, index, strict=True))
        sliced = {
            role: _at(array, at, sample)
            for role, array in part.arrays.items()
            if role != "split" or "split" not in axes
        }
        place = {axis: values[axis][i] for axis, i in at.items()}
        sources = {role: part.sources[role] for role in sliced}
        keys = {role: part.keys[role] for role in sliced}
        unused = [name for name in part.unused if name not in names]
        yield Part(sliced, sources, keys, dict(part.ids), part.axes | place, unused)


def _at(array: Any, at: dict[str, int], sample: str) -> Any:
    """The array at one place on the study's axes, with its samples first."""
    names = axis_names(array)
    rest = [name for name in names if name not in at]
    if sample not in rest:
        return array[tuple(at.get(name, slice(None)) for name in names)] if names else array
    shape = [array.shape[names.index(name)] for name in [sample, *(n for n in rest if n != sample)]]
    return Rows(tuple(shape), partial(_take, array, names, at, sample, rest.index(sample)))


def _take(
    array: Any, names: tuple[str, ...], at: dict[str, int], sample: str, position: int, rows: slice
) -> np.ndarray:
    index = tuple(rows if name == sample else at.get(name, slice(None)) for name in names)
    return np.moveaxis(np.asarray(array[index]), position, 0)
