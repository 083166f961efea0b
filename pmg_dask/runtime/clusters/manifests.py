"""The Kubernetes objects of a sweep, for the Dask operator."""

from __future__ import annotations

import json
from typing import Any, TypeAlias

from pydantic import ByteSize

from pmg_dask.runtime.clusters.base import LOOPBACK, WORKER_ENVIRONMENT, WorkerCommand, tls_options
from pmg_dask.runtime.settings import ClusterSettings, GpuPodGroup, Kubernetes, PodGroup

Manifest: TypeAlias = dict[str, Any]

SCHEDULER_PORT, DASHBOARD_PORT = 8786, 8787
KEYS, CONFIG = "/etc/pmg/keys", "/etc/pmg/config"
_DASK = "kubernetes.dask.org/v1"


def address(kube: Kubernetes) -> str:
    return f"tls://{kube.name}-scheduler.{kube.namespace}.svc:{SCHEDULER_PORT}"


def scheduler_labels(kube: Kubernetes) -> dict[str, str]:
    return {"dask.org/cluster-name": kube.name, "dask.org/component": "scheduler"}


def secret(kube: Kubernetes, files: dict[str, str]) -> Manifest:
    return _object(kube, "v1", "Secret", "-keys", stringData=files)


def objects(
    kube: Kubernetes, settings: ClusterSettings, driver: list[str] | None
) -> list[Manifest]:
    """The owner comes first: a DaskJob if there are `driver` arguments, else a DaskCluster.

    A cluster has one group of workers of its own, so a second pool is a DaskWorkerGroup.
    """
    *extra, own = (_workers(kube, pool) for pool in kube.pools().values())
    cluster = {"worker": own, "scheduler": _scheduler(kube)}
    groups = [
        _object(
            kube, _DASK, "DaskWorkerGroup", "-gpu", spec={"cluster": kube.name, "worker": group}
        )
        for group in extra
    ]
    if driver is None:
        return [_object(kube, _DASK, "DaskCluster", "", spec=cluster), *groups]

    runner = _pod(kube, "driver", driver, PodGroup(cores=1, memory=ByteSize(4 * 2**30)))
    runner["restartPolicy"] = "Never"  # by default, a refused input would be tried for ever
    runner["volumes"].append({"name": "config", "configMap": {"name": f"{kube.name}-config"}})
    runner["containers"][0]["volumeMounts"].append({"name": "config", "mountPath": CONFIG})
    inside = settings.model_dump(
        mode="json", exclude_unset=True, exclude={"kubernetes", "slurm"}
    ) | {
        "cluster": address(kube),
        "tls": {"ca": f"{KEYS}/cert.pem", "cert": f"{KEYS}/cert.pem", "key": f"{KEYS}/key.pem"},
        "needs_gpu": bool(kube.gpu),
        "wait": kube.wait,
    }
    job = {"job": {"spec": runner}, "cluster": {"spec": cluster}}
    config = _object(kube, "v1", "ConfigMap", "-config", data={"sweep.json": json.dumps(inside)})
    return [_object(kube, _DASK, "DaskJob", "", spec=job), config, *groups]


def _object(kube: Kubernetes, version: str, kind: str, suffix: str, **content: Any) -> Manifest:
    metadata = {"name": kube.name + suffix, "namespace": kube.namespace}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **content}


def _scheduler(kube: Kubernetes) -> Manifest:
    # On the pod's loopback, the dashboard is open to `kubectl port-forward` and to nothing else.
    arguments = ["-m", "distributed.cli.dask_scheduler", "--port", str(SCHEDULER_PORT)]
    arguments += ["--dashboard-address", f"{LOOPBACK}:{DASHBOARD_PORT}", *tls_options(KEYS)]
    pod = _pod(kube, "scheduler", arguments, PodGroup(cores=1, memory=ByteSize(2 * 2**30)))
    pod["containers"][0] |= {
        "ports": [{"name": "tcp-comm", "containerPort": SCHEDULER_PORT}],
        "readinessProbe": {"tcpSocket": {"port": "tcp-comm"}, "periodSeconds": 5},
    }
    pod["containers"][0]["env"].append(
        {"name": "DASK_DISTRIBUTED__SCHEDULER__ALLOWED_FAILURES", "value": "0"}
    )
    port = {"name": "tcp-comm", "port": SCHEDULER_PORT, "targetPort": "tcp-comm"}
    service = {"type": "ClusterIP", "selector": scheduler_labels(kube), "ports": [port]}
    return {"spec": pod, "service": service}


def _workers(kube: Kubernetes, pool: PodGroup) -> Manifest:
    arguments = WorkerCommand.of(pool).arguments(address(kube), pool.memory) + tls_options(KEYS)
    pod = _pod(kube, "worker", arguments, pool)
    if isinstance(pool, GpuPodGroup) and not pool.emulate:
        pod["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] = str(pool.gpus)
        pod["tolerations"] = [
            {"key": "nvidia.com/gpu", "operator": "Exists", "effect": "NoSchedule"}
        ]
    return {"replicas": pool.count, "spec": pod}


def _pod(kube: Kubernetes, name: str, arguments: list[str], pool: PodGroup) -> Manifest:
    claims = {claim: f"data-{i}" for i, claim in enumerate(dict.fromkeys(kube.volumes.values()))}
    memory = f"{pool.memory // 2**20}Mi"
    container = {
        "name": name,
        "image": kube.image,
        "command": ["python"],
        "args": [word.replace("$", "$$") for word in arguments],  # else $(NAME) would be expanded
        "env": [{"name": key, "value": value} for key, value in WORKER_ENVIRONMENT.items()],
        "envFrom": [{"secretRef": {"name": each}} for each in kube.secrets],
        "resources": {
            "requests": {"cpu": str(pool.cores), "memory": memory},
            "limits": {"memory": memory},
        },
        "securityContext": {"allowPrivilegeEscalation": False},
        "volumeMounts": [
            {"name": "keys", "mountPath": KEYS, "readOnly": True},
            *({"name": claims[claim], "mountPath": path} for path, claim in kube.volumes.items()),
        ],
    }
    account = {"serviceAccountName": kube.service_account} if kube.service_account else {}
    return {
        **account,
        "automountServiceAccountToken": False,
        "nodeSelector": pool.node_selector,
        "containers": [container],
        "volumes": [
            {"name": "keys", "secret": {"secretName": f"{kube.name}-keys"}},
            *({"name": v, "persistentVolumeClaim": {"claimName": k}} for k, v in claims.items()),
        ],
    }
