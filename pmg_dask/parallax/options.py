"""Frozen, validated settings of a parallax check."""

from __future__ import annotations

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from pmg_dask._base.validation import Section

TIE = 1e-6
"""Scales this close, relative to their size, are equal. Ripser works in float32."""


def _landmarks(value: Any) -> Any:
    if value is None or value == "all":
        return "all"
    if not str(value).isdecimal() or int(value) < 2:
        raise ValueError("must be 'all' or a number of points from 2 up")
    return int(value)


class Options(Section):
    """docs/parallax.md describes each field. Lengths are radii, in the data's units."""

    samples: int = Field(63, ge=1, le=65_535)
    cutoff: float | None = Field(None, gt=0)
    max_dim: int = Field(2, ge=0, le=2)
    landmarks: Annotated[Literal["all"] | int, BeforeValidator(_landmarks)] = 500
    path: Literal["inflexible", "diagonal"] = "inflexible"
    tau: float = Field(0.1, ge=0, lt=1)
    directions: int = Field(16, ge=2, le=4096)
    disc_step: float | None = Field(None, gt=0)
    random_seed: int = Field(0, ge=0)
    batch_size: int | None = Field(None, ge=1)
    memory_gib: float | None = Field(None, gt=0)

    def points(self, rows: int) -> int:
        """How many of so many rows become vertices, at most."""
        return rows if self.landmarks == "all" else min(rows, self.landmarks)
