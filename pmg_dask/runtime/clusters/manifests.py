"""The Kubernetes objects of a sweep, for the Dask operator."""

import json
from typing import Any

from pydantic import ByteSize

from pmg_dask.runtime.clusters.base import LOOPBACK, WORKER_ENVIRONMENT, WorkerCommand, tls_options
from pmg_dask.runtime.settings import ClusterSettings, GpuPodGroup, Kubernetes, PodGroup

type Manifest = dict[str, Any]

SCHEDULER_PORT, DASHBOARD_PORT = 8786, 8787
KEYS, CONFIG = "/etc/pmg/keys", "/etc/pmg/config"
DASK = "kubernetes.dask.org/v1"
CLUSTER_LABEL, COMPONENT_LABEL = "dask.org/cluster-name", "dask.org/component"
RUNNER_VARIABLE = "PMG_DASK_RUNNER"
OWNER_KINDS = "Job", "DaskJob", "DaskCluster"  # deleting these deletes the rest

_GPU_TAINT = "nvidia.com/gpu"
_GRACE_SECONDS = 60  # for which a cluster outlives its driver


def address(kube: Kubernetes) -> str:
    return f"tls://{kube.name}-scheduler.{kube.namespace}.svc:{SCHEDULER_PORT}"


def secret(kube: Kubernetes, files: dict[str, str]) -> Manifest:
    return _object(kube, "v1", "Secret", "-keys", stringData=files)


def objects(
    kube: Kubernetes, settings: ClusterSettings, driver: list[str] | None
) -> list[Manifest]:
    """The owner comes first: a DaskJob if there are `driver` arguments, else a keeper.

    A cluster has one group of workers of its own, so a second pool is a DaskWorkerGroup.
    """
    *extra, own = (_workers(kube, pool) for pool in kube.pools().values())
    cluster = {"worker": own, "scheduler": _scheduler(kube)}
    groups = [
        _object(kube, DASK, "DaskWorkerGroup", "-gpu", spec={"cluster": kube.name, "worker": group})
        for group in extra
    ]
    if driver is None:
        return [_keeper(kube), _object(kube, DASK, "DaskCluster", "", spec=cluster), *groups]

    runner = _pod(kube, "driver", driver, PodGroup(cores=1, memory=ByteSize(4 * 2**30)))
    runner["restartPolicy"] = "Never"  # by default, a refused input would be tried for ever
    runner["volumes"].append({"name": "config", "configMap": {"name": f"{kube.name}-config"}})
    runner["containers"][0]["volumeMounts"].append({"name": "config", "mountPath": CONFIG})
    if kube.service_account:  # with which it can ask what has become of the other pods
        runner["automountServiceAccountToken"] = True
        runner["containers"][0]["env"].append({"name": RUNNER_VARIABLE, "value": "1"})
    inside = settings.model_dump(mode="json", exclude_unset=True, exclude={"slurm"}) | {
        "cluster": address(kube),
        "tls": {"ca": f"{KEYS}/cert.pem", "cert": f"{KEYS}/cert.pem", "key": f"{KEYS}/key.pem"},
        "needs_gpu": bool(kube.gpu),
        "wait": kube.wait,
    }
    job = {"job": {"spec": runner}, "cluster": {"spec": cluster}}
    config = _object(kube, "v1", "ConfigMap", "-config", data={"sweep.json": json.dumps(inside)})
    return [_object(kube, DASK, "DaskJob", "", spec=job), config, *groups]


def _object(kube: Kubernetes, version: str, kind: str, suffix: str, **content: Any) -> Manifest:
    metadata = {"name": kube.name + suffix, "namespace": kube.namespace}
    return {"apiVersion": version, "kind": kind, "metadata": metadata, **content}


def _keeper(kube: Kubernetes) -> Manifest:
    """A Job that ends when the driver has gone, and takes all that it owns with it."""
    arguments = ["-m", "pmg_dask.runtime.clusters.kube_keeper", address(kube), KEYS]
    arguments += [f"{kube.wait:g}", str(_GRACE_SECONDS)]
    pod = _pod(kube, "keeper", arguments, PodGroup(cores=1, memory=ByteSize(2**29)), data=False)
    pod["restartPolicy"] = "OnFailure"
    for amounts in pod["containers"][0]["resources"].values():
        amounts["cpu"] = "200m"
    labels = {CLUSTER_LABEL: kube.name, COMPONENT_LABEL: "keeper"}
    template = {"metadata": {"labels": labels}, "spec": pod}
    spec = {"ttlSecondsAfterFinished": 0, "template": template}
    return _object(kube, "batch/v1", "Job", "-keeper", spec=spec)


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
    labels = {CLUSTER_LABEL: kube.name, COMPONENT_LABEL: "scheduler"}
    service = {"type": "ClusterIP", "selector": labels, "ports": [port]}
    return {"spec": pod, "service": service}


def _workers(kube: Kubernetes, pool: PodGroup) -> Manifest:
    arguments = WorkerCommand.of(pool).arguments(address(kube), pool.memory) + tls_options(KEYS)
    pod = _pod(kube, "worker", arguments, pool)
    if isinstance(pool, GpuPodGroup) and not pool.emulate:
        pod["containers"][0]["resources"]["limits"][pool.resource] = str(pool.gpus)
        pod["tolerations"] = [
            {"key": key, "operator": "Exists", "effect": "NoSchedule"}
            for key in dict.fromkeys([_GPU_TAINT, pool.resource])
        ]
    return {"replicas": pool.count, "spec": pod}


def _pod(
    kube: Kubernetes, name: str, arguments: list[str], pool: PodGroup, data: bool = True
) -> Manifest:
    """It meets the Pod Security level "restricted". Without `data`, it has only the keys."""
    volumes, secrets = (kube.volumes, kube.secrets) if data else ({}, ())
    claims = {claim: f"data-{i}" for i, claim in enumerate(dict.fromkeys(volumes.values()))}
    amounts = {"cpu": str(pool.cores), "memory": f"{pool.memory // 2**20}Mi"}
    container = {
        "name": name,
        "image": kube.image,
        "command": ["python"],
        "args": [word.replace("$", "$$") for word in arguments],  # else $(NAME) would be expanded
        "env": [{"name": key, "value": value} for key, value in WORKER_ENVIRONMENT.items()],
        "envFrom": [{"secretRef": {"name": each}} for each in secrets],
        "resources": {"requests": dict(amounts), "limits": dict(amounts)},
        "securityContext": {"allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]}},
        "terminationMessagePolicy": "FallbackToLogsOnError",  # so that a crash can be explained
        "volumeMounts": [
            {"name": "keys", "mountPath": KEYS, "readOnly": True},
            *({"name": claims[claim], "mountPath": path} for path, claim in volumes.items()),
        ],
    }
    account = {"serviceAccountName": kube.service_account} if kube.service_account else {}
    return {
        **account,
        "automountServiceAccountToken": False,
        "securityContext": _identity(kube.user),
        "nodeSelector": pool.node_selector,
        "containers": [container],
        "volumes": [
            {"name": "keys", "secret": {"secretName": f"{kube.name}-keys"}},
            *({"name": v, "persistentVolumeClaim": {"claimName": k}} for k, v in claims.items()),
        ],
    }


def _identity(user: int | str) -> Manifest:
    identity: Manifest = {"runAsNonRoot": user != 0, "seccompProfile": {"type": "RuntimeDefault"}}
    if isinstance(user, int):
        identity |= dict.fromkeys(["runAsUser", "runAsGroup", "fsGroup"], user)
        identity["fsGroupChangePolicy"] = "OnRootMismatch"  # else each start visits every file
    return identity
