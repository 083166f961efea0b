"""The settings that say where work runs."""

import json
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, ByteSize, Field

from pmg_dask._base.validation import Section
from pmg_dask.errors import InputError


def _matching(pattern: str, expected: str) -> AfterValidator:
    def check(value: str) -> str:
        if not re.fullmatch(pattern, value):
            raise ValueError(f"{value!r} is not {expected}")
        return value

    return AfterValidator(check)


def _with_unit(value: Any) -> Any:
    if isinstance(value, str) and re.fullmatch("[0-9.]+ ?[KMGT]i?", value):
        return value.rstrip("i") + "iB"  # as SLURM's 16G and Kubernetes' 16Gi both mean
    return value


Word = Annotated[str, _matching(r"[\w.,:@/+-]+", "one word")]
Line = Annotated[str, _matching(r"[^\r\n]+", "one line")]
Memory = Annotated[ByteSize, BeforeValidator(_with_unit), Field(ge=2**28)]
Walltime = Annotated[str, _matching(r"(\d+-)?\d+(:\d+){0,2}", "a time such as 04:00:00")]
Endpoint = Annotated[str, _matching(r"[\w.-]+:\d+", "a host and port such as 127.0.0.1:8787")]
PortRange = Annotated[str, _matching(r"\d{1,5}:\d{1,5}", "a range of ports such as 20001:20100")]
# The Dask operator accepts longer names and dots, and then fails on them.
KubernetesName = Annotated[
    str,
    _matching(
        "[a-z]([a-z0-9-]{0,30}[a-z0-9])?",
        "a name of at most 32 lower-case letters, digits and hyphens, starting with a letter",
    ),
]
Namespace = Annotated[str, _matching("[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?", "a valid namespace")]


class Tls(Section):
    """The keys with which to reach a scheduler that someone else started."""

    ca: str
    cert: str
    key: str


class Pool(Section):
    """`count` jobs or pods. Each runs a worker per core, or per GPU in a GPU pool."""

    count: int = Field(default=1, ge=1, description="Jobs or pods to keep running.")
    cores: int = Field(
        default=4, ge=1, description="The cores of each. In a CPU pool, each core runs a worker."
    )
    memory: Memory = Field(default=ByteSize(16 * 2**30), description="The memory of each.")


class GpuPool(Pool):
    gpus: int = Field(
        default=1,
        ge=1,
        description="In a GPU pool, the GPUs of each job or pod. Each GPU runs a worker.",
    )
    emulate: bool = Field(
        default=False,
        description="Run a GPU pool's kernels on its CPUs, to rehearse a configuration.",
    )


class SlurmJob(Pool):
    partition: Word | None = Field(default=None, description="The partition to submit to.")
    account: Word | None = Field(default=None, description="The account to charge.")
    walltime: Walltime = Field(default="01:00:00", description="The time limit of each job.")
    directives: tuple[Line, ...] = Field(default=(), description="Further `#SBATCH` options.")
    request_memory: bool = Field(
        default=True,
        description="Pass `memory` as `--mem`, unless a directive asks for memory. Either way, "
        "workers take `memory` as their limit.",
    )


class SlurmGpuJob(SlurmJob, GpuPool):
    gpu_type: Word | None = Field(
        default=None, description="The type of GPU to ask for, such as `a100`."
    )


class SlurmDriverJob(SlurmJob):
    cores: int = Field(default=1, ge=1)
    memory: Memory = ByteSize(4 * 2**30)
    walltime: Walltime = "24:00:00"


class Slurm(Section):
    cpu: SlurmJob | None = Field(
        default=None, description="The pool of CPU jobs. Without any pool there is one such job."
    )
    gpu: SlurmGpuJob | None = Field(default=None, description="The pool of GPU jobs.")
    driver: SlurmDriverJob = Field(
        default=SlurmDriverJob(),
        description="The job of `--submit`. It has 1 core, 4G and 24 hours unless you set others.",
    )
    setup: tuple[str, ...] = Field(
        default=(), description="Shell lines that begin every job. Jobs use the driver's Python."
    )
    directory: Line = Field(
        default="pmg-slurm",
        description="A folder for logs and keys, which the compute nodes must see.",
    )
    interface: Word | None = Field(
        default=None,
        description="The driver's network, such as `ib0`. If unset, each job takes the fastest "
        "that it can reach.",
    )
    port: int | None = Field(
        default=None, ge=1, le=65535, description="The driver's port. If unset, any free one."
    )
    worker_ports: PortRange | None = Field(
        default=None, description="The workers' ports, such as `20001:20100`. If unset, any."
    )

    def pools(self) -> dict[str, SlurmJob]:
        given = {"gpu": self.gpu, "cpu": self.cpu}
        return {name: pool for name, pool in given.items() if pool} or {"cpu": SlurmJob()}


class PodGroup(Pool):
    node_selector: dict[str, str] = Field(
        default_factory=dict, description="Labels that a node must have to run these pods."
    )


class GpuPodGroup(PodGroup, GpuPool):
    resource: Word = Field(
        default="nvidia.com/gpu",
        description="What to ask for as a GPU, such as `nvidia.com/mig-1g.10gb`.",
    )


class Kubernetes(Section):
    image: Line = Field(description="The image of every pod. It is required.")
    name: KubernetesName = Field(
        default="pmg",
        description="The cluster's name: up to 32 lower-case letters, digits and hyphens.",
    )
    namespace: Namespace = Field(default="default", description="The namespace to create it in.")
    cpu: PodGroup | None = Field(
        default=None, description="The pool of CPU pods. Without any pool there is one such pod."
    )
    gpu: GpuPodGroup | None = Field(default=None, description="The pool of GPU pods.")
    volumes: dict[str, str] = Field(
        default_factory=dict,
        description="Mount paths and their claims. Paths that pods need must lie under one.",
    )
    secrets: tuple[str, ...] = Field(
        default=(),
        description="Secrets to pass as environment variables, such as an object store's "
        "credentials.",
    )
    service_account: str | None = Field(default=None, description="The pods' service account.")
    user: Annotated[int, Field(ge=0)] | Literal["assigned"] = Field(
        default=1000,
        description="The pods' user and group number, which must be able to use the volumes. "
        '`"assigned"` leaves it to the image, or to OpenShift.',
    )
    wait: float = Field(default=3600, gt=0, description="Seconds to wait for pods.")

    def pools(self) -> dict[str, PodGroup]:
        given = {"gpu": self.gpu, "cpu": self.cpu}
        return {name: pool for name, pool in given.items() if pool} or {"cpu": PodGroup()}


class ClusterSettings(Section):
    """Where work runs."""

    cluster: str | None = Field(
        default=None,
        description="`local`, `cuda`, `slurm`, `kubernetes`, a scheduler's address or a scheduler "
        "file. If unset, this machine, with its GPUs if it has any.",
    )
    workers: int | None = Field(
        default=None,
        ge=1,
        description="CPU workers to start, when the work runs on this machine. If unset, as many "
        "as cores, memory and the work allow.",
    )
    dashboard: Endpoint | None = Field(
        default=None,
        description="The dashboard's host and port. If unset, `127.0.0.1:8787`. `0.0.0.0:8787` "
        "opens it to the network, without a password.",
    )
    wait: float = Field(
        default=120,
        gt=0,
        description="Seconds without a usable worker before giving up. SLURM waits as long as its "
        "queue takes.",
    )
    needs_gpu: bool = Field(
        default=False,
        description="On a cluster of your own, wait for GPU workers instead of using the others.",
    )
    tls: Tls | None = Field(
        default=None,
        description="The `ca`, `cert` and `key` files with which to reach a scheduler of your own.",
    )
    slurm: Slurm = Field(
        default=Slurm(), description='The jobs to submit with `cluster = "slurm"`.'
    )
    kubernetes: Kubernetes | None = Field(
        default=None, description='The pods to start with `cluster = "kubernetes"`.'
    )

    @classmethod
    def load(cls, file: str | os.PathLike[str] | None, overrides: Mapping[str, Any]) -> Self:
        """Read a TOML or JSON file. Overrides that are not None go on top of it."""
        given = _read(Path(file)) if file else {}
        for key, value in overrides.items():
            if isinstance(value, Mapping) and isinstance(given.get(key), Mapping):
                given[key] |= {name: each for name, each in value.items() if each is not None}
            elif value is not None:
                given[key] = value
        return cls.parse(given)


def _read(file: Path) -> dict[str, Any]:
    parse = json.loads if file.suffix == ".json" else tomllib.loads
    try:
        return dict(parse(file.read_text(encoding="utf-8-sig")))
    except UnicodeDecodeError as error:
        raise InputError(f"{file}: not UTF-8 text: save it with that encoding") from error
    except (ValueError, TypeError) as error:
        raise InputError(f"{file}: not a valid settings file: {error}") from error
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from error
