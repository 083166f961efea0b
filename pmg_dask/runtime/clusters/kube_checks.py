"""What can be known before a sweep's objects are created: rights, claims, secrets, admission."""

from __future__ import annotations

from collections.abc import Iterator

from pmg_dask.errors import ClusterError
from pmg_dask.runtime.clusters.kube_api import Api, Refusal
from pmg_dask.runtime.clusters.manifests import Manifest
from pmg_dask.runtime.settings import Kubernetes

RIGHTS = {
    ("kubernetes.dask.org", "daskclusters"): ["create", "delete"],
    ("kubernetes.dask.org", "daskjobs"): ["create", "delete"],
    ("kubernetes.dask.org", "daskworkergroups"): ["create", "get"],
    ("batch", "jobs"): ["create", "delete"],
    ("apps", "deployments"): ["list"],
    ("", "configmaps"): ["create"],
    ("", "events"): ["list"],
    ("", "persistentvolumeclaims"): ["get"],
    ("", "pods"): ["create", "list"],
    ("", "pods/portforward"): ["create", "get"],
    ("", "secrets"): ["create"],
}
"""Verbs by API group and resource. deploy/kubernetes-rbac.yaml grants these and no more."""

_ONLY_TO_SUBMIT = "daskjobs", "configmaps"
_ONLY_TO_DRIVE = "daskclusters", "jobs", "pods/portforward"


def check_all(api: Api, kube: Kubernetes, objects: list[Manifest], submits: bool) -> None:
    _check_rights(api, kube, _ONLY_TO_DRIVE if submits else _ONLY_TO_SUBMIT)
    for claim in kube.volumes.values():
        if not api.exists("v1", f"persistentvolumeclaims/{claim}"):
            raise ClusterError(f"the namespace {kube.namespace} has no volume claim {claim!r}")
    for name in kube.secrets:
        # That its name is taken shows that it exists, without the right to read secrets.
        if not _refusal(api, {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}}):
            raise ClusterError(f"the namespace {kube.namespace} has no secret {name!r}")
    for spec in _pod_specs(objects):
        name = spec["containers"][0]["name"]
        metadata = {"generateName": f"{kube.name}-{name}-"}
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}
        refusal = _refusal(api, pod)
        if refusal and not is_full_quota(refusal.reason):
            raise ClusterError(f"Kubernetes would refuse the {name} pod: {refusal.reason}")


def is_full_quota(message: str) -> bool:
    """Then a pod only has to wait."""
    return "exceeded quota" in message


def _check_rights(api: Api, kube: Kubernetes, unused: tuple[str, ...]) -> None:
    lacking = []
    for (group, resource), verbs in RIGHTS.items():
        main, _, part = resource.partition("/")
        for verb in verbs if resource not in unused else ():
            asked = {"group": group, "resource": main, "subresource": part, "verb": verb}
            review = {"spec": {"resourceAttributes": asked | {"namespace": kube.namespace}}}
            path = "/selfsubjectaccessreviews"
            if not api.request("POST", "authorization.k8s.io/v1", path, review)["status"][
                "allowed"
            ]:
                lacking.append(f"{verb} {resource}")
    if lacking:
        raise ClusterError(
            f"in the namespace {kube.namespace} you may not {', '.join(lacking)}: "
            "deploy/kubernetes-rbac.yaml has the role that a sweep needs"
        )


def _refusal(api: Api, manifest: Manifest) -> Refusal | None:
    """What the server would say if this were created."""
    try:
        api.create(manifest, dryRun="All")
    except Refusal as refusal:
        return refusal
    return None


def _pod_specs(content: object) -> Iterator[Manifest]:
    if isinstance(content, dict) and "containers" in content:
        yield content
    elif isinstance(content, dict | list):
        for each in content.values() if isinstance(content, dict) else content:
            yield from _pod_specs(each)
