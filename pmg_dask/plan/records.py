"""What any kind of work gives back."""

from collections.abc import Callable
from typing import NamedTuple

from pmg_dask.measures.outcome import Outcome

type OnError = Callable[[str, Exception], None]
"""Takes the name of a piece of work, such as a cell, and what it raised."""


class Record(NamedTuple):
    """What is saved: one step's outcomes for one input, an outcome per draw."""

    input_key: str
    step_key: str
    draws: list[Outcome]
