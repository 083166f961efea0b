"""A sweep on Kubernetes, through the Dask operator.

The objects are created here, and not by dask-kubernetes' `KubeCluster`, so that `--dry-run` prints
exactly what would be applied, and so that readiness is judged by the pods themselves.
"""

import importlib.util
import os
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import PurePosixPath

import yaml

from pmg_dask._base.extras import require
from pmg_dask.errors import ClusterError, InputError
from pmg_dask.plan.cost import Demand
from pmg_dask.runtime.clusters import existing, kube_checks, manifests
from pmg_dask.runtime.clusters.base import (
    LOOPBACK,
    Cluster,
    describe_pools,
    driver_arguments,
    new_keys,
    watching,
)
from pmg_dask.runtime.clusters.kube_api import Api, ApiFault, Refusal, connect
from pmg_dask.runtime.clusters.kube_pods import Pods
from pmg_dask.runtime.clusters.manifests import Manifest
from pmg_dask.runtime.notices import Notices
from pmg_dask.runtime.settings import ClusterSettings, Kubernetes

_OPERATOR_SECONDS = 60
_WATCH_SECONDS = 10
_SUBMIT_SECONDS = 5, 90  # the least and the most for which a submitted sweep's pods are watched


def check(settings: ClusterSettings) -> None:
    _section(settings)
    require("kubernetes", "dask_kubernetes", "cryptography", error=ClusterError)


def mounts(settings: ClusterSettings, url: str) -> bool:
    """Whether pods find this path on one of their volumes."""
    return any(map(PurePosixPath(url).is_relative_to, _section(settings).volumes))


def describe(settings: ClusterSettings, demand: Demand) -> str:
    return f"Kubernetes, with {describe_pools(_section(settings).pools(), demand)}"


def scripts(settings: ClusterSettings, demand: Demand, out: str | None) -> str:
    secret = f"{_section(settings).name}-keys"
    note = f"# The Secret {secret}, with cert.pem and key.pem, is made for each sweep.\n"
    return note + str(yaml.safe_dump_all(_objects(settings, demand, out), sort_keys=False))


def submit(settings: ClusterSettings, demand: Demand, out: str) -> str:
    """Stays while pods are being started, since one that cannot start would tell nobody."""
    kube, notices = _section(settings), Notices()
    describe(settings, demand)
    objects = _objects(settings, demand, out)
    with connect(kube.namespace) as api, ExitStack() as undo:
        kube_checks.check_all(api, kube, objects, submits=True)
        _create(api, kube, objects, new_keys()[1], undo)
        pods, began = Pods(api, kube, notices), time.monotonic()

        def has_settled() -> bool:
            pods.look()
            return not pods.is_starting and time.monotonic() - began > _SUBMIT_SECONDS[0]

        _until(has_settled, _SUBMIT_SECONDS[1])
        undo.pop_all()
    kubectl = f"kubectl -n {kube.namespace}"
    return (
        f"Submitted DaskJob {kube.name}.\n"
        + "".join(f"Waiting:   {text}\n" for text in notices.current(0))
        + f"Progress:  {kubectl} logs -f {kube.name}-runner\n"
        f"Pods:      {kubectl} get pods -l {manifests.CLUSTER_LABEL}={kube.name}\n"
        f"Dashboard: {kubectl} port-forward deployment/{kube.name}-scheduler "
        f"{manifests.DASHBOARD_PORT}, then http://{LOOPBACK}:{manifests.DASHBOARD_PORT}/sweep\n"
        f"Stop it or clear it away: {kubectl} delete daskjob {kube.name}"
    )


@contextmanager
def start(settings: ClusterSettings, demand: Demand, notices: Notices) -> Iterator[Cluster]:
    kube = _section(settings)
    description = describe(settings, demand)
    security, files = new_keys()
    objects = _objects(settings, demand, None)
    with connect(kube.namespace) as api, ExitStack() as stack:
        kube_checks.check_all(api, kube, objects, submits=False)
        _create(api, kube, objects, files, stack)
        pods = Pods(api, kube, notices)

        def has_scheduler() -> bool:
            """The operator calls a cluster Running before it has a pod, so the pods are asked."""
            pods.look()
            return bool(pods.ready_scheduler)

        if not _until(has_scheduler, kube.wait):
            causes = "; ".join(notices.current(0)) or "it has no pod"
            raise ClusterError(f"after {kube.wait:g} s, the scheduler is not ready: {causes}")
        port = stack.enter_context(api.forwarding(pods.ready_scheduler, manifests.SCHEDULER_PORT))
        web = stack.enter_context(api.forwarding(pods.ready_scheduler, manifests.DASHBOARD_PORT))
        client = stack.enter_context(existing.open_client(f"tls://{LOOPBACK}:{port}", security, 60))
        keep_alive = stack.enter_context(watching(_tolerant(pods), _WATCH_SECONDS))
        link = f"http://{LOOPBACK}:{web}/status"
        yield Cluster(client, description, link, kube.wait, bool(kube.gpu), keep_alive, notices)


def is_runner(settings: ClusterSettings) -> bool:
    """Whether this is the driver of a submitted sweep, and has the means to ask about its pods."""
    is_inside = settings.kubernetes and manifests.RUNNER_VARIABLE in os.environ
    return bool(is_inside and importlib.util.find_spec("kr8s"))


@contextmanager
def join_from_inside(
    settings: ClusterSettings, demand: Demand, notices: Notices
) -> Iterator[Cluster]:
    kube = _section(settings)
    with (
        connect(kube.namespace) as api,
        watching(_tolerant(Pods(api, kube, notices)), _WATCH_SECONDS) as keep_alive,
        existing.start(settings, demand, notices) as cluster,
    ):
        yield replace(cluster, keep_alive=keep_alive)


def _section(settings: ClusterSettings) -> Kubernetes:
    if settings.kubernetes is None:
        raise InputError("--cluster kubernetes needs a --config whose [kubernetes] names an image")
    return settings.kubernetes


def _objects(settings: ClusterSettings, demand: Demand, out: str | None) -> list[Manifest]:
    for url in filter(None, [demand.folder, out]):
        if "://" not in url and not mounts(settings, url):
            raise InputError(
                f"pods cannot see {url}: use an object store's URL, or a path under one of "
                "kubernetes.volumes"
            )
    driver = driver_arguments(demand, out, f"{manifests.CONFIG}/sweep.json") if out else None
    return manifests.objects(_section(settings), settings, driver)


def _create(
    api: Api, kube: Kubernetes, objects: list[Manifest], keys: dict[str, str], undo: ExitStack
) -> None:
    """Create the objects, all owned by the first, so that deleting that one removes them all."""

    def create(manifest: Manifest) -> Manifest:
        try:
            made = api.create(manifest)
        except Refusal as refusal:
            kind, name = manifest["kind"].lower(), manifest["metadata"]["name"]
            hint = {
                404: "are the Dask operator installed and the namespace there?",
                409: f"`kubectl delete {kind} {name}`, or set another kubernetes.name",
            }.get(refusal.status)
            raise ClusterError(f"{refusal}: {hint}" if hint else str(refusal)) from refusal
        if manifest["kind"] in manifests.OWNER_KINDS:
            undo.callback(api.delete, manifest)
        return made

    def await_operator() -> None:
        group = f"daskworkergroups/{kube.name}-default"
        if not _until(lambda: api.exists(manifests.DASK, group), _OPERATOR_SECONDS):
            raise ClusterError(f"after {_OPERATOR_SECONDS} s, the Dask operator has not answered")

    first, *others = objects
    owner = create(first)["metadata"]
    reference = {key: first[key] for key in ("apiVersion", "kind")}
    reference |= {key: owner[key] for key in ("name", "uid")}
    for manifest in [manifests.secret(kube, keys), *others]:
        if manifest["kind"] == "DaskWorkerGroup":  # the operator gives these an owner
            await_operator()
        else:
            manifest["metadata"]["ownerReferences"] = [reference]
        create(manifest)
    await_operator()


def _tolerant(pods: Pods) -> Callable[[], None]:
    """A sweep that is under way does not need Kubernetes to answer."""

    def look() -> None:
        with suppress(ApiFault):
            pods.look()

    return look


def _until(holds: Callable[[], bool], seconds: float) -> bool:
    """Ask, less often as time passes, and say whether it came to hold in time."""
    began = time.monotonic()
    while not holds():
        if (waited := time.monotonic() - began) > seconds:
            return False
        time.sleep(min(max(waited / 5, 0.5), _WATCH_SECONDS))
    return True
