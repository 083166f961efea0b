"""The settings that say where work runs."""

from __future__ import annotations

import json
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Self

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

    count: int = Field(default=1, ge=1)
    cores: int = Field(default=4, ge=1)
    memory: Memory = ByteSize(16 * 2**30)


class GpuPool(Pool):
    gpus: int = Field(default=1, ge=1)
    emulate: bool = False  # run the kernels on the pool's CPUs, to rehearse without a GPU


class SlurmJob(Pool):
    partition: Word | None = None
    account: Word | None = None
    walltime: Walltime = "01:00:00"
    directives: tuple[Line, ...] = ()


class SlurmGpuJob(SlurmJob, GpuPool):
    gpu_type: Word | None = None


class SlurmDriverJob(SlurmJob):
    cores: int = Field(default=1, ge=1)
    memory: Memory = ByteSize(4 * 2**30)
    walltime: Walltime = "24:00:00"


class Slurm(Section):
    cpu: SlurmJob | None = None
    gpu: SlurmGpuJob | None = None
    driver: SlurmDriverJob = SlurmDriverJob()
    setup: tuple[str, ...] = ()
    directory: Line = "pmg-slurm"
    interface: Word | None = None

    def pools(self) -> dict[str, SlurmJob]:
        given = {"gpu": self.gpu, "cpu": self.cpu}
        return {name: pool for name, pool in given.items() if pool} or {"cpu": SlurmJob()}


class PodGroup(Pool):
    node_selector: dict[str, str] = Field(default_factory=dict)


class GpuPodGroup(PodGroup, GpuPool):
    pass


class Kubernetes(Section):
    image: Line
    name: KubernetesName = "pmg"
    namespace: Namespace = "default"
    cpu: PodGroup | None = None
    gpu: GpuPodGroup | None = None
    volumes: dict[str, str] = Field(default_factory=dict)  # mount path: claim
    secrets: tuple[str, ...] = ()
    service_account: str | None = None
    wait: float = Field(default=3600, gt=0)

    def pools(self) -> dict[str, PodGroup]:
        given = {"gpu": self.gpu, "cpu": self.cpu}
        return {name: pool for name, pool in given.items() if pool} or {"cpu": PodGroup()}


class ClusterSettings(Section):
    """Where work runs. docs/clusters.md describes each field."""

    cluster: str | None = None
    workers: int | None = Field(default=None, ge=1)
    dashboard: Endpoint | None = None
    wait: float = Field(default=120, gt=0)
    needs_gpu: bool = False
    tls: Tls | None = None
    slurm: Slurm = Slurm()
    kubernetes: Kubernetes | None = None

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
    except UnicodeDecodeError:
        raise InputError(f"{file}: not UTF-8 text: save it with that encoding") from None
    except (ValueError, TypeError) as error:
        raise InputError(f"{file}: not a valid settings file: {error}") from None
    except OSError as error:
        raise InputError(f"{file}: {error.strerror}") from None
