"""A page for the sweep, at /sweep on the Dask dashboard."""

from __future__ import annotations

import getpass
import socket
from typing import Any
from urllib.parse import urlsplit

from distributed import Client
from tornado import web

_KEY = "pmg-dask-page"


class _Page(web.RequestHandler):
    def initialize(self, scheduler: Any) -> None:
        self._scheduler = scheduler

    def get(self) -> None:
        self.write(self._scheduler.get_metadata([_KEY], ""))


def _install(dask_scheduler: Any) -> None:
    """Runs in the scheduler."""
    if not dask_scheduler.get_metadata([_KEY], ""):
        route = "/sweep", _Page, {"scheduler": dask_scheduler}
        dask_scheduler.http_application.add_handlers(".*", [route])


def install(client: Client) -> None:
    client.run_on_scheduler(_install)


def show(client: Client, html: str) -> None:
    client.set_metadata([_KEY], html)


def directions(link: str) -> list[str]:
    """Where the page is, and how to reach it from another machine."""
    if not link:
        return []
    lines = [f"Dashboard: {link.removesuffix('status')}sweep"]
    address = urlsplit(link)
    if address.hostname in ("127.0.0.1", "localhost"):
        forward = f"{address.port}:127.0.0.1:{address.port}"
        lines.append(f"From another machine: ssh -N -L {forward} {_user()}{socket.gethostname()}")
    return lines


def _user() -> str:
    try:
        return f"{getpass.getuser()}@"
    except (KeyError, OSError):  # a container's user may have no name
        return ""
