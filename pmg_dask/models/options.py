"""The settings of the geometric penalty. Reading them needs no torch."""

from __future__ import annotations

from typing import Literal, Self

from pydantic import Field, model_validator

from pmg_dask._base.validation import Section
from pmg_dask.measures.settings import Settings


class Penalty(Section):
    measure: Literal["tle", "mle", "curvature", "paper_curvature"] = "tle"
    weight: float = 0.0
    spread: float = Field(0.0, ge=0)
    memory: int = Field(100, ge=4, le=10_000)
    k: int | None = Field(None, ge=2, le=256)
    tangent_dim: int = Field(5, ge=1, le=20)
    clip: float = Field(3.0, ge=0)

    @property
    def bends(self) -> bool:
        return "curvature" in self.measure

    @property
    def neighbours(self) -> int:
        return self.k or Settings.model_fields["curvature_k" if self.bends else "k"].default

    @model_validator(mode="after")
    def _usable(self) -> Self:
        if not self.weight and not self.spread:
            raise ValueError("a penalty needs a weight, a spread or both")
        if self.memory <= self.neighbours:
            raise ValueError(f"memory must be more than the {self.neighbours} neighbours")
        unknowns = (self.tangent_dim + 1) * (self.tangent_dim + 2) // 2
        if self.bends and self.neighbours <= unknowns:
            raise ValueError(f"raise k to at least {unknowns + 1}, or lower tangent_dim")
        return self
