"""From the `cluster` setting to the module that serves it."""

from __future__ import annotations

from contextlib import AbstractContextManager
from types import ModuleType

from pmg_dask.errors import InputError
from pmg_dask.plan.cost import Demand
from pmg_dask.runtime.clusters import existing, kubernetes, local, slurm
from pmg_dask.runtime.clusters.base import Cluster
from pmg_dask.runtime.settings import ClusterSettings

_QUEUED = {"slurm": slurm, "kubernetes": kubernetes}
_HERE = (None, "local", "cuda")


def check(settings: ClusterSettings) -> None:
    """Refuse at once what could never start."""
    if settings.cluster in _HERE:
        local.count_gpus(settings)
    elif settings.cluster in _QUEUED:
        _QUEUED[settings.cluster].check(settings)
    else:
        existing.check_address(str(settings.cluster))


def start(settings: ClusterSettings, demand: Demand) -> AbstractContextManager[Cluster]:
    if settings.cluster in _HERE:
        return local.start(settings, demand)
    if settings.cluster in _QUEUED:
        return _QUEUED[settings.cluster].start(settings, demand)
    return existing.connect(str(settings.cluster), settings)


def preview(settings: ClusterSettings, demand: Demand, out: str, submit: bool) -> tuple[str, str]:
    """Where the sweep would run, and the job scripts or manifests that would start it."""
    check(settings)
    if submit or settings.cluster in _QUEUED:
        return _queue(settings).preview(settings, demand, out, submit)
    if settings.cluster in _HERE:
        return local.describe(*local.size(settings, demand)), ""
    return f"the cluster at {settings.cluster}", ""


def submit(settings: ClusterSettings, demand: Demand, out: str) -> str:
    """Hand the whole sweep, driver included, to the queue. Returns how to follow it."""
    check(settings)
    return str(_queue(settings).submit(settings, demand, out))


def _queue(settings: ClusterSettings) -> ModuleType:
    if settings.cluster not in _QUEUED:
        raise InputError("--submit needs --cluster slurm or --cluster kubernetes")
    return _QUEUED[settings.cluster]
