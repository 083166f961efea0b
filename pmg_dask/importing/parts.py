"""What a file gives towards a run."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass
class Part:
    """Arrays by their roles, which are the keys of `roles.NAMES`."""

    arrays: dict[str, Any] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)  # for the receipt: what filled each role
    keys: dict[str, str | None] = field(default_factory=dict)  # each role's one key or column
    ids: dict[str, np.ndarray] = field(default_factory=dict)  # what tells rows apart, by its name
    axes: dict[str, str] = field(default_factory=dict)  # those that the file itself states
    unused: list[str] = field(default_factory=list)  # its other keys or columns
    feature_names: list[str] = field(default_factory=list)  # of a table with a column for each
    head: dict[str, np.ndarray] = field(default_factory=dict)  # a linear classifier, by its keys

    def fill(self, role: str, array: Any, source: str, key: str | None = None) -> None:
        self.arrays[role], self.sources[role], self.keys[role] = array, source, key

    def drop(self, role: str) -> None:
        if role in self.arrays:
            del self.arrays[role], self.sources[role], self.keys[role]

    @property
    def rows(self) -> int:
        return int(self.arrays["embeddings"].shape[0])
