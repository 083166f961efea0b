"""What a kind of cluster must provide, and which kind the `cluster` setting names.

To add a kind, write a module with the functions of `ClusterKind` or `Queue`, and list it in
`KINDS`.
"""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Protocol, runtime_checkable

from distributed import Client

from pmg_dask._base.validation import unknown
from pmg_dask.errors import InputError
from pmg_dask.plan.cost import Demand
from pmg_dask.runtime.clusters import existing, kubernetes, local, slurm
from pmg_dask.runtime.clusters.base import Cluster
from pmg_dask.runtime.notices import Notices
from pmg_dask.runtime.settings import ClusterSettings


class ClusterKind(Protocol):
    """A way to get Dask workers."""

    def check(self, settings: ClusterSettings) -> None:
        """Refuse at once what could never start."""

    def describe(self, settings: ClusterSettings, demand: Demand) -> str:
        """Where the work would run, in words. Refuses work that would not fit there."""

    def start(
        self, settings: ClusterSettings, demand: Demand, notices: Notices
    ) -> AbstractContextManager[Cluster]:
        """A running cluster. Whatever this starts, it stops when the block ends."""


@runtime_checkable
class Queue(ClusterKind, Protocol):
    """A kind whose workers are jobs, and which can run the driver as a job too."""

    def scripts(self, settings: ClusterSettings, demand: Demand, out: str | None) -> str:
        """The job scripts or manifests. With `out`, they include the driver, which writes there."""

    def submit(self, settings: ClusterSettings, demand: Demand, out: str) -> str:
        """Hand the whole sweep to the queue, and say how to follow it."""

    def mounts(self, settings: ClusterSettings, url: str) -> bool:
        """Whether jobs find this path even if this machine does not."""


KINDS: dict[str, ClusterKind] = {
    "local": local,
    "cuda": local,
    "slurm": slurm,
    "kubernetes": kubernetes,
}


def check(settings: ClusterSettings) -> ClusterKind:
    """The kind that the settings name, once it has found nothing wrong with them."""
    name = settings.cluster or "local"
    if name not in KINDS and not existing.is_address(name):
        raise unknown("cluster", name, [*KINDS, "an address", "a scheduler file"])
    kind = KINDS.get(name, existing)
    kind.check(settings)
    return kind


def queue(settings: ClusterSettings) -> Queue:
    """`check`, for a sweep that is to be submitted."""
    if not isinstance(kind := check(settings), Queue):
        options = [f"--cluster {name}" for name, each in KINDS.items() if isinstance(each, Queue)]
        raise InputError(f"--submit needs {' or '.join(options)}")
    return kind


def start(
    settings: ClusterSettings, demand: Demand, client: Client | None, say: Callable[[str], None]
) -> AbstractContextManager[Cluster]:
    """The caller's own cluster if there is a `client`, and otherwise the one in the settings."""
    notices = Notices(say)
    if client:
        return nullcontext(existing.borrow(client, settings, notices))
    if kubernetes.is_runner(settings):
        return kubernetes.join_from_inside(settings, demand, notices)
    return check(settings).start(settings, demand, notices)


def preview(settings: ClusterSettings, demand: Demand, out: str, submit: bool) -> tuple[str, str]:
    """Where the work would run, and the job scripts or manifests that would start it."""
    kind = queue(settings) if submit else check(settings)
    scripts = ""
    if isinstance(kind, Queue):
        scripts = kind.scripts(settings, demand, out if submit else None)
    return kind.describe(settings, demand), scripts
