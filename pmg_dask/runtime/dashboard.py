"""A page for each sweep, under /sweep on the Dask dashboard.

The driver leaves its page in the scheduler's metadata, and the scheduler pushes each new one to the
browsers that have it open.
"""

import asyncio
import getpass
import hashlib
import json
import re
import socket
import time
from contextlib import suppress
from html import escape
from typing import Any
from urllib.parse import urlsplit

from distributed import Client
from tornado import web
from tornado.iostream import StreamClosedError

from pmg_dask.runtime.calls import ask

_PAGES, _READERS = "pmg-dask-pages", "pmg-dask-readers"
_KEPT = 50  # pages of sweeps that have ended
_SHOW_SECONDS = 10
_POLL_SECONDS = 0.1
_QUIET_SECONDS = 15  # after which a stream says that it is still there, or a proxy might end it


class LivePage:
    """One sweep's page, which is named after its results folder."""

    def __init__(self, client: Client, results: str) -> None:
        self._client = client
        self.name = results.rstrip("/").rpartition("/")[2]
        readable = re.sub("[^A-Za-z0-9]+", "-", self.name)[:40].strip("-") or "results"
        self._slug = f"{readable}-{hashlib.sha256(results.encode()).hexdigest()[:6]}"
        ask(client, lambda: client.run_on_scheduler(_install))

    def show(self, html: str, state: str) -> None:
        """Any `state` but "running" is the last, and is delivered before this returns."""
        page = {"name": self.name, "html": html, "state": state, "driver": self._client.id}
        client = self._client
        ask(client, lambda: client.set_metadata([_PAGES, self._slug], page), _SHOW_SECONDS)
        deadline = time.monotonic() + 1
        while state != "running" and time.monotonic() < deadline:
            if not ask(client, lambda: client.get_metadata([_READERS, self._slug], 0)):
                break
            time.sleep(_POLL_SECONDS)

    def directions(self, link: str) -> list[str]:
        """Where the page is, and how to reach it from another machine."""
        if not link:
            return []
        lines = [f"Dashboard: {link.removesuffix('status')}sweep/{self._slug}"]
        address = urlsplit(link)
        if address.hostname in ("127.0.0.1", "localhost"):
            forward = f"{address.port}:127.0.0.1:{address.port}"
            host = f"{_user()}{socket.gethostname()}"
            lines.append(f"From another machine: ssh -N -L {forward} {host}")
        return lines


def _user() -> str:
    try:
        return f"{getpass.getuser()}@"
    except KeyError, OSError:  # a container's user may have no name
        return ""


# The rest runs in the scheduler.


class _Handler(web.RequestHandler):
    def initialize(self, scheduler: Any) -> None:
        self.scheduler = scheduler
        self.pages: dict[str, dict[str, str]] = scheduler.get_metadata([_PAGES])

    def page(self, slug: str) -> dict[str, str]:
        if slug not in self.pages:
            raise web.HTTPError(404)
        return self.pages[slug]

    def state(self, page: dict[str, str]) -> str:
        is_gone = page["state"] == "running" and page["driver"] not in self.scheduler.clients
        return "lost" if is_gone else page["state"]


class _List(_Handler):
    def get(self) -> None:
        if len(self.pages) == 1:
            self.redirect(f"sweep/{next(iter(self.pages))}")
            return
        self.write('<!doctype html><title>Sweeps</title><link rel="icon" href="data:,">')
        self.write('<body style="font: 15px/1.8 system-ui; margin: 1.5rem"><h1>Sweeps</h1><ul>')
        for slug, page in reversed(self.pages.items()):
            self.write(f'<li><a href="sweep/{slug}">{escape(page["name"])}</a>: {self.state(page)}')
        self.write('</ul><a href="status">Dask\'s own pages</a>')


class _Page(_Handler):
    def get(self, slug: str) -> None:
        self.write(self.page(slug)["html"])


class _Events(_Handler):
    """Server-sent events, which reach a tab in the background too. They end with the sweep."""

    async def get(self, slug: str) -> None:
        self.page(slug)
        self.set_header("Content-Type", "text/event-stream")
        self.set_header("X-Accel-Buffering", "no")
        readers = self.scheduler.get_metadata([_READERS])
        readers[slug] = readers.get(slug, 0) + 1
        try:
            with suppress(StreamClosedError):
                await self._stream(slug)
        finally:
            readers[slug] -= 1

    async def _stream(self, slug: str) -> None:
        sent, when = None, 0.0
        while (page := self.pages.get(slug)) and self.scheduler.status.name == "running":
            state = self.state(page)
            if page is not sent or state != "running" or time.monotonic() > when + _QUIET_SECONDS:
                self.write(f"data: {json.dumps({'html': page['html'], 'state': state})}\n\n")
                await self.flush()
                sent, when = page, time.monotonic()
            if state != "running":
                return
            await asyncio.sleep(_POLL_SECONDS)


def _install(dask_scheduler: Any) -> None:
    if (pages := dask_scheduler.get_metadata([_PAGES], None)) is not None:
        for slug in [slug for slug, page in pages.items() if page["state"] != "running"][:-_KEPT]:
            del pages[slug]
        return
    for key in _PAGES, _READERS:
        dask_scheduler.set_metadata([key], {})
    handlers = {"/sweep": _List, r"/sweep/([\w-]+)": _Page, r"/sweep/([\w-]+)/events": _Events}
    routes = [(path, each, {"scheduler": dask_scheduler}) for path, each in handlers.items()]
    dask_scheduler.http_application.add_handlers(".*", routes)
    # Dask has no way to add a link to its pages, so this reaches into Bokeh for their menu.
    for application in dask_scheduler.http_application.applications:
        with suppress(AttributeError, LookupError):
            handler = application.applications["/status"].application.handlers[0]
            handler._func.args[1]["pages"].append("sweep")
