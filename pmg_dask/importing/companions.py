"""Files of labels, predictions and the like that lie beside the embeddings."""

from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from pmg_dask._base.console import listed
from pmg_dask.errors import OptionError
from pmg_dask.importing.roles import TEXT, ending, plain, stem, without_role

ROLES = "class_names", "accuracy", "predictions", "labels"
_ENDINGS = (".npy", ".pt", ".pth", ".json", ".parquet", *TEXT)


class _Offer(NamedTuple):
    """What a file's name says that it could hold."""

    name: str  # its plain stem
    owners: dict[str, set[str]]  # for each role that it names, what else it says


# Every run asks this of every file in its folder, so each name is taken apart only once.
@lru_cache(2**16)
def _offer(file_name: str) -> _Offer:
    file = Path(file_name)
    roles = ROLES if ending(file) in _ENDINGS and not file_name.startswith(".") else ()
    owners = {role: rest for role in roles if (rest := without_role(role, stem(file)))}
    return _Offer(plain(stem(file)), owners)


@lru_cache(64)
def _names_of_embeddings(name: str) -> tuple[str, set[str]]:
    """The plain name, and all that a companion may call it: `vit` too, for `vit_features`."""
    return plain(name), {plain(name), *without_role("embeddings", name)}


def role_by_name(file: Path) -> str | None:
    """What a file's name suggests that it holds, other than embeddings."""
    return next(iter(_offer(file.name).owners), None)


def role_for(file: Path, name: str, bare: bool = True) -> str | None:
    """What a file holds for the embeddings of this name: `vit_labels.npy` has those of `vit`.

    A `bare` `labels.npy` or `classes.txt` serves every file of its folder. Bare predictions and
    accuracies belong to one model, so they serve only a bare `embeddings.npy`.
    """
    offer, (plainly, own) = _offer(file.name), _names_of_embeddings(name)
    if offer.name == plainly:
        return None
    for role, owners in offer.owners.items():
        shared = {""} if bare and role in ("labels", "class_names") else set()
        if owners & (own | shared):
            return role
    return None


def companions(
    files: Iterable[Path], name: str, roles: Iterable[str], bare: bool
) -> dict[str, Path]:
    """Which of these files fills each of the roles for the embeddings of this name."""
    offers = {file: role for file in files if (role := role_for(file, name, bare))}
    paths = {}
    for role in roles:
        matches = sorted(file for file in offers if offers[file] == role)
        matches = [file for file in matches if role_for(file, name, bare=False)] or matches
        if role == "predictions":  # rather than logits
            matches = [file for file in matches if "pred" in file.stem.lower()] or matches
        if len(matches) > 1:
            names, option = listed(file.name for file in matches), role.replace("_", "-")
            raise OptionError(f"{names} could each be the {role}: choose one with --{option}")
        if matches:
            paths[role] = matches[0]
    return paths
