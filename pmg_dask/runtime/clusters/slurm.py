"""Workers as SLURM jobs. The scheduler runs in the driver.

dask-jobqueue writes the job scripts, but the jobs are submitted here: its own cluster only logs an
`sbatch` that is refused, and has one kind of job where a sweep needs two.
"""

import math
import os
import socket
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import psutil

from pmg_dask._base.extras import require
from pmg_dask.errors import ClusterError
from pmg_dask.plan.cost import Demand
from pmg_dask.runtime import calls
from pmg_dask.runtime.clusters import slurm_commands as commands
from pmg_dask.runtime.clusters.base import (
    LOOPBACK,
    Cluster,
    dashboard_link,
    describe_pools,
    new_keys,
    scheduler,
    watching,
)
from pmg_dask.runtime.clusters.slurm_jobs import Jobs
from pmg_dask.runtime.clusters.slurm_scripts import driver_script, worker_script
from pmg_dask.runtime.notices import Notices
from pmg_dask.runtime.settings import ClusterSettings, Slurm

_NO_ADDRESS = "tls://SCHEDULER:PORT"


def check(settings: ClusterSettings) -> None:
    require("slurm", "dask_jobqueue", "cryptography", error=ClusterError)


def describe(settings: ClusterSettings, demand: Demand) -> str:
    return f"SLURM, with {describe_pools(settings.slurm.pools(), demand)}"


def mounts(settings: ClusterSettings, url: str) -> bool:
    """Jobs see the file systems that the login node does, and no others."""
    return False


def scripts(settings: ClusterSettings, demand: Demand, out: str | None) -> str:
    slurm = settings.slurm
    texts = [driver_script(slurm, demand, out, f"{slurm.directory}/sweep.json")] if out else []
    texts += [
        worker_script(slurm, n, _NO_ADDRESS, f"{slurm.directory}/keys") for n in slurm.pools()
    ]
    return "\n".join(texts)


def submit(settings: ClusterSettings, demand: Demand, out: str) -> str:
    slurm = settings.slurm
    describe(settings, demand)
    commands.require_slurm()
    folder = _directory(slurm)
    for name in slurm.pools():
        _try_out(worker_script(slurm, name, _NO_ADDRESS, "keys"), name, folder)
    config = folder / f"sweep-{uuid.uuid4().hex[:8]}.json"
    config.write_text(settings.model_dump_json(exclude_unset=True, indent=2))
    job, cluster = commands.sbatch(driver_script(slurm, demand, out, str(config)), "driver", folder)
    where = f"--clusters={cluster} " if cluster else ""
    return (
        f"Submitted job {job}. Its log is {folder / job}.log; `squeue {where}-j {job}` says what "
        f"it waits for, and `scancel {where}{job}` stops it."
    )


@contextmanager
def start(settings: ClusterSettings, demand: Demand, notices: Notices) -> Iterator[Cluster]:
    slurm = settings.slurm
    description = describe(settings, demand)
    commands.require_slurm()
    hosts, port, folder = _hosts(slurm), _free_port(slurm), _directory(slurm)
    security, files = new_keys()
    with ExitStack() as stack:
        # Only its owner may enter a temporary directory.
        keys = stack.enter_context(tempfile.TemporaryDirectory(".keys", dir=folder))
        for name, text in files.items():
            Path(keys, name).touch(mode=0o600)
            Path(keys, name).write_text(text)
        options = {"protocol": "tls", "security": security, "host": hosts[0]}
        listening = {"host": hosts, "port": port}
        client = stack.enter_context(
            scheduler(settings.dashboard, scheduler_kwargs=listening, **options)
        )
        address = f"tls://{','.join(hosts)}:{port}"
        jobs = Jobs(
            {name: worker_script(slurm, name, address, keys) for name in slurm.pools()},
            {name: pool.count for name, pool in slurm.pools().items()},
            folder,
            lambda: [worker.name for worker in calls.roll_call(client).values()],
            notices,
        )
        stack.callback(jobs.cancel)
        jobs.look()  # a job that SLURM refuses is known before the sweep begins
        keep_alive = stack.enter_context(watching(jobs.look, 1))
        link = dashboard_link(client, settings.dashboard)
        # A queue may take any time. `keep_alive` raises if the jobs cannot run at all.
        yield Cluster(client, description, link, math.inf, bool(slurm.gpu), keep_alive, notices)


def _directory(slurm: Slurm) -> Path:
    folder = Path(slurm.directory).expanduser().absolute()
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _hosts(slurm: Slurm) -> list[str]:
    """This machine's addresses, on the fastest network first."""
    states, ip_of = psutil.net_if_stats(), {}  # by the interface's name
    for name, addresses in psutil.net_if_addrs().items():
        if own := [each.address for each in addresses if each.family == socket.AF_INET]:
            ip_of[name] = own[0]
    if slurm.interface in ip_of:
        return [ip_of[slurm.interface]]
    # A driver that was submitted runs on a compute node, whose networks may have other names.
    if slurm.interface and "SLURM_JOB_ID" not in os.environ:
        raise ClusterError(f"slurm.interface: this machine has only {', '.join(ip_of)}")
    up = [name for name in ip_of if name in states and states[name].isup]
    up.sort(key=lambda name: (not name.startswith("ib"), -states[name].speed))
    hosts = dict.fromkeys(ip_of[name] for name in up if not ip_of[name].startswith("127."))
    return list(hosts) or [LOOPBACK]


def _free_port(slurm: Slurm) -> int:
    try:
        with socket.create_server(("", slurm.port or 0)) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        raise ClusterError(f"slurm.port {slurm.port} cannot be used: {error.strerror}") from error


def _try_out(script: str, name: str, logs: Path) -> None:
    """Raise if SLURM would refuse a job. Its own test also fails one that would merely wait."""
    with suppress(commands.PassingFault):
        try:
            commands.sbatch(script, name, logs, "--test-only")
        except ClusterError:
            commands.scancel(*commands.sbatch(script, name, logs, "--hold"))
