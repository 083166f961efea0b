"""Frozen, validated settings of the measures."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from pmg_dask._base.validation import Names, Section


def quadric_unknowns(tangent_dim: int) -> int:
    return (tangent_dim + 1) * (tangent_dim + 2) // 2


def _sample_size(value: Any) -> Any:
    if value in ("equal", "all"):
        return value
    if not str(value).isdecimal() or int(value) < 4:
        raise ValueError("must be 'equal', 'all' or a number of points from 4 up")
    return int(value)


def _k(value: Any) -> Any:
    if value != "auto" and not (str(value).isdecimal() and 2 <= int(value) <= 256):
        raise ValueError("must be 'auto' or a number of neighbours from 2 to 256")
    return value if value == "auto" else int(value)


def _neighbour_rows(value: Any) -> Any:
    if value != "all" and not (str(value).isdecimal() and int(value) > 0):
        raise ValueError("must be 'all' or a number of rows")
    return value if value == "all" else int(value)


class Sensitivity(Section):
    """Other values to try, one setting at a time."""

    k: tuple[int, ...] = ()
    curvature_k: tuple[int, ...] = ()
    tau: tuple[float, ...] = ()
    fine_tau: tuple[float, ...] = ()
    sample_size: tuple[int, ...] = ()


def _sensitivity(value: Any) -> Any:
    return Sensitivity.parse(value) if isinstance(value, Mapping) else value


class Settings(Section):
    """What is measured, and how."""

    measures: Names | None = Field(
        default=None,
        description="The measures to take, such as `tle,holes`. `default` stands for the usual "
        "ones, and `file.py:function` for a function of your own.",
    )
    k: Annotated[Literal["auto"] | int, BeforeValidator(_k)] = Field(
        default=20,
        description="Neighbours for dimension, from 2 to 256. `auto` picks the k around which "
        "`tle` changes least.",
    )
    curvature_k: int = Field(
        default=32,
        le=256,
        description="Neighbours for curvature: more than (m + 1)(m + 2) / 2 for m tangent axes, "
        "and up to 256.",
    )
    tangent_dim: int | None = Field(
        default=None,
        ge=1,
        le=20,
        description="The tangent axes of a fitted quadric, up to 20. If unset, one less than the "
        "neighbourhood's rank, and at most 5.",
    )
    tau: float = Field(
        default=0.1,
        ge=0,
        lt=1,
        description="A loop counts as a hole if it lasts longer than this share of the cloud's "
        "diameter.",
    )
    fine_tau: float = Field(
        default=0.01,
        ge=0,
        lt=1,
        description="The same share, for the measures whose names begin with `fine_`.",
    )
    purity_k: int = Field(
        default=10, ge=2, le=256, description="Neighbours for purity and rivals, from 2 to 256."
    )
    neighbour_rows: Annotated[Literal["all"] | int, BeforeValidator(_neighbour_rows)] = Field(
        default=100_000,
        description="The most rows of a run whose neighbours are found, or `all`. A larger run "
        "has a seeded sample of each class asked about, and is still searched whole.",
    )
    shots: int = Field(
        default=5, ge=1, description="The examples of each class that `few_shot_snr` assumes."
    )
    sample_size: Annotated[Literal["equal", "all"] | int, BeforeValidator(_sample_size)] = Field(
        default="equal",
        description="The points to measure of each class: `equal` for one common size, `all`, or "
        "a number.",
    )
    draws: int = Field(
        default=5,
        ge=1,
        le=1000,
        description="The most samples to average, for a class that has more points than are "
        "measured.",
    )
    random_seed: int = Field(
        default=0, ge=0, description="The seed of samples, null clouds and random projections."
    )
    normalize: bool = Field(
        default=False, description="Scale each row to length 1, which gives cosine geometry."
    )
    null_cloud: bool = Field(
        default=False,
        description="Also measure a Gaussian with each class's covariance, as `null_tle` and so "
        "on.",
    )
    intervals: bool = Field(
        default=False,
        description="Also measure halves of each class, which gives each value a 95% interval "
        "and each measure a reliability.",
    )
    sensitivity: Annotated[bool | Sensitivity, BeforeValidator(_sensitivity)] = Field(
        default=False,
        description="Also correlate at other values of `k`, `curvature_k`, `tau`, `fine_tau` and "
        "`sample_size`. A table of lists chooses the values.",
    )

    @property
    def most_tangent_dim(self) -> int:
        return self.tangent_dim or 5

    @model_validator(mode="after")
    def _enough_neighbours(self) -> Self:
        m = self.most_tangent_dim
        unknowns = quadric_unknowns(m)
        if self.curvature_k <= unknowns:
            raise ValueError(
                f"a quadric over {m} tangent axes has {unknowns} unknowns: raise curvature_k "
                f"from {self.curvature_k} to at least {unknowns + 1}, or lower tangent_dim"
            )
        return self
