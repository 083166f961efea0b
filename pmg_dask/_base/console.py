"""Progress and messages, on standard error."""

from __future__ import annotations

from rich.console import Console


def messages(shown: bool) -> Console:
    """A console that prints users' names as they are, with no markup read into them."""
    return Console(
        stderr=True, quiet=not shown, markup=False, emoji=False, highlight=False, soft_wrap=True
    )


def counted(number: int, noun: str) -> str:
    """Such as "1 GPU" or "1,200 cells"."""
    return f"{number:,} {noun}" if number == 1 else f"{number:,} {noun}s"
