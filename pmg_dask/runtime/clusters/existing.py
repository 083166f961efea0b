"""A cluster that someone else started."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from distributed import Client, Security
from distributed.versions import VersionMismatchWarning

from pmg_dask.errors import ClusterError
from pmg_dask.plan.cost import Demand
from pmg_dask.runtime.clusters import tls_errors
from pmg_dask.runtime.clusters.base import Cluster, address_of
from pmg_dask.runtime.notices import Notices
from pmg_dask.runtime.settings import ClusterSettings


def is_address(text: str) -> bool:
    """Whether this could name a scheduler, or a scheduler file."""
    return ":" in text or text.endswith(".json") or Path(text).is_file()


def check(settings: ClusterSettings) -> None:
    """Nothing is known of such a cluster until it answers."""


def describe(settings: ClusterSettings, demand: Demand) -> str:
    return f"the cluster at {settings.cluster}"


def borrow(client: Client, settings: ClusterSettings, notices: Notices) -> Cluster:
    description = f"the cluster at {address_of(client)}"
    return Cluster(
        client,
        description,
        client.dashboard_link,
        settings.wait,
        settings.needs_gpu,
        notices=notices,
    )


@contextmanager
def start(settings: ClusterSettings, demand: Demand, notices: Notices) -> Iterator[Cluster]:
    """Reach a scheduler by its address or its scheduler file."""
    security = None
    if tls := settings.tls:
        security = Security(
            tls_ca_file=tls.ca,
            tls_client_cert=tls.cert,
            tls_client_key=tls.key,
            require_encryption=True,
        )
    # A job that starts along with its scheduler sets `wait`; a mistyped address should fail fast.
    timeout = settings.wait if "wait" in settings.model_fields_set else 10
    with open_client(str(settings.cluster), security, timeout) as client:
        yield borrow(client, settings, notices)


def open_client(address: str, security: Security | None, timeout: float) -> Client:
    is_file = ":" not in address or Path(address).is_file()
    if is_file and not Path(address).is_file():
        raise ClusterError(f"the scheduler file {address} does not exist")
    if security:
        tls_errors.dask_setup()
    where = {"scheduler_file" if is_file else "address": address}
    try:
        with warnings.catch_warnings(action="ignore", category=VersionMismatchWarning):
            return Client(**where, security=security, timeout=timeout, set_as_default=False)
    except (OSError, ValueError, TypeError, RuntimeError) as error:
        reason = " ".join(str(error).split())
        raise ClusterError(f"cannot reach a scheduler at {address}: {reason}") from error
