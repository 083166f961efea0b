"""Requests to Kubernetes that outlast a busy server, and port forwarding that can be stopped.

kr8s finds the server and the credentials. It does not ask a busy server again, and its blocking
calls have no dry run. Its own forwarding tries a refused connection again without pause or end,
and cannot stop while a browser is connected.
"""

from __future__ import annotations

import json
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, cast

from pmg_dask.errors import ClusterError
from pmg_dask.runtime.clusters.base import LOOPBACK

if TYPE_CHECKING:
    from anyio.abc import SocketStream
    from anyio.from_thread import BlockingPortal

_REQUEST_SECONDS = 20
_RETRY_SECONDS = 60


class ApiFault(ClusterError):
    """A request that Kubernetes did not carry out."""


class Refusal(ApiFault):
    """The server's answer, with its HTTP status."""

    def __init__(self, message: str, status: int = 0) -> None:
        # A full quota and a pod that is not admitted have the same status.
        self.lacks_right = status == 403 and bool(re.search(r"cannot \w+ resource", message))
        if self.lacks_right:
            message += ": deploy/kubernetes-rbac.yaml has the role that a sweep needs"
        super().__init__(f"Kubernetes refuses: {message}")
        self.reason, self.status = message, status


class Api:
    """One namespace. Make it with `connect`."""

    def __init__(self, namespace: str, portal: BlockingPortal) -> None:
        self._namespace, self._portal = namespace, portal
        self._api: Any = None

    def request(
        self, method: str, version: str, path: str, body: Any = None, **parameters: str
    ) -> dict[str, Any]:
        """`path` is within the namespace, as in "pods/NAME"."""
        import httpx
        import kr8s

        deadline, pause = time.monotonic() + _RETRY_SECONDS, 0.5
        while True:
            is_first, fault = self._api is None, ApiFault()
            try:
                return self._portal.call(self._request, method, version, path, body, parameters)
            except kr8s.ServerError as error:
                status = error.response.status_code if error.response is not None else 0
                fault = Refusal(str(error), status)
                if status != 429 and status < 500:
                    raise fault from error
            except Exception as error:  # kr8s passes on whatever its transport or kubeconfig raises
                fault = ApiFault(f"cannot reach Kubernetes: {str(error) or type(error).__name__}")
                if is_first or not isinstance(error, httpx.TransportError | kr8s.APITimeoutError):
                    raise fault from error
            if time.monotonic() > deadline:
                raise fault
            time.sleep(pause := min(2 * pause, 10))

    def create(self, manifest: dict[str, Any], **parameters: str) -> dict[str, Any]:
        return self.request(
            "POST", manifest["apiVersion"], _plural(manifest), manifest, **parameters
        )

    def delete(self, manifest: dict[str, Any], **parameters: str) -> None:
        path = f"{_plural(manifest)}/{manifest['metadata']['name']}"
        parameters["propagationPolicy"] = "Background"
        self.if_there("DELETE", manifest["apiVersion"], path, **parameters)

    def exists(self, version: str, path: str) -> bool:
        return self.if_there("GET", version, path)

    def items(self, version: str, kind: str, **selectors: str) -> list[dict[str, Any]]:
        return list(self.request("GET", version, kind, **selectors)["items"] or [])

    @contextmanager
    def forwarding(self, pod: str, port: int) -> Iterator[int]:
        """A port on loopback that leads to one of a pod's. Its connections are cut at the end."""
        import anyio.abc

        async def serve() -> None:
            async with listener, anyio.create_task_group() as connections:
                while True:
                    with suppress(OSError):  # a connection that fails must not end the others
                        connections.start_soon(self._forward, pod, port, await listener.accept())

        bound = self._portal.call(partial(anyio.create_tcp_listener, local_host=LOOPBACK))
        listener = cast(anyio.abc.SocketListener, bound.listeners[0])
        serving = self._portal.start_task_soon(serve)
        try:
            yield listener.extra(anyio.abc.SocketAttribute.local_port)
        finally:
            serving.cancel()

    def if_there(self, method: str, version: str, path: str, **parameters: str) -> bool:
        """Make a request, and say whether its object was there."""
        try:
            self.request(method, version, path, **parameters)
        except Refusal as refusal:
            if refusal.status != 404:
                raise
            return False
        return True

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
            namespace=self._namespace,
            url=path,
            params=parameters,
            content=None if body is None else json.dumps(body),
        ) as response:
            return response.json()

    async def _forward(self, pod: str, port: int, client: SocketStream) -> None:
        """A message begins with its channel: 0 for data, 1 for errors. Each first has the port."""
        import anyio

        async def send() -> None:
            async for data in client:
                await socket.send_bytes(b"\0" + data)
            tasks.cancel_scope.cancel()

        async def receive() -> None:
            opened = set()
            while True:
                message = await socket.receive_bytes()
                if message[0] not in opened:
                    opened.add(message[0])
                elif message[0]:
                    raise ConnectionError(message[1:])
                else:
                    await client.send(message[1:])

        where = {"namespace": self._namespace, "url": f"pods/{pod}/portforward"}
        websocket = self._api.open_websocket(
            **where,
            params={"ports": str(port)},
            max_message_size_bytes=2**20,  # the default has no room for 64 KiB and their channel
        )
        with suppress(Exception):  # the client sees its connection close
            async with client, websocket as socket, anyio.create_task_group() as tasks:
                tasks.start_soon(send)
                tasks.start_soon(receive)


@contextmanager
def connect(namespace: str) -> Iterator[Api]:
    from anyio.from_thread import start_blocking_portal

    with start_blocking_portal() as portal:
        yield Api(namespace, portal)


def _plural(manifest: dict[str, Any]) -> str:
    return f"{manifest['kind'].lower()}s"
