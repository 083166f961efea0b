"""Workers as SLURM jobs. The scheduler runs in the driver.

dask-jobqueue writes the job scripts, but the jobs are submitted here: its own cluster only logs an
`sbatch` that is refused, and has one kind of job where a sweep needs two.
"""

from __future__ import annotations

import math
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from distributed import Client
from distributed.utils import get_ip, get_ip_interface

from pmg_dask._base.extras import require
from pmg_dask.errors import ClusterError
from pmg_dask.plan.cost import Demand
from pmg_dask.runtime.clusters.base import (
    PRIVATE_WORKER,
    WORKER_ENVIRONMENT,
    Cluster,
    WorkerCommand,
    address_of,
    dashboard_link,
    describe_pools,
    driver_arguments,
    new_keys,
    scheduler,
    tls_options,
)
from pmg_dask.runtime.settings import ClusterSettings, Slurm, SlurmGpuJob, SlurmJob

_POLL_SECONDS = 5
_FALSE_STARTS = 3


def check(settings: ClusterSettings) -> None:
    require("slurm", "dask_jobqueue", "cryptography", error=ClusterError)


def describe(settings: ClusterSettings, demand: Demand) -> str:
    return f"SLURM, with {describe_pools(settings.slurm.pools(), demand)}"


def mounts(settings: ClusterSettings, url: str) -> bool:
    """Jobs see the file systems that the login node does, and no others."""
    return False


def scripts(settings: ClusterSettings, demand: Demand, out: str | None) -> str:
    slurm = settings.slurm
    texts = [_driver_script(slurm, demand, out, f"{slurm.directory}/sweep.json")] if out else []
    for name, pool in slurm.pools().items():
        keys = f"{slurm.directory}/keys"
        texts.append(_worker_script(slurm, name, pool, "tls://SCHEDULER:PORT", keys, name))
    return "\n".join(texts)


def submit(settings: ClusterSettings, demand: Demand, out: str) -> str:
    slurm = settings.slurm
    describe(settings, demand)
    _try_out(slurm)
    config = _directory(slurm) / f"sweep-{uuid.uuid4().hex[:8]}.json"
    config.write_text(settings.model_dump_json(exclude_unset=True, indent=2))
    job = _sbatch(_driver_script(slurm, demand, out, str(config)), "driver", config.parent)
    return f"Submitted job {job}. Its log is {config.parent / job}.log; `scancel {job}` stops it."


@contextmanager
def start(settings: ClusterSettings, demand: Demand) -> Iterator[Cluster]:
    slurm = settings.slurm
    description = describe(settings, demand)
    _try_out(slurm)
    try:
        host = get_ip_interface(slurm.interface) if slurm.interface else get_ip()
    except ValueError as error:
        raise ClusterError(f"slurm.interface: {error}") from error
    security, files = new_keys()
    with ExitStack() as stack:
        # Only its owner may enter a temporary directory.
        keys = stack.enter_context(tempfile.TemporaryDirectory(".keys", dir=_directory(slurm)))
        for name, text in files.items():
            Path(keys, name).touch(mode=0o600)
            Path(keys, name).write_text(text)
        client = stack.enter_context(
            scheduler(settings.dashboard, host=host, protocol="tls", security=security)
        )
        jobs = _Jobs(slurm, client, keys)
        stack.callback(jobs.cancel)
        link = dashboard_link(client, settings.dashboard)
        # A queue may take any time. `keep_alive` raises if the jobs cannot run at all.
        yield Cluster(client, description, link, math.inf, bool(slurm.gpu), jobs.keep_alive)


@dataclass
class _Job:
    pool: str
    worker: str
    joined: bool = False


class _Jobs:
    """Keeps each pool at its number of jobs, as wall times end and jobs are cancelled."""

    def __init__(self, slurm: Slurm, client: Client, keys: str) -> None:
        self._slurm, self._client, self._keys = slurm, client, keys
        self._name = f"pmg-{uuid.uuid4().hex[:8]}"
        self._jobs: dict[str, _Job] = {}
        self._false_starts = Counter[str]()
        self._next_poll = 0.0

    def keep_alive(self) -> None:
        if time.monotonic() < self._next_poll:
            return
        self._next_poll = time.monotonic() + _POLL_SECONDS
        self._forget_ended()
        running = Counter(job.pool for job in self._jobs.values())
        for name, pool in self._slurm.pools().items():
            for _ in range(pool.count - running[name]):
                worker = f"{name}-{uuid.uuid4().hex[:8]}"
                address = address_of(self._client)
                script = _worker_script(self._slurm, name, pool, address, self._keys, worker)
                folder = _directory(self._slurm)
                try:
                    number = _sbatch(script, name, folder, f"--job-name={self._name}")
                except ClusterError:
                    if running[name]:  # the user's limit on jobs, perhaps: go on with fewer
                        break
                    raise
                self._jobs[number] = _Job(name, worker)
                running[name] += 1

    def cancel(self) -> None:
        _command("scancel", f"--name={self._name}")

    def _forget_ended(self) -> None:
        workers = self._client.scheduler_info(n_workers=-1)["workers"].values()
        joined = [str(worker["name"]) for worker in workers]
        queue = _command("squeue", "--noheader", "--format=%i", f"--name={self._name}")
        for number, job in list(self._jobs.items()):
            job.joined |= any(name.startswith(job.worker) for name in joined)
            if queue.returncode or number in queue.stdout.split():
                continue  # a busy controller may not answer
            del self._jobs[number]
            self._false_starts[job.pool] = 0 if job.joined else self._false_starts[job.pool] + 1
            log = _directory(self._slurm) / f"{number}.log"
            lines = log.read_text(errors="replace").strip().splitlines() if log.exists() else []
            count = self._slurm.pools()[job.pool].count
            if lines and self._false_starts[job.pool] >= max(_FALSE_STARTS, count + 1):
                raise ClusterError(
                    f"the {job.pool} pool's jobs end before their workers join: {lines[-1]} ({log})"
                )


def _directory(slurm: Slurm) -> Path:
    folder = Path(slurm.directory).expanduser().absolute()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _job(slurm: Slurm, name: str, pool: SlurmJob, /, **options: Any) -> Any:
    from dask_jobqueue.slurm import SLURMJob

    directives = list(pool.directives)
    if isinstance(pool, SlurmGpuJob):
        directives.insert(
            0, f"--gres=gpu:{f'{pool.gpu_type}:' if pool.gpu_type else ''}{pool.gpus}"
        )
    exports = [f"export {key}={value}" for key, value in WORKER_ENVIRONMENT.items()]
    return SLURMJob(
        **{"cores": pool.cores} | options,
        job_name=f"pmg-{name}",
        queue=pool.partition,
        account=pool.account,
        walltime=pool.walltime,
        job_cpu=pool.cores,
        memory=int(pool.memory),
        job_mem=f"{pool.memory // 2**20}M",
        job_extra_directives=directives,
        job_script_prologue=[*slurm.setup, *exports],
        python=shlex.quote(sys.executable),
    )


def _worker_script(
    slurm: Slurm, name: str, pool: SlurmJob, address: str, keys: str, worker: str
) -> str:
    command = WorkerCommand.of(pool)
    options = [*command.options, *PRIVATE_WORKER, *tls_options(keys)]
    job = _job(
        slurm,
        name,
        pool,
        scheduler=address,
        name=worker,
        cores=command.processes * command.threads,
        processes=command.processes,
        interface=slurm.interface,
        worker_command=command.module,
        worker_extra_args=list(map(shlex.quote, options)),
    )
    return str(job.job_script())


def _driver_script(slurm: Slurm, demand: Demand, out: str, config: str) -> str:
    job = _job(slurm, "driver", slurm.driver)
    command = shlex.join([sys.executable, *driver_arguments(demand, out, config)])
    return "\n".join([job.shebang, "", job.job_header, "", *slurm.setup, f"exec {command}", ""])


def _try_out(slurm: Slurm) -> None:
    if not shutil.which("sbatch"):
        raise ClusterError("sbatch is not on this machine: run this on one of SLURM's login nodes")
    for name, pool in slurm.pools().items():
        script = _worker_script(slurm, name, pool, "tls://SCHEDULER:PORT", "keys", name)
        _sbatch(script, name, Path(slurm.directory), "--test-only")


def _sbatch(script: str, name: str, logs: Path, *options: str) -> str:
    output = f"--output={str(logs).replace('%', '%%')}/%j.log"
    done = _command("sbatch", "--parsable", output, *options, script=script)
    if done.returncode:
        raise ClusterError(f"SLURM refuses the {name} job: {' '.join(done.stderr.split())}")
    return done.stdout.strip().partition(";")[0]


def _command(*words: str, script: str = "") -> subprocess.CompletedProcess[str]:
    # Inside the driver's own job, these would leak its allocation into the workers' requests.
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("SLURM_") or name in ("SLURM_CONF", "SLURM_CONF_SERVER")
    }
    return subprocess.run(
        words, input=script, env=environment, capture_output=True, text=True, check=False
    )
