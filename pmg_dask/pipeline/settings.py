"""The settings of a sweep: what to measure, in which cells, and where."""

from __future__ import annotations

from pmg_dask.measures.settings import Settings
from pmg_dask.plan.selection import Selection
from pmg_dask.runtime.settings import ClusterSettings


class SweepSettings(Settings, ClusterSettings):
    select: Selection = Selection()

    def of_measures(self) -> Settings:
        return Settings(**self.model_dump(include=set(Settings.model_fields)))
