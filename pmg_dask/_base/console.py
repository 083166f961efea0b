"""Progress and messages: a console on standard error, and counts and lists in words."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from rich.console import Console


def messages(shown: bool) -> Console:
    """A console that prints users' names as they are, with no markup read into them."""
    from rich.console import Console  # `pmg --help` needs this module, and not Rich

    return Console(
        stderr=True, quiet=not shown, markup=False, emoji=False, highlight=False, soft_wrap=True
    )


def counted(number: int, noun: str) -> str:
    """Such as "1 GPU" or "1,200 cells"."""
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"


def listed(names: Iterable[str]) -> str:
    """A few names in quotes, with the last."""
    quoted = [repr(name) for name in names]
    return ", ".join(quoted if len(quoted) <= 12 else [*quoted[:8], "…", quoted[-1]]) or "nothing"
