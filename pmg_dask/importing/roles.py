"""Telling from its name what an array, column or file holds."""

import fnmatch
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from pmg_dask._base.console import listed
from pmg_dask.errors import OptionError


class PoolingRule(StrEnum):
    """How a feature map or a sequence of tokens becomes one vector."""

    channels_first = "channels-first"
    channels_last = "channels-last"
    first_token = "first-token"
    flatten = "flatten"


@dataclass(frozen=True)
class Hints:
    """What the user says of their files. The first seven each name a key, a column or a file."""

    embeddings: str | None = None
    labels: str | None = None
    predictions: str | None = None
    class_names: str | None = None
    accuracy: str | None = None
    prediction_names: str | None = None
    groups: str | None = None
    shift_predictions: int = 0
    trust_predictions: bool = False
    unlabelled: str | None = None
    ignore: Sequence[str] = ()
    transpose: bool = False
    pool: PoolingRule | None = None
    encoding: str = "utf-8-sig"
    order_features: bool = True  # by their numbers, and not as the table has them
    scratch: str | None = None  # a folder with room for temporary files
    model: str = ""  # the run's, since a table of accuracies may have a column for each

    def ignores(self, name: str) -> bool:
        return any(fnmatch.fnmatchcase(name, pattern) for pattern in self.ignore)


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
    "logits": ("logits?", "probs?|probabilities|scores"),
    "split": (
        "splits?|subset|partition",
        "is_train(ing)?|train_mask",
        "is_(test|val|valid)|(test|val)_mask",
    ),
    "groups": ("groups",),
    "class_names": ("(class|label|target)_?names", "classes"),
    "accuracy": ("(per_?)?class_?acc(uracy|uracies)?|accuracies|recalls?", "accuracy|acc"),
}
_SPLIT = "(?:train(?:ing)?|trn|tr|fit|test|val(?:id(?:ation)?)?|eval|dev)"
_AFFIX = f"(?:{_SPLIT}|all|list|array|arr)"  # what may stand before or after a role's name
_IDENTIFIER = re.compile(
    f"({_SPLIT}_)?((row|sample|image|img|doc|text|item|cell|example)?_?(u?u?ids?|idx|index|indices)|"
    r"row|(file|image|img)?_?(paths?|names?)|files?|obs_names|urls?)"
)

TEXT = (".csv", ".tsv", ".tab", ".txt")
TABLES = (*TEXT, ".parquet", ".pq", ".arrow", ".jsonl", ".ndjson")


def plain(name: str) -> str:
    """A name without its folders, case and punctuation."""
    words = re.sub(r"[\W_]+", "_", name.rpartition("/")[2].lower()).strip("_")
    return re.sub("^(train|test|val)(?=feat|emb|label|target|logit|pred)", r"\1_", words)


def candidates(role: str, names: Iterable[str]) -> list[str]:
    names = list(names)
    for pattern in NAMES[role]:
        regex = re.compile(f"({_AFFIX}_)?({pattern})(_{_AFFIX})?")
        if matches := [name for name in names if regex.fullmatch(plain(name))]:
            return matches
    return []


def split_in(key: str) -> str:
    """The split that a key names, as `train_x` and `test/features` do, or nothing."""
    # Also trainX, Xtr and trainset.
    key = re.sub(r"(?<=[a-z])(?=[A-Z])|^[XxYy](?=tr(ain)?$)|train(?=set|data)", r"\g<0>_", key)
    words = [word for part in key.split("/") for word in plain(part).split("_")]
    return next((word for word in words if re.fullmatch(_SPLIT, word)), "")


def split_in_file_name(name: str) -> tuple[str, str]:
    """A name without the split that it ends or begins with, and that split, or nothing."""
    last = re.fullmatch(rf"(?i)(?:(.*?)[-_.= ])?({_SPLIT})", name)
    first = re.fullmatch(r"(?i)(train|test|val)(?:[-_. ]|(?=feat|emb))(.+)", name)
    if last:
        return last[1] or "", last[2].lower()
    if first:
        return first[2], first[1].lower()
    within = re.search(r"(?i)[-_.](train|test)(?=[-_.])", name)
    if within:
        return name.replace(within[0], "", 1), within[1].lower()
    return name, "train" if split_in(name) == "train" else ""


def is_split(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(_SPLIT, value.strip().lower()))


def choose(role: str, names: Iterable[str], asked: str | None) -> str | None:
    """The name that has this role, if any has."""
    names = list(names)
    option = "--" + role.replace("_", "-")
    if asked is None:
        matches = candidates(role, names)
    else:
        matches = [asked] if asked in names else [n for n in names if n.lower() == asked.lower()]
        if not matches:
            raise OptionError(f"{option} {asked} is not a file, and not among {listed(names)}")
    if len(matches) > 1:
        raise OptionError(f"{listed(matches)} could each be the {role}: choose one with {option}")
    return matches[0] if matches else None


def without_role(role: str, name: str) -> set[str]:
    """What else a file's name may say, if it names this role: `vit` for `vit_labels`."""
    words = plain(name).split("_")
    names_role = re.compile("|".join(NAMES[role])).fullmatch
    return {
        "_".join(words[:start] + words[stop:])
        for start in range(len(words))
        for stop in range(start + 1, min(start + 3, len(words)) + 1)
        if names_role("_".join(words[start:stop]))
    }


def is_index(name: str) -> bool:
    """Whether a column is a table's own index, which pandas may have numbered afresh."""
    return bool(re.fullmatch(r"unnamed_\d+(_\d+)?|(index_)?level_\d+", plain(name)))


def is_identifier(name: str) -> bool:
    """Whether a column or key tells rows apart, and so is no feature."""
    return is_index(name) or bool(_IDENTIFIER.fullmatch(plain(name)))


def ending(file: Path) -> str:
    """That of the format, for a compressed table too."""
    return Path(_uncompressed(file)).suffix.lower()


def stem(file: Path) -> str:
    return Path(_uncompressed(file)).stem


def _uncompressed(file: Path) -> str:
    return re.sub(r"(?i)(\.(csv|tsv|tab|txt|jsonl|ndjson))\.(gz|bz2)$", r"\1", file.name)


def named_file(text: str | None) -> tuple[Path, str | None] | None:
    """The file that an option names, and any column or key of it, as in `meta.tsv:species`."""
    if not text:
        return None
    if Path(text).is_file():
        return Path(text), None
    file, _, column = text.rpartition(":")
    return (Path(file), column) if file and Path(file).is_file() else None
