"""The settings of a sweep: what to measure, in which cells, and where."""

from pydantic import Field

from pmg_dask.measures.settings import Settings
from pmg_dask.plan.selection import Selection
from pmg_dask.runtime.settings import ClusterSettings


class SweepSettings(Settings, ClusterSettings):
    """All that a settings file for `pmg run` may hold."""

    select: Selection = Field(
        default=Selection(),
        description="A table of the values to keep on any of `dataset`, `model`, `seed`, `split`, "
        "`layer`, `epoch` and `label`.",
    )
    measure_timeout: float | None = Field(
        default=None,
        gt=0,
        description="Seconds after which a measure of your own is stopped on one class. If unset, "
        "it takes as long as it needs.",
    )

    def of_measures(self) -> Settings:
        return Settings(**self.model_dump(include=set(Settings.model_fields)))
