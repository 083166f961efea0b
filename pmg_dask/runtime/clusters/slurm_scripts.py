"""The job scripts of a sweep on SLURM, which dask-jobqueue writes."""

import shlex
import sys
from typing import Any

from pmg_dask.plan.cost import Demand
from pmg_dask.runtime.clusters import slurm_join
from pmg_dask.runtime.clusters.base import (
    PRIVATE_WORKER,
    WORKER_ENVIRONMENT,
    WorkerCommand,
    driver_arguments,
    tls_options,
)
from pmg_dask.runtime.settings import Slurm, SlurmGpuJob, SlurmJob


def worker_script(slurm: Slurm, name: str, address: str, keys: str) -> str:
    """`address` may list several hosts. Each worker's name begins with its pool and its job."""
    pool = slurm.pools()[name]
    command = WorkerCommand.of(pool)
    options = [*command.options, *PRIVATE_WORKER, *tls_options(keys)]
    if command.module != "dask_cuda.cli":
        options += ["--nworkers", str(command.processes)]
    if slurm.worker_ports:
        options += ["--worker-port", slurm.worker_ports]
    job = _job(
        slurm,
        name,
        pool,
        scheduler=address,
        name=f"{name}-$SLURM_JOB_ID-$$",
        cores=command.processes * command.threads,
        processes=command.processes,
        worker_command=f"{slurm_join.__name__} {command.module}",
        worker_extra_args=list(map(shlex.quote, options)),
    )
    return str(job.job_script())


def driver_script(slurm: Slurm, demand: Demand, out: str, config: str) -> str:
    job = _job(slurm, "driver", slurm.driver)
    command = shlex.join([sys.executable, *driver_arguments(demand, out, config)])
    return "\n".join([job.shebang, "", job.job_header, "", *slurm.setup, f"exec {command}", ""])


def _job(slurm: Slurm, name: str, pool: SlurmJob, /, **options: Any) -> Any:
    from dask_jobqueue.slurm import SLURMJob

    directives = list(pool.directives)
    if isinstance(pool, SlurmGpuJob):
        gpus = f"{pool.gpu_type}:{pool.gpus}" if pool.gpu_type else pool.gpus
        directives.insert(0, f"--gres=gpu:{gpus}")
    own_request = any(word.startswith("--mem-per-") for line in directives for word in line.split())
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
        job_directives_skip=[] if pool.request_memory and not own_request else ["--mem="],
        job_extra_directives=directives,
        job_script_prologue=[*slurm.setup, *exports],
        python=shlex.quote(sys.executable),
    )
