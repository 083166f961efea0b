"""Files of labels, predictions and the like that lie beside the embeddings."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from pmg_dask.errors import InputError
from pmg_dask.importing.roles import NAMES, listed, role_of_file

TEXT = (".csv", ".tsv", ".tab", ".txt")
_COMPANIONS = (".npy", ".pt", ".pth", ".json", *TEXT)


def is_companion(file: Path) -> bool:
    """Whether the name says that this holds labels or the like, for some other file."""
    return file.suffix.lower() in _COMPANIONS and role_of_file(file.stem)[0] != "embeddings"


def companions(file: Path, known: dict[str, Any]) -> dict[str, Path]:
    """The files beside this one that hold what it lacks: `vit_labels.npy` for `vit.npy`.

    A bare `labels.npy` or `classes.txt` serves every file of its folder. Bare predictions and
    accuracies belong to one model, so they serve only a bare `embeddings.npy`.
    """
    own = role_of_file(file.stem)[1]
    beside = [
        f for f in file.parent.iterdir() if f != file and is_companion(f) and f.name[0] != "."
    ]
    paths = {}
    for role in NAMES.keys() - known.keys():
        for rest in [own, ""] if role in ("labels", "class_names") else [own]:
            matches = sorted(f for f in beside if role_of_file(f.stem) == (role, rest))
            if role == "predictions" and len(matches) > 1:  # predictions, rather than logits
                stems = {match.stem.lower(): match for match in matches}
                matches = [match for stem, match in stems.items() if "pred" in stem] or matches
            if len(matches) > 1:
                names, option = listed(f.name for f in matches), role.replace("_", "-")
                raise InputError(f"{names} could each be the {role}: choose one with --{option}")
            if matches:
                paths[role] = matches[0]
                break
    return paths
