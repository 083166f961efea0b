"""Telling from its name what an array, column or file holds."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass
from enum import StrEnum

from pmg_dask.errors import InputError


class PoolingRule(StrEnum):
    """How a feature map or a sequence of tokens becomes one vector."""

    channels_first = "channels-first"
    channels_last = "channels-last"
    first_token = "first-token"
    flatten = "flatten"


@dataclass(frozen=True)
class Hints:
    """What the user says of their files. The first five each name a key, a column or a file."""

    embeddings: str | None = None
    labels: str | None = None
    predictions: str | None = None
    class_names: str | None = None
    accuracy: str | None = None
    ignore: tuple[str, ...] = ()
    transpose: bool = False
    pool: PoolingRule | None = None
    encoding: str = "utf-8-sig"
    scratch: str | None = None  # a folder with room for temporary files


# For each role, the names that say it plainly, and then those that only suggest it.
NAMES = {
    "embeddings": (
        "embeddings?|embs?|embeds?|features?|feats?|representations?|reps?|activations?|"
        "hidden(_?states?)?|latents?|vectors?",
        "x|z|data",
    ),
    "labels": (
        "labels?|targets?|class|class_?(id|idx|index)|y_?true|true_?(labels?|class)|gt|"
        "ground_?truth|category",
        "y|ys",
    ),
    "predictions": (
        "predictions?|preds?|pred(icted)?_?(labels?|class)|predicted|y_?pred|y_?hat",
        "logits?|probs?|probabilities|scores",
    ),
    "class_names": ("(class|label|target)_?names", "classes"),
    "accuracy": ("(per_?)?class_?acc(uracy|uracies)?|accuracies|recalls?", "accuracy|acc"),
}
_SPLIT = "(train(ing)?|test|val(id(ation)?)?|eval|all)"


def plain(name: str) -> str:
    """A name without its folders, case and punctuation."""
    return re.sub(r"[\W_]+", "_", name.rpartition("/")[2].lower()).strip("_")


def candidates(role: str, names: Iterable[str]) -> list[str]:
    names = list(names)
    for pattern in NAMES[role]:
        regex = re.compile(f"({_SPLIT}_)?({pattern})(_{_SPLIT})?")
        if matches := [name for name in names if regex.fullmatch(plain(name))]:
            return matches
    return []


def same_split(a: str, b: str) -> bool:
    """Whether two names leave it possible that they are of one split."""
    pattern = re.compile(f"(?<![a-z]){_SPLIT}(?![a-z])")
    first, second = (pattern.search(name.lower()) for name in (a, b))
    return not first or not second or first[0] == second[0]


def choose(role: str, names: Iterable[str], asked: str | None) -> str | None:
    """The name that has this role, if any has."""
    names = list(names)
    option = "--" + role.replace("_", "-")
    if asked is None:
        matches = candidates(role, names)
    else:
        matches = [asked] if asked in names else [n for n in names if n.lower() == asked.lower()]
        if not matches:
            raise InputError(f"{option} {asked} is not a file, and not among {listed(names)}")
    if len(matches) > 1:
        raise InputError(f"{listed(matches)} could each be the {role}: choose one with {option}")
    return matches[0] if matches else None


def listed(names: Iterable[str]) -> str:
    names = [repr(name) for name in names]
    return ", ".join(names if len(names) <= 8 else [*names[:6], "…", names[-1]]) or "nothing"


def beside(role: str, stem: str) -> str | None:
    """What else a file's name says, if it names this role: `vit` for `vit_labels`."""
    match = re.fullmatch(
        f"(?:(?P<a>.*?)_)??(?:{'|'.join(NAMES[role])})(?:_(?P<b>.*))?", plain(stem)
    )
    return "_".join(filter(None, match.group("a", "b"))) if match else None


def role_of_file(stem: str) -> tuple[str, str]:
    """A file's role, and the rest of its name. `y_pred` and `class_names` are not labels."""
    for role in "class_names", "accuracy", "predictions", "labels", "embeddings":
        if (rest := beside(role, stem)) is not None:
            return role, rest
    return "embeddings", plain(stem)
