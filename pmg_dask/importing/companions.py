"""Files of labels, predictions and the like that lie beside the embeddings."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path

from pmg_dask._base.console import listed
from pmg_dask.errors import InputError
from pmg_dask.importing.roles import TEXT, ending, plain, stem, without_role

ROLES = "class_names", "accuracy", "predictions", "labels"
_ENDINGS = (".npy", ".pt", ".pth", ".json", ".parquet", *TEXT)


def role_by_name(file: Path) -> str | None:
    """What a file's name suggests that it holds, other than embeddings."""
    if ending(file) not in _ENDINGS or file.name.startswith("."):
        return None
    return next((role for role in ROLES if without_role(role, stem(file))), None)


def role_for(file: Path, name: str, bare: bool = True) -> str | None:
    """What a file holds for the embeddings of this name: `vit_labels.npy` has those of `vit`.

    A `bare` `labels.npy` or `classes.txt` serves every file of its folder. Bare predictions and
    accuracies belong to one model, so they serve only a bare `embeddings.npy`.
    """
    if not role_by_name(file) or plain(stem(file)) == plain(name):
        return None
    own = {plain(name), *without_role("embeddings", name)}
    for role in ROLES:
        shared = {""} if bare and role in ("labels", "class_names") else set()
        if without_role(role, stem(file)) & (own | shared):
            return role
    return None


def companions(
    files: Iterable[Path], name: str, roles: Iterable[str], bare: bool
) -> dict[str, Path]:
    """Which of these files fills each of the roles for the embeddings of this name."""
    offers = {file: role for file in sorted(files) if (role := role_for(file, name, bare))}
    paths = {}
    for role in roles:
        matches = [file for file in offers if offers[file] == role]
        matches = [file for file in matches if role_for(file, name, bare=False)] or matches
        if role == "predictions":  # rather than logits
            matches = [file for file in matches if "pred" in file.stem.lower()] or matches
        if len(matches) > 1:
            names, option = listed(file.name for file in matches), role.replace("_", "-")
            raise InputError(f"{names} could each be the {role}: choose one with --{option}")
        if matches:
            paths[role] = matches[0]
    return paths
