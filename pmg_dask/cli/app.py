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


# Options that several commands take.
StoreToFill = Annotated[str, Option(help="A path or URL. It is made if need be.")]
Replace = Annotated[bool, option("Replace runs that have other data.", "--replace")]
Cluster = Annotated[
    str | None,
    option("local, cuda, slurm, kubernetes, an address or a scheduler file. By default, here."),
]
Dashboard = Annotated[str | None, option("HOST:PORT. By default, 127.0.0.1:8787.")]
DryRun = Annotated[bool, option("Show the plan, and start nothing.", "--dry-run")]
Only = Annotated[str | None, option("Only these, separated by commas.")]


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
