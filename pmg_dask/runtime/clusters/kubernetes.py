"""A sweep on Kubernetes, through the Dask operator.

The objects are created here, and not by dask-kubernetes' `KubeCluster`, so that `--dry-run` prints
exactly what would be applied, and so that readiness is judged by the pods themselves.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import PurePosixPath
from typing import Any, TypeVar

import yaml

from pmg_dask._base.extras import require
from pmg_dask.errors import ClusterError, InputError
from pmg_dask.plan.cost import Demand
from pmg_dask.runtime.clusters import manifests
from pmg_dask.runtime.clusters.base import (
    LOOPBACK,
    Cluster,
    describe_pools,
    driver_arguments,
    new_keys,
)
from pmg_dask.runtime.clusters.existing import open_client
from pmg_dask.runtime.clusters.manifests import Manifest
from pmg_dask.runtime.settings import ClusterSettings, Kubernetes

T = TypeVar("T")

_OPERATOR_SECONDS = 60
_STUCK = ("ErrImagePull", "ImagePullBackOff", "InvalidImageName", "CrashLoopBackOff")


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
    kube = _section(settings)
    describe(settings, demand)
    _create(kube, _objects(settings, demand, out), new_keys()[1])
    kubectl = f"kubectl -n {kube.namespace}"
    return (
        f"Submitted DaskJob {kube.name}.\n"
        f"Progress:  {kubectl} logs -f {kube.name}-runner\n"
        f"Dashboard: {kubectl} port-forward deployment/{kube.name}-scheduler "
        f"{manifests.DASHBOARD_PORT}, then http://{LOOPBACK}:{manifests.DASHBOARD_PORT}/sweep\n"
        f"Stop it or clear it away: {kubectl} delete daskjob {kube.name}"
    )


@contextmanager
def start(settings: ClusterSettings, demand: Demand) -> Iterator[Cluster]:
    kube = _section(settings)
    description = describe(settings, demand)
    security, files = new_keys()
    owner = _create(kube, _objects(settings, demand, None), files)
    with ExitStack() as stack:
        stack.callback(owner.delete, propagation_policy="Background")
        # The operator calls a cluster Running before it has a pod, so the pods are what is asked.
        pod = _until(lambda: _ready_scheduler(kube), kube.wait, "the scheduler's pod is not ready")
        port = stack.enter_context(pod.portforward(manifests.SCHEDULER_PORT, local_port=None))
        web = stack.enter_context(pod.portforward(manifests.DASHBOARD_PORT, local_port=None))
        client = stack.enter_context(open_client(f"tls://{LOOPBACK}:{port}", security, 60))
        link = f"http://{LOOPBACK}:{web}/status"

        def keep_alive() -> None:
            if not client.nthreads():
                _pods(kube, "worker")

        yield Cluster(client, description, link, kube.wait, bool(kube.gpu), keep_alive)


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


def _create(kube: Kubernetes, objects: list[Manifest], keys: dict[str, str]) -> Any:
    """Create the objects, all owned by the first, so that deleting that one removes them all."""
    import kr8s
    from kr8s.objects import ConfigMap, Secret, new_class

    classes = {"Secret": Secret, "ConfigMap": ConfigMap} | {
        kind: new_class(kind, "kubernetes.dask.org/v1", namespaced=True)
        for kind in ("DaskCluster", "DaskJob", "DaskWorkerGroup")
    }

    def create(manifest: Manifest) -> Any:
        made = classes[manifest["kind"]](manifest)
        made.create()
        return made

    def reconciled() -> bool:
        group = {"metadata": {"name": f"{kube.name}-default", "namespace": kube.namespace}}
        return bool(classes["DaskWorkerGroup"](group).exists())

    first, *others = objects
    try:
        with ExitStack() as undo:
            owner = create(first)
            undo.callback(owner.delete, propagation_policy="Background")
            reference = {key: first[key] for key in ("apiVersion", "kind")}
            reference |= {"name": kube.name, "uid": owner.metadata.uid}
            for manifest in [manifests.secret(kube, keys), *others]:
                if manifest["kind"] == "DaskWorkerGroup":  # the operator gives these an owner
                    _until(reconciled, _OPERATOR_SECONDS, "the Dask operator has not answered")
                else:
                    manifest["metadata"]["ownerReferences"] = [reference]
                create(manifest)
            _until(reconciled, _OPERATOR_SECONDS, "the Dask operator has not answered")
            undo.pop_all()
    except kr8s.ServerError as error:
        hints = {
            404: "are the Dask operator installed and the namespace there?",
            409: f"`kubectl delete {first['kind']} {kube.name}`, or set another kubernetes.name",
        }
        hint = hints.get(error.response.status_code if error.response else 0)
        raise ClusterError(
            f"Kubernetes refuses: {error}" + (f": {hint}" if hint else "")
        ) from error
    except ClusterError:
        raise
    except Exception as error:  # kr8s passes on whatever its transport or kubeconfig raises
        raise ClusterError(f"cannot reach Kubernetes: {error}") from error
    return owner


def _pods(kube: Kubernetes, component: str) -> list[Any]:
    """The cluster's pods of one kind. Raises if one of them will never start."""
    import kr8s

    labels = manifests.scheduler_labels(kube) | {"dask.org/component": component}
    pods = list(kr8s.get("pods", namespace=kube.namespace, label_selector=labels))
    for pod in pods:
        for container in pod.raw.get("status", {}).get("containerStatuses", []):
            waiting = container["state"].get("waiting", {})
            if waiting.get("reason") in _STUCK:
                cause = f"{waiting['reason']} {waiting.get('message', '')}".strip()
                raise ClusterError(f"the pod {pod.name} cannot start: {cause}")
    return pods


def _ready_scheduler(kube: Kubernetes) -> Any:
    return next((pod for pod in _pods(kube, "scheduler") if pod.ready()), None)


def _until(attempt: Callable[[], T], seconds: float, failure: str) -> T:
    deadline = time.monotonic() + seconds
    while not (result := attempt()):
        if time.monotonic() > deadline:
            raise ClusterError(f"after {seconds:g} s, {failure}")
        time.sleep(0.25)
    return result
