"""Asking the scheduler about its workers, without ever waiting for a worker."""

import asyncio
import concurrent.futures
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from typing import Any, NamedTuple

from distributed import Client, Future

from pmg_dask.errors import ClusterError

type Answer = concurrent.futures.Future[Any]


class LostResult(Exception):
    """A task ended, but its value went down with its worker."""


class Presence(NamedTuple):
    """What the scheduler knows of a worker."""

    name: str
    python: str
    has_nanny: bool
    silent_seconds: float
    unstarted: str  # a task that it was given, if it is running none
    bytes_to_fetch: int  # from other workers, for those tasks


def in_background(client: Client, call: Callable[[], Awaitable[Any]]) -> Answer:
    """On the client's own event loop, its methods give something to await."""

    async def run() -> Any:
        return await call()

    return asyncio.run_coroutine_threadsafe(run(), client.loop.asyncio_loop)  # type: ignore[union-attr]


def ask(client: Client, call: Callable[[], Awaitable[Any]], seconds: int = 60) -> Any:
    """The answer to a call that only the scheduler takes part in."""
    if client.status != "running":
        raise ClusterError("the connection to the scheduler was lost")
    answer = in_background(client, call)
    try:
        return answer.result(seconds)
    except TimeoutError:
        answer.cancel()
        raise ClusterError(f"the scheduler has not answered for {seconds} s") from None
    except OSError as error:
        raise ClusterError(f"the connection to the scheduler was lost: {error}") from error


def fetch(future: Future[Any]) -> Answer:
    """The value of a task that has ended. It may raise `LostResult`.

    `Future.result` would join this request to others, and one frozen worker would hold up all.
    """
    client: Any = future.client

    async def value() -> Any:
        if future.status in ("error", "cancelled"):
            return await future
        with suppress(OSError, KeyError):
            return (await client.scheduler.gather(keys=[future.key]))["data"][future.key]
        raise LostResult

    return in_background(client, value)


def roll_call(client: Client) -> dict[str, Presence]:
    """By address."""
    answers = ask(client, lambda: client.run_on_scheduler(_roll_call))
    return {address: Presence(*each) for address, each in answers.items()}


def restart(client: Any, address: str) -> None:
    """Have a worker's nanny replace it. If that fails too, the scheduler gives the worker up."""
    options = {"wait_for_workers": False, "on_error": "return", "stimulus_id": "pmg-restart"}
    in_background(client, lambda: client.scheduler.restart_workers(workers=[address], **options))


def _roll_call(dask_scheduler: Any) -> dict[str, tuple[Any, ...]]:
    """Runs in the scheduler."""
    presences = {}
    for address, worker in dask_scheduler.workers.items():
        given = [] if worker.executing else list(worker.processing)
        inputs = {each for task in given for each in task.dependencies}
        presences[address] = (
            str(worker.name),
            worker.versions.get("packages", {}).get("python", ""),
            bool(worker.nanny),
            time.time() - worker.last_seen,
            min((str(task.key) for task in given), default=""),
            sum(each.get_nbytes() for each in inputs if each not in worker.has_what),
        )
    return presences
