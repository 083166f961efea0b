"""From a run's files to its arrays: shards put end to end, and splits taken apart."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from pmg_dask._base.arrays import as_array
from pmg_dask._base.axes import place
from pmg_dask._base.console import listed
from pmg_dask._base.splits import is_training
from pmg_dask._base.spool import Rows, Spool, Stream, blocks
from pmg_dask.errors import InputError, OptionError
from pmg_dask.importing.companions import role_by_name
from pmg_dask.importing.containers import ALONE
from pmg_dask.importing.extras import as_ids
from pmg_dask.importing.faults import NoRowsError, naming
from pmg_dask.importing.parts import Part
from pmg_dask.importing.placing import RunFiles
from pmg_dask.importing.roles import TABLES, Hints, ending, split_in, stem
from pmg_dask.importing.runfiles import (
    FILE_OPTIONS,
    attach_beside,
    attach_named,
    filled_in,
    open_parts,
)

_PER_ROW = ("embeddings", "labels", "predictions", "logits", "groups", "split")


def assemble(run: RunFiles, hints: Hints, stack: ExitStack) -> Iterator[tuple[Part, np.ndarray]]:
    """Each run in the files, with all its axes, and which of the part's rows belong to it."""
    first = next(iter(run.files))
    beside = [
        file for file in first.parent.iterdir() if role_by_name(file) and file not in run.files
    ]
    if len(run.files) == 1 and not run.files[first]:
        parts = open_parts(first, filled_in(hints, run.axes), stack)
        if ending(first) not in TABLES and parts[0].keys["embeddings"] != ALONE:
            beside = []  # a file with keys has a place for everything
    else:
        parts = _from_shards(run, beside, hints)
        hints = _only_files(hints, of_shards=False)
    wanted = [part for part in parts if _is_wanted(part.axes, run.stated, len(parts))]
    if not wanted:
        raise InputError(
            f"it holds {listed(map(str, (p.axes for p in parts)))}, and not what the options name"
        )
    for part in wanted:
        part.axes = place(run.axes | part.axes | run.stated)
        own_hints = filled_in(hints, part.axes)
        attach_named(part, own_hints, stack)
        attach_beside(part, beside, run.stem, True, own_hints, stack)
        if "labels" not in part.arrays:
            offered = f" among {listed(part.unused)}" if part.unused else ""
            raise OptionError(
                f"no labels were found{offered}: name their key, column or file with --labels"
            )
        yield from _by_split(part, run.stated)


def _is_wanted(own: Mapping[str, str], stated: Mapping[str, str], choices: int) -> bool:
    """An axis that the user states picks among several parts, and renames a lone one."""
    if choices > 1:
        return all(stated.get(axis, value) == value for axis, value in own.items())
    if is_training(own.get("split", "")) and not is_training(stated.get("split", "train")):
        raise OptionError(
            f"its rows are of the split {own['split']!r}, which is not held out: leave --split out"
        )
    return True


def _by_split(part: Part, stated: Mapping[str, str]) -> Iterator[tuple[Part, np.ndarray]]:
    if "split" not in part.arrays:
        yield part, np.ones(part.rows, bool)
        return
    splits = _split_of_each_row(part)
    if len(splits) not in (1, part.rows):
        raise InputError(f"there are {part.rows} rows of embeddings but {len(splits)} splits")
    names = list(map(str, dict.fromkeys(splits.tolist())))
    are_words = all(name[:1].isalpha() and name not in ("True", "False", "nan") for name in names)
    if len(names) > 1 and not are_words:
        raise OptionError(
            f"{part.sources['split']} holds {listed(names)}, which do not say which rows were "
            "trained on: use names such as train and test, or leave the column out with --ignore"
        )
    wanted = [name for name in names if _is_wanted({"split": name}, stated, len(names))]
    if not wanted:
        raise OptionError(
            f"it has the splits {listed(names)}: give --split one of them, or leave it out"
        )
    for name in wanted:
        named = {"split": name} if len(names) > 1 or is_training(name) else {}
        rows = splits == name if len(names) > 1 else np.ones(part.rows, bool)
        yield replace(part, axes=place(part.axes | named | dict(stated))), rows


def _split_of_each_row(part: Part) -> np.ndarray:
    """As names, even where the file has a flag such as `is_train`."""
    splits = as_ids(part.arrays["split"]).ravel()
    flagged = split_in(part.keys["split"] or "")
    flags = [str(value).lower() for value in splits.tolist()] if flagged else []
    if not flags or not set(flags) <= {"0", "1", "false", "true"}:
        return splits
    other = "held-out" if is_training(flagged) else "train"
    return np.where(np.isin(flags, ["1", "true"]), flagged, other)


def _from_shards(run: RunFiles, beside: Sequence[Path], hints: Hints) -> list[Part]:
    """Only one shard is open at a time. Its matrices are opened again when they are read."""

    def open_shard(file: Path, stack: ExitStack) -> list[Part]:
        fields = run.axes | {"shard": run.files[file]}
        own = filled_in(hints, fields)
        parts = open_parts(file, own, stack)
        for part in parts:
            attach_named(part, filled_in(_only_files(hints, of_shards=True), fields), stack)
            attach_beside(part, beside, stem(file), False, own, stack)
        return parts

    def read(number: int, role: str) -> Iterator[Any]:
        for file in shards:
            with naming(file.name), ExitStack() as stack:
                for _, block in blocks(open_shard(file, stack)[number].arrays[role]):
                    yield as_array(block)

    shards: dict[Path, list[Part]] = {}
    for file in run.files:
        # Spark and Dask write a file for an empty partition too.
        with naming(file.name), suppress(NoRowsError), ExitStack() as stack:
            shards[file] = open_shard(file, stack)
        for part in shards.get(file, ()):
            for role, array in part.arrays.items():
                if role == "embeddings" or isinstance(array, Rows | Spool | Stream):
                    part.arrays[role] = Stream(tuple(array.shape), list)
    if not shards:
        raise NoRowsError
    _check_alike(shards)
    return [
        _end_to_end(each, partial(read, i))
        for i, each in enumerate(zip(*shards.values(), strict=True))
    ]


def _only_files(hints: Hints, of_shards: bool) -> Hints:
    """Keep the options that name a file for each shard, or else the others."""
    unset: Any = {
        role: None
        for role in FILE_OPTIONS
        if ("{shard}" in (getattr(hints, role) or "")) != of_shards
    }
    return replace(hints, **unset)


def _check_alike(shards: Mapping[Path, list[Part]]) -> None:
    def form(parts: list[Part]) -> dict[str, Any]:
        return {
            "runs": [part.axes for part in parts],
            "arrays": [sorted(part.arrays) for part in parts],
            "number of features": [part.arrays["embeddings"].shape[1:] for part in parts],
            "columns": [part.feature_names for part in parts],
            "class names": [
                repr(np.asarray(part.arrays.get("class_names")).tolist()) for part in parts
            ],
        }

    (first, parts), *others = shards.items()
    expected = form(parts)
    for file, other in others:
        for what, value in form(other).items():
            if value != expected[what]:
                raise InputError(
                    f"{first.name} and {file.name} differ in their {what}, so they are no shards "
                    "of one run: tell them apart with --pattern"
                )


def _end_to_end(shards: Sequence[Part], read: Any) -> Part:
    first = shards[0]
    part = replace(first, arrays=dict(first.arrays), ids={})
    n = sum(shard.rows for shard in shards)
    for role in first.arrays.keys() & _PER_ROW:
        if isinstance(first.arrays[role], Stream):
            part.arrays[role] = Stream((n, *first.arrays[role].shape[1:]), partial(read, role))
            continue
        pieces = [np.asarray(shard.arrays[role]) for shard in shards]
        for i, (piece, shard) in enumerate(zip(pieces, shards, strict=True)):
            if piece.size == shard.rows or (role == "split" and piece.size == 1):
                pieces[i] = np.broadcast_to(piece.ravel(), shard.rows)
            elif not piece.ndim or len(piece) != shard.rows:
                raise InputError(
                    f"shard {i} has {shard.rows} rows of embeddings but {piece.size} {role}"
                )
        if any(piece.dtype.kind == "U" for piece in pieces):  # numbers with gaps have become text
            pieces = [piece.astype(object) for piece in pieces]
        part.arrays[role] = np.concatenate(pieces)
    for name in first.ids:
        if all(name in shard.ids for shard in shards):
            part.ids[name] = np.concatenate([shard.ids[name] for shard in shards])
    return part
