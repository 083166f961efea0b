"""What the commands share."""

from __future__ import annotations

import sys
from typing import Annotated, Any

import typer
from typer import Option

from pmg_dask import __version__

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def say(message: str) -> None:
    print(message, file=sys.stderr)


def option(help: str, *names: str) -> Any:
    """An option whose help already says what its default is."""
    return Option(*names, help=help, show_default=False)


def _version(wanted: bool) -> None:
    if wanted:
        print(f"pmg-dask {__version__}")
        raise typer.Exit


@app.callback()
def _root(
    version: Annotated[
        bool, Option("--version", callback=_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    """Measure each class's dimension, curvature and holes, and correlate them with accuracy."""
