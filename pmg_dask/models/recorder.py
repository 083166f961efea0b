"""Extracting, measuring and logging from within a training loop."""

import math
from collections.abc import Iterable
from typing import Any

import pandas as pd
import xarray as xr
from torch import nn

from pmg_dask._base.files import Location
from pmg_dask.analysis.groups import groups
from pmg_dask.diagnosis.classes import classes_table
from pmg_dask.errors import InputError
from pmg_dask.measures.settings import Settings
from pmg_dask.models.extraction import Extracted, extract
from pmg_dask.pipeline.conclusion import dataset_of, warn_of_failures
from pmg_dask.pipeline.in_memory import measure_here
from pmg_dask.plan.recipe import Measures, Recipe
from pmg_dask.store.embeddings import Store

_WEAKEST = 5


class Recorded(list[Extracted]):
    """What `extract` returned for one epoch, and what was measured, if anything was."""

    results: xr.Dataset | None = None
    classes: pd.DataFrame | None = None

    @property
    def scalars(self) -> dict[str, float]:
        """Each measure's mean over the classes, by names such as `tle` or `layer3/tle`."""
        means = {}
        for group in groups(self.results) if self.results is not None else ():
            prefix = f"{group.axes['layer']}/" if "layer" in group.axes else ""
            for name in group.values:
                means[prefix + name] = pd.Series(group.values[name][group.counted(name)]).mean()
        if self.results is not None:
            accuracy = self.results["accuracy"].to_series().groupby("label").last()
            means |= {"accuracy": accuracy.mean(), "worst_accuracy": accuracy.min()}
        return {name: float(value) for name, value in means.items() if math.isfinite(value)}

    @property
    def weakest(self) -> list[Any]:
        """The labels of the five riskiest classes."""
        if self.classes is None:
            return []
        by_risk = self.classes.sort_values("risk", ascending=False, na_position="first")
        return by_risk["label"][:_WEAKEST].tolist()


class Recorder:
    """A hook for a training loop: call it after each epoch, and it extracts after every few.

    It leaves the network's modes and torch's random numbers as they were, so training goes the
    same way with it as without. A call returns what `extract` does, or an empty list. With
    `measures` or `log`, that list also has the epoch's ``results``, their means as ``scalars``,
    the diagnosis as ``classes``, and the ``weakest`` of those.

    Parameters
    ----------
    network : torch.nn.Module
        It runs on the device where it is.
    loader : iterable
        Batches, each ``(inputs, labels)`` or a mapping with ``labels`` among the inputs.
    store : path or URL
        It is made if need be.
    every : int, default 1
        Extract after the epochs whose number this divides.
    measures : str or list, optional
        Those to take at once, on the CPU. The weakest classes need ``purity`` or ``"default"``.
    log : SummaryWriter or callable, optional
        TensorBoard's writer, or a function of a dict and the epoch, such as ``wandb.log``. It
        gets the scalars, and ``weakest`` as text. Without `measures`, they are the defaults.
    **options
        Those of `extract`.

    Examples
    --------
    >>> from pmg_dask.models import Recorder
    >>> import torch
    >>> from torch import nn
    >>> network = nn.Sequential(nn.Linear(20, 32), nn.ReLU(), nn.Linear(32, 3))
    >>> batches = [(torch.randn(60, 20), torch.arange(60) % 3)]
    >>> record = Recorder(network, batches, "epochs.zarr", every=2, measures="purity")
    >>> [len(record(epoch).weakest) for epoch in (1, 2)]
    [0, 3]
    """

    def __init__(
        self,
        network: nn.Module,
        loader: Iterable[Any],
        store: Location,
        *,
        every: int = 1,
        measures: Measures = None,
        log: Any = None,
        **options: Any,
    ) -> None:
        if every < 1:
            raise InputError(f"every must be 1 or more, not {every}")
        if log is not None and not callable(log) and not hasattr(log, "add_scalar"):
            raise InputError("log must be a SummaryWriter, or a function of a dict and the epoch")
        self._given, self._every, self._log = (network, loader, store), every, log
        measuring = measures is not None or log is not None
        self._recipe = Recipe.of(Settings(), measures) if measuring else None
        # A network that has hardly been trained may pair the classes in any way.
        self._options: dict[str, Any] = {"progress": False, "trust_predictions": True} | options

    def __call__(self, epoch: int) -> Recorded:
        if epoch % self._every:
            return Recorded()
        recorded = Recorded(extract(*self._given, epoch=epoch, **self._options))
        if self._recipe:
            store = Store(self._given[2])
            runs = [store.run(each.axes) for each in recorded]
            results = dataset_of(measure_here(runs, store, self._recipe, gpu=False), store)
            warn_of_failures(results)
            recorded.results = results
            recorded.classes = classes_table(results) if "risk" in results else None
        if self._log is not None:
            self._write(recorded, epoch)
        return recorded

    def _write(self, recorded: Recorded, epoch: int) -> None:
        texts = {"weakest": ", ".join(map(str, recorded.weakest))} if recorded.weakest else {}
        if not hasattr(self._log, "add_scalar"):
            self._log(recorded.scalars | texts, epoch)
            return
        for name, value in recorded.scalars.items():
            self._log.add_scalar(f"pmg/{name}", value, epoch)
        for name, text in texts.items():  # TensorBoard reads Markdown, where this is a code block
            self._log.add_text(f"pmg/{name}", f"    {' '.join(text.split())}", epoch)
