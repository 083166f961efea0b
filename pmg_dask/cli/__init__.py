"""The `pmg` command: arguments, messages and exit codes.

Each command imports what it needs when it runs, so that `--help` answers at once.
"""

import signal
import sys
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

from pmg_dask.cli.app import make_app, say
from pmg_dask.errors import DamageWarning, PmgError

# Importing a module adds its commands, in the order in which help lists them.
from pmg_dask.cli import stores, sweep, diagnosis, remedies, models, parallax  # noqa: F401  # isort: skip


def main() -> None:
    # SLURM and Kubernetes stop a job with SIGTERM. It should clean up as it does for Ctrl-C.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        with warnings.catch_warnings(action="default", category=DamageWarning):
            warnings.showwarning = partial(_show_warning, warnings.showwarning, set())
            make_app(sys.argv[1:])(prog_name="pmg")
    except (PmgError, OSError) as error:
        say(f"error: {' '.join(str(error).splitlines())}")
        sys.exit(1)


def _show_warning(usual: Callable[..., None], said: set[str], warning: Any, *where: Any) -> None:
    """Our own warnings are for the user, who needs each once, and no line of source."""
    if not isinstance(warning, DamageWarning):
        usual(warning, *where)
    elif str(warning) not in said:
        said.add(str(warning))
        say(f"warning: {warning}")
