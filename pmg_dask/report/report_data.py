"""All that the report and its figures draw on. Only a folder has diagrams, and knows its store."""

import json
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import pandas as pd
import xarray as xr

from pmg_dask._base.files import Location
from pmg_dask._base.splits import is_training
from pmg_dask.analysis.controls import Names
from pmg_dask.analysis.final_runs import in_order
from pmg_dask.diagnosis.classes import Diagnosis
from pmg_dask.diagnosis.remedies.candidates import named
from pmg_dask.diagnosis.remedies.choosing import best_remedy
from pmg_dask.diagnosis.remedies.objectives import Objective
from pmg_dask.diagnosis.remedies.remedy import Remedy
from pmg_dask.errors import InputError, StoreError
from pmg_dask.report.pictures import Picture, pictures
from pmg_dask.report.view import ResultsView
from pmg_dask.results import remedy_data
from pmg_dask.results.diagrams import diagrams_table
from pmg_dask.results.folder import ResultsFolder, open_results
from pmg_dask.results.format2 import up_to_date
from pmg_dask.results.tally import Tally
from pmg_dask.store.embeddings import Store
from pmg_dask.store.runs import Run


class ReportData:
    """Each part is worked out when it is first asked for."""

    def __init__(
        self, results: Location | xr.Dataset, controls: Names = None, store: Location | None = None
    ) -> None:
        self.folder = None if isinstance(results, xr.Dataset) else ResultsFolder(results)
        dataset = up_to_date(results) if isinstance(results, xr.Dataset) else open_results(results)
        self.view = ResultsView(dataset, controls)
        if store and not self.folder:
            raise InputError("a store goes with a folder of results, and not with a Dataset")
        if store:
            Store(store).runs()  # one that the user names must be there
        location = store or (self.folder and self.folder.store())
        self._store = Store(location) if location else None

    @cached_property
    def settings(self) -> dict[str, Any]:
        return json.loads(self.view.dataset.attrs["settings"])

    def bars(self, longest: int | None = None) -> pd.DataFrame:
        return diagrams_table(self.folder, longest) if self.folder else pd.DataFrame()

    @cached_property
    def runs(self) -> list[Run]:
        """Those of the results that their store still has."""
        if not self.folder or not self._store:
            return []
        try:
            stored = {(*run.axes.items(), run.digest, run.extras) for run in self._store.runs()}
        except StoreError:  # results are often copied without it
            return []
        swept = self.folder.plan().runs
        return [run for run in swept if (*run.axes.items(), run.digest, run.extras) in stored]

    def layers(self, diagnosis: Diagnosis) -> list[Run]:
        """The runs of the model's first seed, one for each layer, in order."""
        runs = self._runs_at({a: x for a, x in diagnosis.source.axes.items() if a != "layer"})
        runs = [run for run in runs if run.axes["seed"] == runs[0].axes["seed"]]
        named = [run for run in runs if "layer" in run.axes]
        order = [*(in_order(named, "layer") or [run.axes["layer"] for run in named]), ""]
        return sorted(runs, key=lambda run: order.index(run.axes.get("layer", "")))

    def pictures(
        self, diagnosis: Diagnosis, labels: Sequence[str]
    ) -> dict[str, dict[str, Picture]]:
        """Of these classes beside their rivals, by layer."""
        table = diagnosis.table.dropna(subset="rival")
        rivals = dict(zip(table["label"].astype(str), table["rival"].astype(str), strict=True))
        pairs = [(label, rivals[label]) for label in labels if label in rivals]
        return {
            run.axes.get("layer", ""): pictures(self._store, run, pairs, self.settings["normalize"])
            for run in self.layers(diagnosis)
            if self._store
        }

    def balance(self, diagnosis: Diagnosis) -> Remedy | str:
        """That of the model's first seed, or why there is none."""
        if not is_training(diagnosis.source.axes.get("split", "")):
            return "Offsets for the logits need the training split: import that too."
        if not diagnosis.has_logits:
            return "Offsets need the logits: import those too."
        runs = self._runs_at(diagnosis.source.axes)
        if (
            not runs
            or not self._store
            or not (found := remedy_data.diagnosed_in(self._tally, runs[0]))
        ):
            return "`pmg balance` finds offsets for the logits that raise the weakest classes."
        try:
            held_out = remedy_data.held_out_run(runs[0], self.runs)
            data = remedy_data.data_of(self._store, runs[0], held_out, found)
            return best_remedy(data, named("offsets"), Objective("worst"))
        except (InputError, StoreError) as error:
            return f"There are no offsets: {error}."

    @cached_property
    def _tally(self) -> Tally:
        assert self.folder is not None
        return self.folder.tally("purity")

    def _runs_at(self, place: Mapping[str, Any]) -> list[Run]:
        return [r for r in self.runs if all(r.axes.get(a, "") == str(x) for a, x in place.items())]
