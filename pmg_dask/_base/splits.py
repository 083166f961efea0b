"""The role of a split, which its name decides, here and nowhere else."""

import re
from enum import Enum, auto


class Role(Enum):
    TRAINING = auto()
    TEST = auto()
    VALIDATION = auto()
    OTHER = auto()  # held out too, such as `ood` or `test_corrupted`
    UNNAMED = auto()  # it is taken as held out only where no other split is


_TRAINING = "(?<![a-z])(train|(trn?|fit)(?![a-z]))"
_TEST, _VALIDATION = "test(ing)?", "(?<![a-z])(val(id(ation)?)?|dev|eval)(?![a-z])"
_PLAIN_WORDS = r"set|split|data|clean|[\W\d_]"


def role_of(split: str) -> Role:
    if re.search(_TRAINING, split.lower()):
        return Role.TRAINING
    for role, words in (Role.TEST, _TEST), (Role.VALIDATION, _VALIDATION):
        if re.fullmatch(words, re.sub(_PLAIN_WORDS, "", split.lower())):
            return role
    return Role.OTHER if split else Role.UNNAMED


def is_training(split: str) -> bool:
    return role_of(split) is Role.TRAINING


def is_held_out(split: str) -> bool:
    """Whether its name says so."""
    return role_of(split) not in (Role.TRAINING, Role.UNNAMED)


def to_report(split: str) -> tuple[int, ...]:
    """Sorts first the split that stands for a model: training, then test, then validation.

    Geometry from the rows that gave the accuracy would inflate r.
    """
    return role_of(split).value, *_likeness(split, _TEST, _VALIDATION)


def to_fit(split: str) -> tuple[int, ...]:
    """Sorts first the held-out split that a remedy is fitted to, so that test stays unused."""
    role = role_of(split)
    return role is not Role.VALIDATION, role.value, *_likeness(split, _VALIDATION, _TEST)


def _likeness(split: str, *words: str) -> tuple[int, ...]:
    """Among other sets, `cifar_test` comes before `cifar_test_blurred`, and that before `ood`."""
    return *(not re.search(each, split.lower()) for each in words), len(split)
