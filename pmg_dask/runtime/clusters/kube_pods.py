"""Watching a sweep's pods: what they wait for, and whether a whole pool of them cannot start."""

import time
from collections.abc import Iterator
from typing import NamedTuple

from pmg_dask.errors import ClusterError
from pmg_dask.runtime.clusters.kube_api import Api
from pmg_dask.runtime.clusters.kube_checks import is_full_quota
from pmg_dask.runtime.clusters.manifests import CLUSTER_LABEL, COMPONENT_LABEL, Manifest
from pmg_dask.runtime.notices import Notices
from pmg_dask.runtime.settings import Kubernetes

_FAULT_SECONDS = 60  # a registry may fail for a moment, and a worker may crash once
_RECOVERY_SECONDS = 30  # a pod that keeps crashing runs for a while each time
_STARTING = ("ContainerCreating", "PodInitializing")


class State(NamedTuple):
    """That of one pod, or of one that could not be created."""

    name: str
    pool: str
    trouble: str = ""
    is_fault: bool = False  # as opposed to a wait


class Pods:
    """Each `look` makes two requests, and a third while a pod is being set up."""

    def __init__(self, api: Api, kube: Kubernetes, notices: Notices) -> None:
        self._api, self._notices = api, notices
        self._selector = f"{CLUSTER_LABEL}={kube.name}"
        self._faults: dict[str, tuple[float, float, str]] = {}  # first and last seen, and what
        self.ready_scheduler = ""  # its pod's name
        self.is_starting = False  # whether any pod is on a node, and not yet running soundly

    def look(self) -> None:
        """Raises if all of a pool's pods have been at fault for a minute."""
        listed = self._api.items("v1", "pods", labelSelector=self._selector)
        pods = [pod for pod in listed if "deletionTimestamp" not in pod["metadata"]]
        pods = [pod for pod in pods if pod["status"].get("phase") not in ("Failed", "Succeeded")]
        schedulers = [pod for pod in pods if _pool(pod) == "scheduler" and _is_ready(pod)]
        self.ready_scheduler = schedulers[0]["metadata"]["name"] if schedulers else ""
        on_nodes = [pod for pod in pods if pod["spec"].get("nodeName")]
        self.is_starting = not all(map(_is_ready, on_nodes))
        states = [*map(_state, pods), *self._uncreated()]
        if creating := {s.name for s in states if s.trouble.endswith(_STARTING)}:
            warnings = self._warnings(creating)
            states = [s._replace(trouble=warnings.get(s.name, s.trouble)) for s in states]
        self._notices.update("pods", {f"a {s.pool} pod {s.trouble}" for s in states if s.trouble})
        self._judge(states)

    def _uncreated(self) -> Iterator[State]:
        for deployment in self._api.items("apps/v1", "deployments", labelSelector=self._selector):
            if message := _condition(deployment, "ReplicaFailure", "True"):
                why = f"cannot be created: {message.partition('forbidden: ')[2] or message}"
                name = deployment["metadata"]["name"]
                yield State(name, _pool(deployment), why, not is_full_quota(message))

    def _warnings(self, pods: set[str]) -> dict[str, str]:
        """A volume that cannot be mounted shows only in the events."""
        events = self._api.items("v1", "events", fieldSelector="type=Warning")
        return {
            event["involvedObject"]["name"]: f"is being set up: {event.get('message')}"
            for event in events
            if event["involvedObject"].get("name") in pods
            and event.get("reason") != "FailedScheduling"
        }

    def _judge(self, states: list[State]) -> None:
        now = time.monotonic()
        recent = {n: each for n, each in self._faults.items() if now - each[1] < _RECOVERY_SECONDS}
        for state in states:
            if state.is_fault:
                recent[state.name] = recent.get(state.name, (now,))[0], now, state.trouble
        self._faults = recent
        self.is_starting |= bool(recent)
        lasting = {
            name for name, (first, last, _) in recent.items() if last - first > _FAULT_SECONDS
        }
        for pool in {state.pool for state in states}:
            names = [state.name for state in states if state.pool == pool]
            if lasting.issuperset(names):
                raise ClusterError(f"the {pool} pod {names[0]} {recent[names[0]][2]}")


def _pool(manifest: Manifest) -> str:
    labels = manifest["metadata"]["labels"]
    is_gpu = labels.get("dask.org/workergroup-name", "").endswith("-gpu")
    return "GPU worker" if is_gpu else str(labels.get(COMPONENT_LABEL))


def _condition(manifest: Manifest, kind: str, status: str) -> str:
    """The message, or else the kind, of a condition that has this status."""
    for each in manifest.get("status", {}).get("conditions", []):
        if (each["type"], each["status"]) == (kind, status):
            return str(each.get("message") or kind)
    return ""


def _is_ready(pod: Manifest) -> bool:
    return bool(_condition(pod, "Ready", "True"))


def _state(pod: Manifest) -> State:
    state = State(pod["metadata"]["name"], _pool(pod))
    if message := _condition(pod, "PodScheduled", "False"):
        return state._replace(trouble=f"has no node: {message}")
    for container in pod["status"].get("containerStatuses", []):
        waiting = container["state"].get("waiting", {})
        ended = container["state"].get("terminated")
        if ended or waiting.get("reason") == "CrashLoopBackOff":
            ended = ended or container.get("lastState", {}).get("terminated", {})
            last_line = ended.get("message", "").strip().rpartition("\n")[2]
            why = f"{ended.get('reason', 'Error')}, exit code {ended.get('exitCode')} {last_line}"
            return state._replace(trouble=f"keeps crashing: {why.strip()}", is_fault=True)
        if waiting.get("reason") in _STARTING:
            return state._replace(trouble=f"is starting: {waiting['reason']}")
        if waiting:
            why = f"{waiting.get('reason')} {waiting.get('message', '')}".strip()
            return state._replace(trouble=f"cannot start: {why}", is_fault=True)
    return state
