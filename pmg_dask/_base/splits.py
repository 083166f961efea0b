"""The role of a split, which its name decides, here and nowhere else."""

import re
from enum import Enum, auto


class Role(Enum):
    TRAINING = auto()
    VALIDATION = auto()
    TEST = auto()
    OTHER = auto()  # held out too, such as `ood`, or a run that names no split


_WORDS = {
    Role.TRAINING: "(?<![a-z])(train|(trn?|fit)(?![a-z]))",
    Role.TEST: "test",
    Role.VALIDATION: "(?<![a-z])(val|dev(?![a-z]))",
}

TO_REPORT = Role.TRAINING, Role.TEST, Role.VALIDATION, Role.OTHER
"""Which split stands for a model. Geometry from the rows that gave the accuracy inflates r."""

TO_FIT = Role.VALIDATION, Role.OTHER, Role.TEST
"""Which held-out split a remedy is fitted to. The test split stays unused if it can."""


def role_of(split: str) -> Role:
    roles = (role for role, words in _WORDS.items() if re.search(words, split.lower()))
    return next(roles, Role.OTHER)


def is_training(split: str) -> bool:
    return role_of(split) is Role.TRAINING
