"""What can be known before a sweep's objects are created: rights, claims, secrets, admission."""

from collections.abc import Iterator

from pmg_dask.errors import ClusterError
from pmg_dask.runtime.clusters.kube_api import Api, Refusal
from pmg_dask.runtime.clusters.manifests import DASK, OWNER_KINDS, Manifest, secret
from pmg_dask.runtime.settings import Kubernetes


def check_all(api: Api, kube: Kubernetes, objects: list[Manifest], submits: bool) -> None:
    _try_rights(api, kube, objects, submits)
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


def _try_rights(api: Api, kube: Kubernetes, objects: list[Manifest], submits: bool) -> None:
    """Make a sweep's requests to no effect. A right is checked before an object is looked for."""
    for manifest in [secret(kube, {}), *objects]:
        _refusal(api, manifest)
        if manifest["kind"] in OWNER_KINDS:
            api.delete(manifest, dryRun="All")
    for version, kind in ("v1", "pods"), ("v1", "events"), ("apps/v1", "deployments"):
        api.items(version, kind, limit="1")
    api.exists(DASK, f"daskworkergroups/{kube.name}-default")
    if not submits:
        for method in "GET", "POST":
            api.if_there(method, "v1", f"pods/{kube.name}-scheduler/portforward")


def _refusal(api: Api, manifest: Manifest) -> Refusal | None:
    """What the server would say if this were created. Raises if the user may not create it."""
    try:
        api.create(manifest, dryRun="All")
    except Refusal as refusal:
        if refusal.lacks_right:
            raise
        return refusal
    return None


def _pod_specs(content: object) -> Iterator[Manifest]:
    if isinstance(content, dict) and "containers" in content:
        yield content
    elif isinstance(content, dict | list):
        for each in content.values() if isinstance(content, dict) else content:
            yield from _pod_specs(each)
