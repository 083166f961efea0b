"""The application, to which each module of this package adds its commands."""

import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from pmg_dask import __version__
from pmg_dask.cli.options import HELP_FLAGS, Command, with_groups

_COMMANDS: dict[str, Callable[..., None]] = {}


def say(message: str) -> None:
    print(message, file=sys.stderr)


def write(file: Path | None, data: bytes) -> None:
    """To a file, whose folder is made if need be, or with none, to standard output."""
    if file:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(data)
    else:
        sys.stdout.buffer.write(data)


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Add a command. An underscore that ends its name keeps it from being a keyword."""
    _COMMANDS[function.__name__.rstrip("_")] = function
    return function


def make_app(words: Collection[str]) -> typer.Typer:
    """Typer reads every option of every command as it starts, so only those named get theirs."""
    app = typer.Typer(
        callback=_root,
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": HELP_FLAGS},
    )
    for name, function in _COMMANDS.items():
        add = app.command(name, cls=Command, help=function.__doc__)
        add(with_groups(function) if name in words else lambda: None)
    return app


def _version(wanted: bool) -> None:
    if wanted:
        print(f"pmg-dask {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Find which classes a model will fail on, why, and what helps, from its embeddings."""
