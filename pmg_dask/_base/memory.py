"""The memory that this process may use, which in a job or a container is less than the host's."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

_OWN_GROUPS = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


def memory_limit() -> int:
    return int(min([psutil.virtual_memory().total, *_group_limits(), *_job_limits()]))


def free_memory() -> int:
    """What this process can still take."""
    left = memory_limit() - psutil.Process().memory_info().rss
    return int(max(0, min(psutil.virtual_memory().available, left)))


def _group_limits() -> Iterator[int]:
    """Those of this process's control groups and their parents. SLURM limits a parent."""
    for line in _OWN_GROUPS.read_text().splitlines() if _OWN_GROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers:
            root, name = _GROUPS, "memory.max"
        elif "memory" in controllers.split(","):
            root, name = _GROUPS / "memory", "memory.limit_in_bytes"
        else:
            continue
        group = Path(path.lstrip("/"))
        for each in group, *group.parents:
            with suppress(OSError, ValueError):  # a container sees only its own, or there is none
                yield int((root / each / name).read_text())


def _job_limits() -> Iterator[int]:
    """A site without control groups kills a job that is found to be over its request."""
    per_node, per_cpu, cpus = (
        int(text) if (text := os.environ.get(f"SLURM_{name}", "")).isdecimal() else 0
        for name in ("MEM_PER_NODE", "MEM_PER_CPU", "CPUS_ON_NODE")
    )
    if mebibytes := per_node or per_cpu * cpus:
        yield mebibytes * 2**20
