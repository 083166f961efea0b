"""From the files on a command line to the runs that they are, by their names alone."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from pmg_dask._base.axes import AXES, describe, natural_order, place
from pmg_dask._base.console import listed
from pmg_dask._base.splits import is_training
from pmg_dask.errors import InputError
from pmg_dask.importing.companions import role_by_name, role_for
from pmg_dask.importing.containers import is_zarr
from pmg_dask.importing.roles import (
    TABLES,
    Hints,
    ending,
    named_file,
    split_in_file_name,
    stem,
    without_role,
)
from pmg_dask.importing.runfiles import CONTAINERS, FILE_OPTIONS, filled_in

_SHARD = re.compile(
    r"[-_.]?(?:(?P<i>\d+)-of-(?P<of>\d+)|"
    r"(?<![a-z])(?:(?P<from_zero>rank|gpu|worker|batch)|part|shard|chunk)[-_.]?(?P<n>\d+))",
    re.IGNORECASE,
)
_IN_FOLDER = re.compile(r"[-_.]?(?P<n>\d+)$")
type _Axes = tuple[tuple[str, str], ...]


@dataclass
class RunFiles:
    """The file of a run, or its shards in order."""

    name: str  # for messages: the file or folder as it was given
    stem: str  # of its files, without any shard's number
    axes: dict[str, str]
    stated: dict[str, str]  # those axes that the user gave, by an option or the pattern
    files: dict[Path, str] = field(default_factory=dict)  # with each shard's number, as written


def place_files(
    given: Sequence[Path], pattern: str | None, axes: Mapping[str, str | None], hints: Hints
) -> tuple[list[RunFiles], dict[Path, str]]:
    """The runs, and the files that are no run because they serve one, each with what it is."""
    for file in given:
        if not file.exists():
            raise InputError(f"{file}: no such file")
    options = {name: value for name, value in axes.items() if value}
    shards = _shards_among(list(dict.fromkeys(given)))
    entries = {}
    for file in given:
        if (matched := _match(pattern, file) if pattern else {}) is not None:
            entries[file] = _entries(file, shards.get(file), matched | options)
    skipped = _claimed(given, entries, hints)

    runs: dict[str, RunFiles] = {}
    for file in dict.fromkeys(given):
        if file in skipped:
            continue
        if file not in entries:
            raise InputError(f"{file}: the name does not fit the pattern {pattern!r}")
        for entry in entries[file]:
            if (run := runs.setdefault(describe(entry.axes), entry)) is not entry:
                _add_shards(run, entry)
    for run in runs.values():
        _order_shards(run)
    return list(runs.values()), skipped


def _add_shards(run: RunFiles, more: RunFiles) -> None:
    numbers = [*run.files.values(), *more.files.values()]
    if not all(numbers) or len(set(numbers)) < len(numbers):
        raise InputError(
            f"{run.name} and {more.name} would both be the run {describe(run.axes)}: tell them "
            "apart with --pattern, such as '{model}_{seed}.npz', or '{model}_{shard}.npz'"
        )
    run.files |= more.files


def _entries(file: Path, shard: tuple[str, str] | None, stated: dict[str, str]) -> list[RunFiles]:
    """The run that a file is or is a shard of, or those that a folder of shards holds."""
    number = stated.pop("shard", "")
    own = file.resolve().name.removesuffix(".zarr") if file.is_dir() else stem(file)
    if shard:
        own, number = shard[0], number or shard[1]
    if not (inside := _shards_in(file)):
        return [RunFiles(str(file), own, _axes(file, own, stated), stated, {file: number})]
    entries = [
        RunFiles(
            str(file), name, place(_axes(file, own, stated) | dict(axes) | stated), stated, files
        )
        for (name, axes), files in inside.items()
        if len(inside) == 1 or all(stated.get(axis, value) == value for axis, value in axes)
    ]
    if not entries:
        raise InputError(f"{file}: none of its runs is {describe(stated)}")
    return entries


def _axes(file: Path, name: str, stated: dict[str, str]) -> dict[str, str]:
    """What the user states, and else what the names say."""
    model, in_name = split_in_file_name(name)
    parent = file.absolute().parent.name
    named = in_name or (parent if parent.lower() in ("train", "training") else "")
    if "model" in stated and not is_training(named):
        named = ""  # the file's name then matters only where it warns of training data
    if not model or stated.get("split", in_name) != in_name:
        model = name
    return place({"model": model, "split": named} | stated)


def _shards_among(files: Sequence[Path]) -> dict[Path, tuple[str, str]]:
    """The shards among some files, each with its name less its number, and that number.

    `lora_rank4` and `lora_rank8` are two models, so a set of shards must begin at its first.
    """
    sets: dict[tuple[Path, str], dict[Path, re.Match[str]]] = {}
    for file in files:
        if match := _SHARD.search(stem(file)):
            name = stem(file).replace(match[0], "", 1).strip("-_.")
            sets.setdefault((file.parent, name), {})[file] = match
    shards: dict[Path, tuple[str, str]] = {}
    for (folder, name), matches in sets.items():
        numbers = {file: match["i"] or match["n"] for file, match in matches.items()}
        match = next(iter(matches.values()))
        first = 0 if match["from_zero"] else 1
        if match["of"] or (len(matches) > 1 and min(map(int, numbers.values())) <= first):
            shards |= {file: (name or folder.absolute().name, n) for file, n in numbers.items()}
    return shards


def _shards_in(folder: Path) -> dict[tuple[str, _Axes], dict[Path, str]]:
    """A folder's sets of shards, by their name and axes. It has none if it is itself a run."""
    if not folder.is_dir() or is_zarr(folder):
        return {}
    visible = [
        file
        for file in sorted(folder.rglob("*"))
        if not any(part.startswith((".", "_", "cache-")) for part in file.relative_to(folder).parts)
    ]
    tables = [
        file for file in visible if ending(file) in (".parquet", ".pq", ".arrow") and file.is_file()
    ]
    arrays = [file for file in visible if file.parent == folder and ending(file) in CONTAINERS]
    texts = [file for file in visible if file.parent == folder and ending(file) in TABLES]
    files = arrays or tables or texts
    files = [file for file in files if not role_by_name(file)]
    sets: dict[tuple[str, _Axes], dict[Path, str]] = {}
    for file in files:
        match = _SHARD.search(stem(file)) or _IN_FOLDER.search(stem(file))
        name = stem(file)[: match.start()] if match else stem(file)
        # Other numbered .npy files are classes, as in class_0.npy.
        if ending(file) == ".npy" and not (
            match and (match.re is _SHARD or without_role("embeddings", name))
        ):
            return {}
        number = (match.groupdict().get("i") or match["n"]) if match else ""
        axes = _axes_within([*file.relative_to(folder).parts[:-1], name])
        sets.setdefault((name, axes), {})[file] = number
    return sets


def _axes_within(names: Sequence[str]) -> _Axes:
    """What a shard's folders and name say: a split, or a partition such as `seed=1`."""
    axes = {}
    for name in names:
        axis, _, value = name.partition("=")
        if value and axis in AXES:
            axes[axis] = value
        elif split := split_in_file_name(name)[1]:
            axes["split"] = split
    return tuple(axes.items())


def _order_shards(run: RunFiles) -> None:
    """Put them in order, and refuse a set with one missing."""
    by_name = {str(file): file for file in run.files}
    run.files = {by_name[name]: run.files[by_name[name]] for name in natural_order(by_name)}
    numbers = {int(number) for number in run.files.values() if number.isdecimal()}
    if len(numbers) < len(run.files):
        return
    if len(run.files) == 1 and any(n in x for n in run.files.values() for x in run.stated.values()):
        return  # the pattern took the number for an axis, as in 'fold{seed}-of-5.npz'
    first = min(1, *numbers)
    if (match := _SHARD.search(stem(next(iter(run.files))))) and match["of"]:
        expected = range(first, first + min(int(match["of"]), 10**6))
    elif len(numbers) > 1 and max(numbers) < 10 * len(numbers):  # else they are offsets or times
        expected = range(first, max(numbers))
    else:
        return
    if missing := [str(number) for number in expected if number not in numbers]:
        raise InputError(
            f"{run.name}: its shards {listed(missing)} are missing: give them all, or number "
            "those that there are without gaps"
        )


def _claimed(
    given: Sequence[Path], entries: Mapping[Path, list[RunFiles]], hints: Hints
) -> dict[Path, str]:
    """The given files that hold the labels, or the like, of another given file."""
    claims = {}
    suspects: dict[Path, list[Path]] = {}  # by folder
    for file in filter(role_by_name, given):
        suspects.setdefault(file.parent, []).append(file)
    by_path = {file.resolve(): file for file in given}
    for owner, runs in entries.items():
        for run in runs:
            roles = _roles_beside(suspects.get(owner.parent, []), owner, run)
            own_hints = filled_in(hints, run.axes | {"shard": run.files.get(owner, "")})
            for role in FILE_OPTIONS:
                named = named_file(getattr(own_hints, role))
                if named and named[0].resolve() in by_path:
                    roles[by_path[named[0].resolve()]] = role
            for file, its_role in roles.items():
                if its_role and file != owner:
                    claims[file] = f"the {its_role.replace('_', ' ')} of {owner}"
    return claims


def _roles_beside(files: Sequence[Path], owner: Path, run: RunFiles) -> dict[Path, str | None]:
    """What each file's name says that it holds for its neighbour."""
    # labels.npy and classes.txt would otherwise claim each other.
    bare, name = not (role_by_name(owner) and _is_bare(owner)), stem(owner)
    return {file: role_for(file, name, bare) or role_for(file, run.stem, bare) for file in files}


def _is_bare(file: Path) -> bool:
    """Whether its whole name is that of a role, as with `classes.txt`."""
    return "" in without_role(role_by_name(file) or "labels", stem(file))


def _match(pattern: str, file: Path) -> dict[str, str] | None:
    """Read axes off the end of a path, if it fits. Earlier fields take as much as they can."""
    parts = re.split(r"\{(\w*)\}", pattern)
    place(dict.fromkeys(name for name in parts[1::2] if name != "shard"))
    regex = ""
    for i, part in enumerate(parts):
        if i % 2 == 0:
            regex += re.escape(part).replace(r"\*", "[^/]*")
        elif part in parts[1:i:2]:
            regex += f"(?P={part})"
        else:
            regex += f"(?P<{part}>[^/]+)"
    match = re.search(f"(?:^|/){regex}/?$", file.absolute().as_posix() + "/")
    return match.groupdict() if match else None
