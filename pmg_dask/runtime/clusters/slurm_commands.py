"""sbatch, squeue and scancel, unmoved by the variables with which users change them."""

import os
import re
import shlex
import shutil
import subprocess
import time
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from pmg_dask.errors import ClusterError, InputError

_SECONDS = 45
_CANCEL_TRIES = 3

# SLURM_ variables would leak the driver's own allocation into its requests. The others would
# filter what squeue and scancel see, or change what a job is.
_DROPPED = re.compile("(SLURM|SQUEUE|SCANCEL)_|SBATCH_(ARRAY_INX|WAIT|GRES$|GPUS)")
_KEPT = "SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS", "SLURM_JWT"
_PASSING = re.compile(
    r"timed out|Unable to contact|temporarily|Zero Bytes|Communication \w+ failure|in standby"
    r"|(Max|Grp)Submit"
)


class PassingFault(ClusterError):
    """The controller is busy or away, or the user has as many jobs as the site allows."""


class JobId(NamedTuple):
    number: str
    cluster: str  # empty for the default one


class Listed(NamedTuple):
    name: str
    state: str
    reason: str


def require_slurm() -> None:
    if not shutil.which("sbatch"):
        raise ClusterError("sbatch is not on this machine: run this on one of SLURM's login nodes")


def sbatch(script: str, name: str, logs: Path, *options: str) -> JobId:
    """The directives are given as options too, or SBATCH_ variables would override them."""
    words = ["sbatch", "--parsable"]
    for line in script.splitlines():
        if line.strip() and not line.startswith("#"):
            break
        try:
            words += shlex.split(line[8:], comments=True) if line.startswith("#SBATCH ") else []
        except ValueError as error:
            raise InputError(f"slurm.{name}.directives: {error}: {line}") from error
    words += [f"--output={str(logs).replace('%', '%%')}/%j.log", *options]
    answer = _run(words, f"SLURM refuses the {name} job", script)
    number, _, cluster = answer.strip().rpartition("\n")[2].partition(";")
    return JobId(number, cluster)


def squeue(names: Iterable[str], clusters: Iterable[str]) -> dict[JobId, Listed]:
    """The jobs of these names, in hidden partitions too, and those that have lately ended."""
    jobs = {}
    words = ["squeue", "--noheader", "--all", "--states=all", "--format=%i|%j|%T|%r"]
    words += [f"--user={os.getuid()}", f"--name={','.join(names)}"]
    for cluster in clusters:
        for line in _run([*words, *_on(cluster)], "squeue fails").splitlines():
            if len(fields := line.split("|", 3)) == 4:
                jobs[JobId(fields[0], cluster)] = Listed(*fields[1:])
    return jobs


def scancel(which: str, cluster: str) -> None:
    """`which` is a job's number, or an option that selects jobs."""
    for tries_left in reversed(range(_CANCEL_TRIES)):
        try:
            _run(["scancel", "--quiet", which, *_on(cluster)], "scancel fails")
            return
        except PassingFault:
            if not tries_left:
                raise
            time.sleep(1)


def _on(cluster: str) -> list[str]:
    return [f"--clusters={cluster}"] if cluster else []


def _run(words: list[str], failure: str, script: str = "") -> str:
    environment = {
        name: value
        for name, value in os.environ.items()
        if name in _KEPT or not _DROPPED.match(name)
    }
    try:
        done = subprocess.run(
            words, input=script, env=environment, capture_output=True, text=True, timeout=_SECONDS
        )
    except subprocess.TimeoutExpired:
        raise PassingFault(f"{words[0]} timed out: SLURM's controller does not answer") from None
    if done.returncode:
        kind = PassingFault if _PASSING.search(done.stderr) else ClusterError
        raise kind(f"{failure}: {' '.join(done.stderr.split())}")
    return done.stdout
