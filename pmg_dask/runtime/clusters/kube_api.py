"""Requests to Kubernetes that outlast a busy server, and port forwarding that can be stopped.

kr8s finds the server and the credentials. Its own forwarding tries a refused connection again
without end, and from Python 3.12 cannot stop while a browser is connected.
"""

from __future__ import annotations

import asyncio
import json
import threading
import time
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from pmg_dask.errors import ClusterError
from pmg_dask.runtime.clusters.base import LOOPBACK

_REQUEST_SECONDS = 20
_RETRY_SECONDS = 60


class ApiFault(ClusterError):
    """A request that Kubernetes did not carry out."""


class Refusal(ApiFault):
    """The server's answer, with its HTTP status."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(f"Kubernetes refuses: {message}")
        self.reason, self.status = message, status


class Api:
    """One namespace. Make it with `connect`."""

    def __init__(self, namespace: str, loop: asyncio.AbstractEventLoop) -> None:
        self._namespace, self._loop = namespace, loop
        self._api: Any = None

    def request(
        self, method: str, version: str, path: str, body: Any = None, **parameters: str
    ) -> dict[str, Any]:
        """`path` is within the namespace, as in "pods/NAME", unless it begins with a slash."""
        import httpx
        import kr8s

        deadline, pause = time.monotonic() + _RETRY_SECONDS, 0.5
        while True:
            is_first, fault = self._api is None, ApiFault()
            try:
                return self._run(self._request(method, version, path, body, parameters))
            except kr8s.ServerError as error:
                status = error.response.status_code if error.response is not None else 0
                fault = Refusal(str(error), status)
                if status != 429 and status < 500:
                    raise fault from error
            except Exception as error:  # kr8s passes on whatever its transport or kubeconfig raises
                fault = ApiFault(f"cannot reach Kubernetes: {error or type(error).__name__}")
                if is_first or not isinstance(error, httpx.TransportError | kr8s.APITimeoutError):
                    raise fault from error
            if time.monotonic() > deadline:
                raise fault
            time.sleep(pause := min(2 * pause, 10))

    def create(self, manifest: dict[str, Any], **parameters: str) -> dict[str, Any]:
        return self.request(
            "POST", manifest["apiVersion"], _plural(manifest), manifest, **parameters
        )

    def delete(self, manifest: dict[str, Any]) -> None:
        path = f"{_plural(manifest)}/{manifest['metadata']['name']}"
        self._if_there("DELETE", manifest["apiVersion"], path, propagationPolicy="Background")

    def exists(self, version: str, path: str) -> bool:
        return self._if_there("GET", version, path)

    def items(self, version: str, kind: str, **selectors: str) -> list[dict[str, Any]]:
        return list(self.request("GET", version, kind, **selectors)["items"] or [])

    @contextmanager
    def forwarding(self, pod: str, port: int) -> Iterator[int]:
        """A port on loopback that leads to one of a pod's."""

        async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
            try:
                with suppress(Exception, asyncio.CancelledError):  # its user sees it close
                    await self._forward(pod, port, reader, writer)
            finally:
                writer.close()

        server = self._run(asyncio.start_server(serve, LOOPBACK, 0))
        try:
            yield int(server.sockets[0].getsockname()[1])
        finally:
            self._loop.call_soon_threadsafe(server.close)

    def _if_there(self, method: str, version: str, path: str, **parameters: str) -> bool:
        try:
            self.request(method, version, path, **parameters)
        except Refusal as refusal:
            if refusal.status != 404:
                raise
            return False
        return True

    def _run(self, call: Coroutine[Any, Any, Any]) -> Any:
        return asyncio.run_coroutine_threadsafe(call, self._loop).result()

    async def _request(
        self, method: str, version: str, path: str, body: Any, parameters: dict[str, str]
    ) -> Any:
        import kr8s.asyncio

        if self._api is None:
            api = kr8s.asyncio.Api(bypass_factory=True)  # the shared ones belong to other loops
            api.timeout = _REQUEST_SECONDS
            self._api = await api
        async with self._api.call_api(
            method,
            version=version,
            namespace=None if path.startswith("/") else self._namespace,
            url=path.lstrip("/"),
            params=parameters,
            content=None if body is None else json.dumps(body),
        ) as response:
            return response.json()

    async def _forward(
        self, pod: str, port: int, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        """A message begins with its channel: 0 for data, 1 for errors. Each first has the port."""

        async def send(socket: Any) -> None:
            while data := await reader.read(2**16):
                await socket.send_bytes(b"\0" + data)

        async def receive(socket: Any) -> None:
            opened = set()
            while True:
                message = await socket.receive_bytes()
                if message[0] not in opened:
                    opened.add(message[0])
                elif message[0]:
                    return
                else:
                    writer.write(message[1:])
                    await writer.drain()

        where = {"namespace": self._namespace, "url": f"pods/{pod}/portforward"}
        async with self._api.open_websocket(**where, params={"ports": str(port)}) as socket:
            both = [asyncio.ensure_future(each(socket)) for each in (send, receive)]
            try:
                await asyncio.wait(both, return_when=asyncio.FIRST_COMPLETED)
            finally:
                for each in both:
                    each.cancel()
                await asyncio.gather(*both, return_exceptions=True)


@contextmanager
def connect(namespace: str) -> Iterator[Api]:
    """The connections that are still open at the end, such as a browser's, are cut."""
    loop = asyncio.new_event_loop()
    thread = threading.Thread(target=loop.run_forever, daemon=True)
    thread.start()

    async def cut() -> None:
        if others := asyncio.all_tasks() - {asyncio.current_task()}:
            for task in others:
                task.cancel()
            await asyncio.wait(others, timeout=2)
        loop.stop()

    try:
        yield Api(namespace, loop)
    finally:
        asyncio.run_coroutine_threadsafe(cut(), loop)
        thread.join()
        loop.close()


def _plural(manifest: dict[str, Any]) -> str:
    return f"{manifest['kind'].lower()}s"
