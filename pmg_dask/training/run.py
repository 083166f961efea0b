"""A study from its file to the store: every training, fanned out over a cluster."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TextColumn, TimeRemainingColumn

from pmg_dask._base.arrays import cpu_count
from pmg_dask._base.axes import describe
from pmg_dask._base.console import counted, messages
from pmg_dask._base.extras import require_torch
from pmg_dask._base.files import Folder, Location
from pmg_dask._base.reference import described
from pmg_dask.plan.cost import Demand
from pmg_dask.training.settings import Study

if TYPE_CHECKING:
    from distributed import Client

    from pmg_dask.runtime.long_jobs import Jobs
    from pmg_dask.training.plan import Training

_PROBE_FILE = "README.txt"
_PROBE_TEXT = b"Written by `pmg train`: .pt files are weights, .resume files unfinished work.\n"
_TRAINING_BYTES = 2 * 2**30
_LOG_SECONDS = 30


@described(Study)
def train(
    config: str | os.PathLike[str] | None,
    store: Location,
    client: Client | None = None,
    *,
    only_datasets: str | Iterable[str] | None = None,
    only_models: str | Iterable[str] | None = None,
    replace: bool = False,
    dry_run: bool = False,
    progress: bool = True,
    **settings: Any,
) -> pd.DataFrame:
    """Run the trainings of a study that a store lacks, and store their embeddings.

    Parameters
    ----------
    config : path or None
        The study's TOML file. The keywords below override it.
    store : path or URL
        It is made if need be.
    client : distributed.Client, optional
        A cluster of your own, in place of the one that the settings would start.
    only_datasets, only_models : str or list of str, optional
        Run only this part of the study.
    replace : bool, default False
        Replace stored runs that were trained otherwise, which are else refused.
    dry_run : bool, default False
        Check the study and show what is left to do, without training.
    progress : bool, default True
        Show progress on standard error.
    {settings}

    Returns
    -------
    pandas.DataFrame
        A row for each training, with its accuracies and its file of weights. One that fails does
        not raise: its ``status`` and ``reason`` say what happened.

    Examples
    --------
    >>> from pmg_dask.training import train
    >>> study = {"datasets": ["digits"], "models": ["resnet18"], "seeds": 2}
    >>> train(None, "store.zarr", dry_run=True, progress=False, **study)["status"].tolist()
    ['pending', 'pending']
    """
    from pmg_dask.training.plan import outstanding

    study = Study.load(config, settings)
    require_torch()
    from pmg_dask.training.listing import list_trainings

    console = messages(progress)
    trainings = list_trainings(
        study, store, only_datasets, only_models, replace, dry_run, console.print
    )
    left = outstanding(trainings)
    errors: dict[str, str] = {}
    if not left:
        console.print(f"All {len(trainings):,} trainings are already done.")
    elif dry_run:
        _preview(study, left, console)
    else:
        errors = _run(study, left, len(trainings), client, console)
    return _table(trainings, {each.weights for each in outstanding(trainings)}, errors)


def _placement(study: Study, left: Sequence[Training]) -> tuple[Study, Demand, int]:
    """The cluster to ask for, what is asked of it, and the GPUs that its plain workers share."""
    import torch

    largest = max(left, key=lambda training: training.image_bytes)
    gpus = torch.cuda.device_count() if study.cluster is None and not study.needs_gpu else 0
    if gpus:  # torch needs neither CuPy nor dask-cuda to use them
        study = study.model_copy(update={"cluster": "local", "workers": study.workers or gpus})
    elif study.cluster == "cuda":
        study = study.model_copy(update={"workers": 1})  # no training goes to a CPU worker
    threads = max(training.model.threads for training in left)
    demand = Demand(
        largest.checkpoints,
        tasks=min(len(left), max(1, cpu_count() // threads)),
        seconds=3600.0 * len(left),
        worker_bytes=(memory := _TRAINING_BYTES + int(1.5 * largest.image_bytes)),
        host_bytes=memory,
        largest=f"training on {largest.dataset}",
        remedy="lower the dataset's image_size",
        probe_file=_PROBE_FILE,
    )
    return study, demand, gpus


def _on_gpus(gpus: int) -> str:
    return f"this machine, with {counted(gpus, 'GPU')}" if gpus else ""


def _preview(study: Study, left: Sequence[Training], console: Console) -> None:
    from pmg_dask.runtime.clusters import kinds

    study, demand, gpus = _placement(study, left)
    where, scripts = kinds.preview(study, demand, demand.folder, submit=False)
    console.print(f"{len(left):,} trainings would run on {_on_gpus(gpus) or where}.")
    if scripts:
        console.print(scripts)


def _run(
    study: Study, left: Sequence[Training], total: int, client: Client | None, console: Console
) -> dict[str, str]:
    """Returns the reason for each failure, by the name of the training's weights."""
    from pmg_dask.runtime.clusters import kinds
    from pmg_dask.runtime.long_jobs import Jobs

    study, demand, gpus = _placement(study, left)
    if client:
        gpus = 0  # the caller's workers say for themselves whether they have one
    starting = kinds.start(study, demand, client, console.print)
    Folder(demand.folder).write(_PROBE_FILE, _PROBE_TEXT)
    with starting as cluster:
        where = _on_gpus(gpus) or cluster.description
        console.print(f"Running {len(left):,} of {total:,} trainings on {where}.")
        console.print(f"Dashboard: {cluster.dashboard}")
        console.print(f"Checkpoints and weights: {demand.folder}")
        jobs = Jobs(cluster, demand, [partial(_train, training) for training in left], gpus)
        return _watch(jobs, left, console)


def _train(training: Training, device: str, report: Callable[[float, str], None]) -> dict[str, Any]:
    """Runs on a worker, which may lack torch."""
    require_torch()
    from pmg_dask.training import trainer

    return trainer.train(training, device, report)


def _watch(jobs: Jobs, left: Sequence[Training], console: Console) -> dict[str, str]:
    errors = {}
    names = [describe(training.axes) for training in left]
    title, note = (
        TextColumn(text, markup=False) for text in ("{task.description}", "{task.fields[note]}")
    )
    bars: dict[int, TaskID] = {}
    ended, next_log = 0, time.monotonic() + _LOG_SECONDS
    shown = Progress(
        title, BarColumn(), note, TimeRemainingColumn(),
        console=console, refresh_per_second=2, transient=True, disable=not console.is_terminal,
    )  # fmt: skip
    with shown, closing(jobs.run()) as ticks:
        for outcomes in ticks:
            for outcome in outcomes:
                ended += 1
                training = left[outcome.job]
                if outcome.error is None:
                    verdict = _verdict(outcome.result)
                else:
                    errors[training.weights] = outcome.error
                    verdict = f"failed: {outcome.error}"
                console.print(f"[{ended}/{len(left)}] {names[outcome.job]}: {verdict}")
            running = jobs.running()
            for job in bars.keys() - running.keys():
                shown.remove_task(bars.pop(job))
            if logging := not console.is_terminal and time.monotonic() > next_log:
                next_log += _LOG_SECONDS
            for job, (done, words) in running.items():
                epochs = left[job].model.epochs
                words = f"epoch {min(int(done) + 1, epochs)}/{epochs} {words}".strip()
                if job not in bars:
                    bars[job] = shown.add_task(names[job], total=epochs, note=words)
                shown.update(bars[job], completed=done, note=words)
                if logging:
                    console.print(f"{names[job]}: {words}")
    return errors


def _verdict(record: dict[str, Any]) -> str:
    resumed = f", resumed after epoch {n}" if (n := record["resumed_after"]) else ""
    return f"{record['test_accuracy']:.1%} of the test images right{resumed}"


def _table(trainings: Sequence[Training], undone: set[str], errors: dict[str, str]) -> pd.DataFrame:
    rows = []
    for training in trainings:
        row = training.axes | {"status": "pending", "train_accuracy": None, "test_accuracy": None}
        row |= {"weights": "", "reason": errors.get(training.weights, "")}
        if row["reason"]:
            row["status"] = "failed"
        elif training.weights not in undone and (record := training.record()):
            row |= {key: record[key] for key in ("train_accuracy", "test_accuracy")}
            row |= {"status": "done", "weights": f"{training.checkpoints}/{training.weights}"}
        rows.append(row)
    return pd.DataFrame(rows).astype({"train_accuracy": float, "test_accuracy": float})
