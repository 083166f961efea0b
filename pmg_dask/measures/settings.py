"""Frozen, validated settings of the measures."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from pmg_dask._base.validation import Names, Section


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
    """What is measured, and how. docs/settings.md describes each field."""

    measures: Names | None = None
    k: Annotated[Literal["auto"] | int, BeforeValidator(_k)] = 20
    curvature_k: int = Field(default=32, le=256)
    tangent_dim: int | None = Field(default=None, ge=1, le=20)
    tau: float = Field(default=0.1, ge=0, lt=1)
    fine_tau: float = Field(default=0.01, ge=0, lt=1)
    sample_size: Annotated[Literal["equal", "all"] | int, BeforeValidator(_sample_size)] = "equal"
    draws: int = Field(default=5, ge=1, le=1000)
    random_seed: int = Field(default=0, ge=0)
    normalize: bool = False
    null_cloud: bool = False
    sensitivity: Annotated[bool | Sensitivity, BeforeValidator(_sensitivity)] = False

    @property
    def most_tangent_dim(self) -> int:
        return self.tangent_dim or 5

    @model_validator(mode="after")
    def _enough_neighbours(self) -> Self:
        m = self.most_tangent_dim
        unknowns = (m + 1) * (m + 2) // 2
        if self.curvature_k <= unknowns:
            raise ValueError(
                f"a quadric over {m} tangent axes has {unknowns} unknowns: raise curvature_k "
                f"from {self.curvature_k} to at least {unknowns + 1}, or lower tangent_dim"
            )
        return self
